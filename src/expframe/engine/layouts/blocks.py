"""A model's plan and blocks, and recomputing their activations instead of keeping them."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from types import MethodType
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from expframe.distributed.group import Parallelism
from expframe.errors import InputError
from expframe.interfaces.parallel_plan import HasParallelPlan, ParallelPlan
from expframe.interfaces.protocols import describe_misspelling, offers


def plan_of(model: nn.Module) -> ParallelPlan:
    return model.parallel_plan() if offers(model, HasParallelPlan) else ParallelPlan()


def blocks_of(module: nn.Module) -> list[nn.Module]:
    """Where a model declares none: the compound members of its outermost `Sequential`s."""
    if declared := plan_of(module).blocks:
        return list(declared)
    blocks = []
    for child in module.children():
        is_compound = any(child.children()) and any(True for _ in child.parameters())
        is_block = isinstance(module, nn.Sequential) and is_compound
        blocks += [child] if is_block else blocks_of(child)
    return list(dict.fromkeys(blocks))


def require_parallel_plan(model: nn.Module, parallelism: Parallelism) -> None:
    plan, name = plan_of(model), type(model).__name__
    tensor, stages = parallelism.tensor_size, parallelism.pipeline_size
    instead = "Use parallel=fsdp, which fits any model, or give it a parallel_plan()."
    instead = f"{describe_misspelling(model, HasParallelPlan)} {instead}".strip()
    if tensor > 1 and not (plan.columns or plan.rows):
        raise InputError(f"{name} has no tensor plan. {instead}", "parallel.tensor.size")
    for what, count in plan.counts.items():
        if count % tensor:
            fitting = [
                n for n in range(1, count + 1) if not any(c % n for c in plan.counts.values())
            ]
            message = f"{tensor} ranks cannot share {name}'s {count} {what}."
            raise InputError(f"{message} Set parallel.tensor.size to one of {fitting}.")
    if stages > 1 and torch.__version__ < "2.14":
        raise InputError(
            f"A pipeline needs torch 2.14, and this is {torch.__version__}. Upgrade it, or use "
            "parallel=fsdp.",
            "parallel.pipeline.size",
        )
    if stages > 1 and not plan.layers:
        raise InputError(f"{name} has no pipeline stages. {instead}", "parallel.pipeline.size")
    if stages > max(len(plan.layers), 1):
        message = f"{name} has {len(plan.layers)} layers for {stages} stages."
        raise InputError(f"{message} Lower parallel.pipeline.size.", "parallel.pipeline.size")
    held = [id(parameter) for layer in plan.layers for parameter in layer.parameters()]
    if stages > 1 and sorted(held) != sorted(map(id, model.parameters())):
        raise InputError(f"In a pipeline, each parameter of {name} must be in exactly one layer.")
    if stages > 1 and any(isinstance(m, nn.modules.batchnorm._BatchNorm) for m in model.modules()):
        raise InputError(f"A pipeline pads its shards, which BatchNorm would see. {instead}")
    if parallelism.activation_checkpointing and not blocks_of(model):
        key = "parallel.activation_checkpointing"
        raise InputError(f"{name} has no blocks to recompute. Drop {key}, or declare some.", key)


def set_activation_checkpointing(model: nn.Module, enabled: bool) -> None:
    for block in blocks_of(model):
        if enabled:
            block.forward = MethodType(_checkpointed, block)
        elif getattr(block.forward, "__func__", None) is _checkpointed:
            del block.forward


def _checkpointed(block: nn.Module, *arguments: Any, **options: Any) -> Any:
    forward = partial(type(block).forward, block)
    if not torch.is_grad_enabled():
        return forward(*arguments, **options)

    def contexts() -> tuple[Any, Any]:
        return nullcontext(), _buffers_kept(block)

    return checkpoint(forward, *arguments, use_reentrant=False, context_fn=contexts, **options)


@contextmanager
def _buffers_kept(block: nn.Module) -> Iterator[None]:
    """The second pass must not move BatchNorm's statistics a second time."""
    before = [buffer.clone() for buffer in block.buffers()]
    try:
        yield
    finally:
        for buffer, value in zip(block.buffers(), before, strict=True):
            buffer.data.copy_(value)
