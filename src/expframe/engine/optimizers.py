"""The config's optimiser, over its parameter groups."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import nn

from expframe.config.instantiate import instantiate, locate
from expframe.config.schema import Config, ParameterGroup
from expframe.engine.patterns import select
from expframe.errors import InputError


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
    optimizer: torch.optim.Optimizer = instantiate("optimizer", config.optimizer, specs)
    for group, (factor, _, frozen_epochs) in zip(optimizer.param_groups, groups, strict=True):
        group.update(base_lr=group["lr"] * factor, frozen_epochs=frozen_epochs)
    return optimizer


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
