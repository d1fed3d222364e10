"""Finding the module in which a number that is not finite first appears, while a pass is rerun."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.autograd.graph import Node

from expframe.utils.tensors import named_hookable_modules, tensors_in


class Origin(NamedTuple):
    module: str  # its name and class
    tensors: list[Tensor]  # what it gave, or its gradients
    is_in_gradient: bool = False

    def __str__(self) -> str:
        where = "the backward pass of" if self.is_in_gradient else "the output of"
        return f"It first appears in {where} {self.module}"


class _Call(NamedTuple):
    module: str
    took_finite: bool
    suspects_before: int


class NanWatch:
    """A module is a suspect if it takes finite numbers and gives others."""

    def __init__(self) -> None:
        self.origin: Origin | None = None
        self._suspects: list[Origin] = []  # inner modules before outer ones
        self._calls: list[_Call] = []  # those that have not returned
        self._nodes: set[Node] = set()

    def enter(self, name: str, _: nn.Module, args: Any, kwargs: Any) -> None:
        inputs = tensors_in((args, kwargs))
        self._claim_nodes(inputs, self._calls[-1].module if self._calls else None)
        self._calls.append(_Call(name, _is_finite(inputs), len(self._suspects)))

    def leave(self, _: nn.Module, __: Any, output: Any) -> None:
        (name, took_finite, earlier), outputs = self._calls.pop(), tensors_in(output)
        self._claim_nodes(outputs, name)
        if took_finite and not _is_finite(outputs):
            self._suspects.append(Origin(name, [tensor.detach().clone() for tensor in outputs]))
            # Minus infinity may be a mask. It counts once the module around it gives worse.
            is_mask = _is_finite([t[~t.isneginf()] for t in outputs if t.is_floating_point()])
            if self.origin is None and not is_mask:
                self.origin = self._suspects[earlier]

    def _claim_nodes(self, tensors: Sequence[Tensor], owner: str | None) -> None:
        """The operations that gave these tensors are the owner's, unless they are another's."""
        waiting = [tensor.grad_fn for tensor in tensors]
        while waiting:
            if (node := waiting.pop()) is not None and node not in self._nodes:
                self._nodes.add(node)
                waiting += (earlier for earlier, _ in node.next_functions)
                if owner is not None:
                    node.register_hook(partial(self._check_gradients, owner))

    def _check_gradients(self, owner: str, given: Any, taken: Any) -> None:
        gradients = tensors_in(given)
        if self.origin is None and _is_finite(tensors_in(taken)) and not _is_finite(gradients):
            self.origin = Origin(owner, gradients, is_in_gradient=True)


@contextmanager
def watching_for_nan(model: nn.Module) -> Iterator[NanWatch]:
    """The watch goes on through any backward pass of what was computed within."""
    watch = NanWatch()
    with ExitStack() as hooks, torch.compiler.set_stance("force_eager"):
        for name, module in named_hookable_modules(model):
            enter = partial(watch.enter, name)
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(watch.leave))
        yield watch


def bad_rows(tensors: Sequence[Tensor], count: int) -> list[int]:
    """Which of `count` samples have numbers that are not finite."""
    by_sample = [t.reshape(count, -1) for t in tensors if t.shape[:1] == (count,) and t.numel()]
    return [row for row in range(count) if not all(t[row].isfinite().all() for t in by_sample)]


def _is_finite(tensors: Sequence[Tensor]) -> bool:
    return all(tensor.to_dense().isfinite().all() for tensor in tensors)
