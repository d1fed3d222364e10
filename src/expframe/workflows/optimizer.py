"""The config's optimiser, over its parameter groups."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from expframe.config.instantiate import instantiate, locate
from expframe.config.schema import OPTIMIZER_KEYS, Config, ParameterGroup
from expframe.engine.no_compiler import without_compiler
from expframe.errors import InputError
from expframe.utils.patterns import select


def build_optimizer(
    config: Config, parameters: Mapping[str, nn.Parameter]
) -> torch.optim.Optimizer:
    """Each of its groups carries the `base_lr` and `frozen_epochs` that the updater follows."""
    target = locate("optimizer", config.optimizer["_target_"])
    if target is torch.optim.SparseAdam:
        raise InputError("Gradients are summed as dense tensors. Use Adam.", "optimizer._target_")
    # One that has no decay gets no group for the undecayed: L-BFGS accepts a single group only.
    decays_all = config.train.decay_biases_and_norms or not _has_weight_decay(target)

    rules = _rules_by_name(config.parameter_groups, parameters)
    rules_with_matrices = {id(rules[name]) for name, p in parameters.items() if p.ndim > 1}
    groups: dict[tuple[float, float | None, int], list[nn.Parameter]] = {}
    for name, parameter in parameters.items():
        rule = rules[name]
        if rule.frozen:
            parameter.requires_grad_(False)
        if parameter.requires_grad:
            # A decay given to a group of only biases and norms is meant for them.
            is_asked_for = bool(rule.weight_decay) and id(rule) not in rules_with_matrices
            is_exempt = parameter.ndim < 2 and not decays_all and not is_asked_for
            decay = 0.0 if is_exempt else rule.weight_decay
            groups.setdefault((rule.lr_factor, decay, rule.frozen_epochs), []).append(parameter)
    if all(frozen_epochs for _, _, frozen_epochs in groups):
        raise InputError(
            "Every parameter is frozen at the start. Leave some out of parameter_groups, "
            "or only evaluate with train.epochs=0."
        )

    specs: list[dict[str, Any]] = [
        {"params": members, **({} if decay is None else {"weight_decay": decay})}
        for (_, decay, _), members in groups.items()
    ]
    node = _scaled_by_batch(config.optimizer, config.train.batch_size)
    if _can_fuse(config, target, parameters):
        node = {"fused": True, **node}
    with without_compiler(target):
        optimizer: torch.optim.Optimizer = instantiate(
            "optimizer", node, specs, reserved=OPTIMIZER_KEYS
        )
    for group, (factor, _, frozen_epochs) in zip(optimizer.param_groups, groups, strict=True):
        group.update(base_lr=group["lr"] * factor, frozen_epochs=frozen_epochs)
        # Fused SGD fails on a parameter whose first gradient comes later than the others'.
        for parameter in group["params"] if group.get("fused") and group.get("momentum") else ():
            optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)
    return optimizer


@contextmanager
def adopted_optimizer(
    optimizer: torch.optim.Optimizer, parameters: Mapping[str, nn.Parameter]
) -> Iterator[torch.optim.Optimizer]:
    """For one stage, an optimiser that expframe may not have built. It gets its rates back."""
    known = {id(parameter) for parameter in parameters.values()}
    if any(id(p) not in known for group in optimizer.param_groups for p in group["params"]):
        raise InputError(
            "The optimiser has parameters that are in neither the model nor the loss, and would "
            "not train. Build it from the model that is passed to fit."
        )
    for group in optimizer.param_groups:
        group.setdefault("base_lr", group["lr"])
        group.setdefault("frozen_epochs", 0)
    yield optimizer
    for group in optimizer.param_groups:
        group["lr"] = group.pop("base_lr")


def _scaled_by_batch(node: dict[str, Any], batch_size: int) -> dict[str, Any]:
    if "reference_batch" not in node:
        return node
    if "lr" not in node:
        raise InputError("optimizer.reference_batch needs an optimizer.lr to scale.", "optimizer")
    return {**node, "lr": node["lr"] * batch_size / node["reference_batch"]}


def _can_fuse(config: Config, target: object, parameters: Mapping[str, nn.Parameter]) -> bool:
    return (
        config.train.fused
        and target in (torch.optim.Adam, torch.optim.AdamW, torch.optim.SGD)
        and not config.optimizer.keys() & {"foreach", "differentiable", "dampening"}
        and not config.parallel.splits_model
        and all(parameter.is_floating_point() for parameter in parameters.values())
    )


def _has_weight_decay(optimizer: Callable[..., Any]) -> bool:
    arguments = inspect.signature(optimizer).parameters.values()
    return any(a.name == "weight_decay" or a.kind is a.VAR_KEYWORD for a in arguments)


def _rules_by_name(
    groups: Mapping[str, ParameterGroup], parameters: Mapping[str, nn.Parameter]
) -> dict[str, ParameterGroup]:
    rules: dict[str, ParameterGroup] = {}
    for name, group in groups.items():
        key = f"parameter_groups.{name}"
        members = select(f"{key}.match", group.match, parameters)
        members -= select(f"{key}.exclude", group.exclude, parameters) | rules.keys()
        if not members:
            raise InputError(
                f"{key} is empty: what it matches is excluded or in an earlier group. "
                "Reorder the groups, or remove this one.",
                key,
            )
        rules |= dict.fromkeys(members, group)
    return dict.fromkeys(parameters, ParameterGroup(match=[])) | rules
