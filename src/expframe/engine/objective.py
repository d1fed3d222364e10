"""The model and the loss terms as one module, so that any wrapper covers both."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from expframe.errors import InputError
from expframe.interfaces.task import Batch, Sample, Terms


class Lesson(Protocol):
    """What training needs of a task."""

    def collate(self, samples: Sequence[Sample]) -> Batch: ...

    def loss(
        self, model: nn.Module, batch: Batch, step: int, terms: Terms
    ) -> dict[str, Tensor]: ...


class WeightedTerms(nn.Module):
    """Terms by name, each with its weight. A term is any callable of (output, batch, step)."""

    def __init__(self, terms: Mapping[str, tuple[float, Any]]) -> None:
        super().__init__()
        self._terms = dict(terms)
        for name, (_, term) in self._terms.items():
            _require_term_signature(name, term)
        # Registered without `add_module`, which refuses names that are also attributes ("half").
        self._modules.update(
            {name: term for name, (_, term) in self._terms.items() if isinstance(term, nn.Module)}
        )

    def forward(self, output: Any, batch: Batch, step: int) -> dict[str, Tensor]:
        return {
            name: weight * term(output, batch, step) for name, (weight, term) in self._terms.items()
        }


def _require_term_signature(name: str, term: Any) -> None:
    try:
        inspect.signature(term.forward if isinstance(term, nn.Module) else term).bind(*range(3))
    except TypeError:
        raise InputError(
            f"loss.{name} cannot be called as a term is, with (output, batch, step). "
            "Wrap it in a module that can.",
            f"loss.{name}",
        ) from None


class Objective(nn.Module):
    def __init__(
        self,
        model: nn.Module,
        loss: WeightedTerms,
        task: Lesson,
        autocast: Callable[[], AbstractContextManager[Any]],
    ) -> None:
        super().__init__()
        self.model, self.loss, self.task, self.autocast = model, loss, task, autocast
        self._compiled: dict[nn.Module, Any] = {}

    def compile_model(self) -> None:
        """For training alone: evaluation's many shapes would each be compiled too."""
        self._compiled = {self.model: torch.compile(self.model)}

    def forward(self, batch: Batch, step: int, samples: int) -> dict[str, Tensor]:
        """Each term's value for each sample. A pooled term counts once for each of them."""
        with self.autocast():
            terms = self.task.loss(
                self._compiled.get(self.model, self.model), batch, step, self.loss
            )
        if not terms:
            raise InputError("There is no loss to train on. Add a term under loss.", "loss")
        for name, values in terms.items():
            if not isinstance(values, Tensor) or values.shape not in ((), (samples,)):
                found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else values
                raise InputError(
                    f"The loss term '{name}' gives {found} for {samples} samples. Return a tensor "
                    "with one value a sample, or a single value if the term pools its batch.",
                    f"loss.{name}",
                )
        return {name: values.float().expand(samples) for name, values in terms.items()}

    def parameters_by_name(self) -> dict[str, nn.Parameter]:
        """The model's under their own names, and the terms' as `loss.term.name`."""
        return {name.removeprefix("model."): p for name, p in self.named_parameters()}

    @contextmanager
    def left_alike(self) -> Iterator[None]:
        """What follows a stage must not be able to tell whether it was trained or loaded."""
        flags = [(parameter, parameter.requires_grad) for parameter in self.parameters()]
        yield
        self.eval().zero_grad()
        for parameter, flag in flags:
            parameter.requires_grad_(flag)

    def enter_training(self, freeze_batch_norm: bool) -> None:
        self.train()
        for module in self.modules() if freeze_batch_norm else ():
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.eval()
