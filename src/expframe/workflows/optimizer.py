"""The config's optimisers, over their parameter groups."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from itertools import chain, groupby
from typing import Any, NamedTuple

import torch
from torch import nn

from expframe.config.instantiate import instantiate, locate
from expframe.config.schema import RESERVED_OPTIMIZER_KEYS, Config, ParameterGroup
from expframe.engine.objective import Objective
from expframe.engine.optimizers import combined
from expframe.errors import InputError
from expframe.models.trunks import undecayed_parameters
from expframe.utils.nested import is_under
from expframe.utils.patterns import select_names
from expframe.workflows.finetune import rate_factors

_NO_RULE = ParameterGroup(match=[])


class _Hyperparameters(NamedTuple):
    """Parameters that agree in these share one of an optimiser's groups."""

    optimizer_key: str
    terms: tuple[str, ...]
    lr_factor: float
    weight_decay: float | None
    frozen_epochs: int


_Groups = dict[_Hyperparameters, list[nn.Parameter]]


def build_optimizer(
    config: Config,
    objective: Objective,
    node: Mapping[str, Any] | None = None,
    parameter_groups: Mapping[str, ParameterGroup] | None = None,
) -> torch.optim.Optimizer:
    """The last two replace the config's `optimizer` and `parameter_groups`."""
    rules = config.parameter_groups if parameter_groups is None else parameter_groups
    nodes = {**config.optimizers(), "optimizer": node or config.optimizer}
    groups = _group_parameters(objective, rules, nodes, config)
    parts = [
        _build_one(key, nodes[key], dict(members), config)
        for key, members in groupby(groups.items(), lambda item: item[0].optimizer_key)
    ]
    typed = [key for key in config.metadata.typed_keys if is_under(key, "optimizer")]
    if typed and all(group.optimizer_key != "optimizer" for group in groups):
        raise InputError(f"{typed[0]} would do nothing: each group has an optimizer of its own.")
    return combined(parts)


def _build_one(
    key: str, node: Mapping[str, Any], groups: _Groups, config: Config
) -> torch.optim.Optimizer:
    target = locate(key, node["_target_"])
    if target is torch.optim.SparseAdam:
        raise InputError("Gradients are summed as dense tensors. Use Adam.", f"{key}._target_")
    arguments: list[dict[str, Any]] = [{"params": members} for members in groups.values()]
    for argument, hyperparameters in zip(arguments, groups, strict=True):
        if hyperparameters.weight_decay is not None:
            argument["weight_decay"] = hyperparameters.weight_decay
    node = _scaled_by_batch(key, node, config.train.batch_size)
    if not config.parallel.is_model_sharded and _can_fuse(target, node, chain(*groups.values())):
        node = {"fused": True, **node}
    optimizer: torch.optim.Optimizer = instantiate(
        key, node, arguments, not_passed=RESERVED_OPTIMIZER_KEYS
    )
    for group, settings in zip(optimizer.param_groups, groups, strict=True):
        group.update(base_lr=group["lr"] * settings.lr_factor, frozen_epochs=settings.frozen_epochs)
        if settings.terms:
            group["terms"] = list(settings.terms)
        # Fused SGD fails on a parameter whose first gradient comes later than the others'.
        if group.get("fused") and group.get("momentum"):
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _group_parameters(
    objective: Objective,
    rules: Mapping[str, ParameterGroup],
    nodes: Mapping[str, Mapping[str, Any]],
    config: Config,
) -> _Groups:
    """Also freezes the parameters that are never to train. The groups that have an optimiser or
    terms of their own come first, in the config's order."""
    parameters, factors = objective.parameters_by_name(), rate_factors(objective.model, config)
    listed = undecayed_parameters(objective) if config.metadata.decay_rules > 1 else set()
    matrices = {name for name, p in parameters.items() if p.ndim > 1 and p not in listed}
    members = _match_rules(rules, parameters)
    rule_of = {name: rule_name for rule_name, names in members.items() for name in names}
    with_matrices = set(map(rule_of.get, matrices))
    first = [name for name, rule in rules.items() if rule.optimizer or rule.terms]
    places = {name: first.index(rule) for name, rule in rule_of.items() if rule in first}
    # An optimiser without weight decay gets no second group: L-BFGS accepts only one.
    decays = {key: _has_weight_decay(locate(key, node["_target_"])) for key, node in nodes.items()}
    groups: _Groups = {}
    for name in sorted(parameters, key=lambda name: places.get(name, len(first))):
        parameter, rule = parameters[name], rules[rule_of[name]] if name in rule_of else _NO_RULE
        if rule.frozen:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            key = f"parameter_groups.{rule_of[name]}.optimizer" if rule.optimizer else "optimizer"
            # A decay given to a group of only biases and norms is meant for them.
            is_asked_for = bool(rule.weight_decay) and rule_of[name] not in with_matrices
            decays_small = config.train.decay_biases_and_norms and parameter not in listed
            is_decayed = name in matrices or decays_small or is_asked_for or not decays[key]
            decay, factor = rule.weight_decay if is_decayed else 0.0, factors.get(parameter, 1)
            settings = (tuple(rule.terms), rule.lr_factor * factor, decay, rule.frozen_epochs)
            groups.setdefault(_Hyperparameters(key, *settings), []).append(parameter)
    if all(key.frozen_epochs for key in groups):
        raise InputError(
            "Every parameter is frozen at the start. Leave some out of parameter_groups, "
            "or only evaluate with train.epochs=0."
        )
    return groups


def _match_rules(
    rules: Mapping[str, ParameterGroup], parameters: Mapping[str, nn.Parameter]
) -> dict[str, set[str]]:
    """Each group's parameters. One belongs to the first group that matches it."""
    members: dict[str, set[str]] = {}
    for name, rule in rules.items():
        key = f"parameter_groups.{name}"
        found = select_names(f"{key}.match", rule.match, parameters)
        found -= select_names(f"{key}.exclude", rule.exclude, parameters).union(*members.values())
        members[name] = {n for n in found if rule.dimensions in (None, parameters[n].ndim)}
        if not members[name]:
            raise InputError(
                f"{key} is empty: what it matches is excluded, has other dimensions, or is in an "
                "earlier group. Reorder the groups, or remove this one.",
                key,
            )
    return members


def _scaled_by_batch(key: str, node: Mapping[str, Any], batch_size: int) -> Mapping[str, Any]:
    if "reference_batch" not in node:
        return node
    if "lr" not in node:
        raise InputError(f"{key}.reference_batch needs {key}.lr to scale. Set it.", key)
    return {**node, "lr": node["lr"] * batch_size / node["reference_batch"]}


def _can_fuse(target: object, node: Mapping[str, Any], parameters: Iterable[nn.Parameter]) -> bool:
    return (
        target in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
        and not node.keys() & {"foreach", "differentiable", "dampening"}
        and all(parameter.is_floating_point() for parameter in parameters)
    )


def _has_weight_decay(optimizer: Callable[..., Any]) -> bool:
    arguments = inspect.signature(optimizer).parameters.values()
    return any(a.name == "weight_decay" or a.kind is a.VAR_KEYWORD for a in arguments)
