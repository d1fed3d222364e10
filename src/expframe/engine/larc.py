"""Layer-wise adaptive rate control, the clipping form of LARS (You, Gitman and Ginsburg, 2017)."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from expframe.utils.tensors import grouped_by_kind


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
        used = [parameter for parameter in group["params"] if parameter.grad is not None]
        for pair in grouped_by_kind(used, [parameter.grad for parameter in used]):
            _adapt(*pair, trust, decay, group["lr"] if clip else None)
        if decay:
            group["weight_decay"] = 0.0
    try:
        yield
    finally:
        for group, decay in zip(groups, decays, strict=True):
            if decay:
                group["weight_decay"] = decay


@torch.no_grad()
def _adapt(
    weights: list[Tensor],
    gradients: list[Tensor],
    trust: float,
    decay: float,
    ceiling: float | None,
) -> None:
    sizes, slopes = (torch.stack(torch._foreach_norm(tensors)) for tensors in (weights, gradients))
    rates = trust * sizes / (slopes + decay * sizes + 1e-8)
    factors = rates if ceiling is None else (rates / ceiling).clamp(max=1)
    if decay:
        torch._foreach_add_(gradients, torch._foreach_mul(weights, decay))
    # A tensor of zeros keeps its gradient, and a gradient of zeros stays so.
    torch._foreach_mul_(gradients, factors.where(sizes != 0, 1).where(slopes != 0, 0).unbind())
