"""The config's optimiser, over its parameter groups."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import torch
from torch import nn

from expframe.config.instantiate import instantiate, locate
from expframe.config.schema import RESERVED_OPTIMIZER_KEYS, Config, ParameterGroup
from expframe.engine.objective import Objective
from expframe.errors import InputError
from expframe.utils.patterns import select_names


class _Hyperparameters(NamedTuple):
    """Parameters that agree in these share one of the optimiser's groups."""

    lr_factor: float
    weight_decay: float | None
    frozen_epochs: int


def build_optimizer(
    config: Config,
    objective: Objective,
    node: Mapping[str, Any] | None = None,
    parameter_groups: Mapping[str, ParameterGroup] | None = None,
) -> torch.optim.Optimizer:
    """The last two replace the config's `optimizer` and `parameter_groups`."""
    node, parameters = node or config.optimizer, objective.parameters_by_name()
    if parameter_groups is None:
        parameter_groups = config.parameter_groups
    target = locate("optimizer", node["_target_"])
    if target is torch.optim.SparseAdam:
        raise InputError("Gradients are summed as dense tensors. Use Adam.", "optimizer._target_")
    # An optimiser without weight decay gets no second group: L-BFGS accepts only one.
    decay_all = config.train.decay_biases_and_norms or not _has_weight_decay(target)
    groups = _group_parameters(parameters, parameter_groups, decay_all)

    arguments: list[dict[str, Any]] = [{"params": members} for members in groups.values()]
    for argument, hyperparameters in zip(arguments, groups, strict=True):
        if hyperparameters.weight_decay is not None:
            argument["weight_decay"] = hyperparameters.weight_decay
    node = _scaled_by_batch(node, config.train.batch_size)
    if not config.parallel.is_model_sharded and _can_fuse(target, node, parameters):
        node = {"fused": True, **node}
    optimizer: torch.optim.Optimizer = instantiate(
        "optimizer", node, arguments, not_passed=RESERVED_OPTIMIZER_KEYS
    )
    for group, (lr_factor, _, frozen_epochs) in zip(optimizer.param_groups, groups, strict=True):
        group.update(base_lr=group["lr"] * lr_factor, frozen_epochs=frozen_epochs)
        # Fused SGD fails on a parameter whose first gradient comes later than the others'.
        if group.get("fused") and group.get("momentum"):
            for parameter in group["params"]:
                optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


def _group_parameters(
    parameters: Mapping[str, nn.Parameter], rules: Mapping[str, ParameterGroup], decay_all: bool
) -> dict[_Hyperparameters, list[nn.Parameter]]:
    """Also freezes the parameters that are never to train."""
    rule_by_name = _match_rules(rules, parameters)
    rules_with_matrices = {id(rule_by_name[name]) for name, p in parameters.items() if p.ndim > 1}
    groups: dict[_Hyperparameters, list[nn.Parameter]] = {}
    for name, parameter in parameters.items():
        rule = rule_by_name[name]
        if rule.frozen:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            # A decay given to a group of only biases and norms is meant for them.
            is_asked_for = bool(rule.weight_decay) and id(rule) not in rules_with_matrices
            is_exempt = parameter.ndim < 2 and not decay_all and not is_asked_for
            decay = 0.0 if is_exempt else rule.weight_decay
            key = _Hyperparameters(rule.lr_factor, decay, rule.frozen_epochs)
            groups.setdefault(key, []).append(parameter)
    if all(key.frozen_epochs for key in groups):
        raise InputError(
            "Every parameter is frozen at the start. Leave some out of parameter_groups, "
            "or only evaluate with train.epochs=0."
        )
    return groups


def _match_rules(
    rules: Mapping[str, ParameterGroup], parameters: Mapping[str, nn.Parameter]
) -> dict[str, ParameterGroup]:
    """For each parameter, the first of the config's groups that matches its name."""
    matched: dict[str, ParameterGroup] = {}
    for name, rule in rules.items():
        key = f"parameter_groups.{name}"
        members = select_names(f"{key}.match", rule.match, parameters)
        members -= select_names(f"{key}.exclude", rule.exclude, parameters) | matched.keys()
        if not members:
            raise InputError(
                f"{key} is empty: what it matches is excluded or in an earlier group. "
                "Reorder the groups, or remove this one.",
                key,
            )
        matched |= dict.fromkeys(members, rule)
    return dict.fromkeys(parameters, ParameterGroup(match=[])) | matched


def _scaled_by_batch(node: Mapping[str, Any], batch_size: int) -> Mapping[str, Any]:
    if "reference_batch" not in node:
        return node
    if "lr" not in node:
        raise InputError("optimizer.reference_batch needs an optimizer.lr to scale.", "optimizer")
    return {**node, "lr": node["lr"] * batch_size / node["reference_batch"]}


def _can_fuse(
    target: object, node: Mapping[str, Any], parameters: Mapping[str, nn.Parameter]
) -> bool:
    return (
        target in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
        and not node.keys() & {"foreach", "differentiable", "dampening"}
        and all(parameter.is_floating_point() for parameter in parameters.values())
    )


def _has_weight_decay(optimizer: Callable[..., Any]) -> bool:
    arguments = inspect.signature(optimizer).parameters.values()
    return any(a.name == "weight_decay" or a.kind is a.VAR_KEYWORD for a in arguments)
