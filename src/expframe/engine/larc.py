"""Layer-wise adaptive rate control, the clipping form of LARS (You, Gitman and Ginsburg, 2017)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch


@contextmanager
def larc(optimizer: torch.optim.Optimizer, trust: float | None, clip: bool) -> Iterator[None]:
    """Around the optimiser's step. Each gradient takes in its tensor's decay and is scaled to that
    tensor's own rate, so the optimiser must not decay again. A decoupled decay stays with it."""
    if trust is None:
        yield
        return
    groups = optimizer.param_groups
    decays = [0 if g.get("decoupled_weight_decay") else g.get("weight_decay", 0) for g in groups]
    for group, decay in zip(groups, decays, strict=True):
        for weight in group["params"]:
            _adapt(weight, trust, decay, group["lr"] if clip else None)
        if decay:
            group["weight_decay"] = 0.0
    try:
        yield
    finally:
        for group, decay in zip(groups, decays, strict=True):
            if decay:
                group["weight_decay"] = decay


@torch.no_grad()
def _adapt(weight: torch.Tensor, trust: float, decay: float, ceiling: float | None) -> None:
    if (gradient := weight.grad) is None:
        return
    size, slope = weight.norm(), gradient.norm()
    rate = trust * size / (slope + decay * size + 1e-8)
    factor = rate if ceiling is None else (rate / ceiling).clamp(max=1)
    adapted = factor * (gradient + decay * weight)
    gradient.copy_(torch.where((size > 0) & (slope > 0), adapted, gradient))
