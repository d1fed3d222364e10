"""The model and the loss terms as one module, so that any wrapper covers both."""

import inspect
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from expframe.engine.turns import ONLY_TURN, Turn
from expframe.errors import InputError
from expframe.interfaces.task import Batch, Terms

SampleLosses = dict[str, Tensor]  # by name, each term's value for each sample
LossFunction = Callable[[nn.Module, Batch, int, Terms], SampleLosses]
"""As `Task.loss`: from (model, batch, step, the weighted terms) to their values."""

_NETWORKS = ("model", "moving_average")


class WeightedTerms(nn.Module):
    """Terms by name, each with its weight. A term is any callable of (output, batch, step)."""

    def __init__(self, terms: Mapping[str, tuple[float, Any]]) -> None:
        super().__init__()
        self._terms = dict(terms)
        self.wanted = {name: _wanted_networks(name, term) for name, (_, term) in terms.items()}
        for name, (_, term) in self._terms.items():
            if isinstance(term, nn.Module):
                self._modules[name] = term  # `add_module` refuses a name such as "half"

    def forward(
        self, output: Any, batch: Batch, step: int, turn: Turn = ONLY_TURN, **networks: nn.Module
    ) -> SampleLosses:
        return {
            name: weight * term(output, batch, step, **{n: networks[n] for n in self.wanted[name]})
            for name, (weight, term) in self._terms.items()
            if turn.takes(name)
        }


def _wanted_networks(name: str, term: Any) -> list[str]:
    """Those that the term names after its first three arguments."""
    try:
        signature = inspect.signature(term.forward if isinstance(term, nn.Module) else term)
        later = list(signature.parameters.values())[3:]
        wanted = [p.name for p in later if p.name in _NETWORKS and p.default is p.empty]
        signature.bind(*range(3), **dict.fromkeys(wanted))
    except TypeError:
        raise InputError(
            f"loss.{name} cannot be called as a term is, with (output, batch, step) and optionally "
            f"{' and '.join(_NETWORKS)}. Wrap it in a module that can.",
            f"loss.{name}",
        ) from None
    return wanted


def _frozen_modules(module: nn.Module) -> Iterator[nn.Module]:
    """All that lies within a module whose every parameter is frozen."""
    trains = {parameter.requires_grad for parameter in module.parameters()}
    if trains == {False}:
        yield from module.modules()
    elif False in trains:
        for child in module.children():
            yield from _frozen_modules(child)


class Objective(nn.Module):
    def __init__(
        self,
        model: nn.Module,
        loss_function: LossFunction,
        terms: WeightedTerms | None = None,
        autocast: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        super().__init__()
        self.model, self.loss = model, terms or WeightedTerms({})
        self.loss_function, self.autocast = loss_function, autocast
        self.turn = ONLY_TURN
        # In dicts, so that they are no submodules.
        self._compiled: dict[nn.Module, Any] = {}
        self._average: dict[str, nn.Module] = {}

    def use_moving_average(self, average: nn.Module) -> None:
        self._average = {"moving_average": average}

    def terms_that_want(self, network: str) -> list[str]:
        return [name for name, wanted in self.loss.wanted.items() if network in wanted]

    def compile_model(self, mode: str) -> None:
        """For training alone: evaluation's many shapes would each be compiled too."""
        self._compiled = {self.model: torch.compile(self.model, mode=mode)}

    def forward(self, batch: Batch, step: int, batch_size: int) -> SampleLosses:
        """A term that pools its batch into one value counts once for each sample."""
        if not self._average and (names := self.terms_that_want("moving_average")):
            raise InputError(f"loss.{names[0]} takes the moving_average. Set train.ema=0.99.")
        model = self._compiled.get(self.model, self.model)
        weighted = partial(self.loss, turn=self.turn, model=model, **self._average)
        with self.autocast():
            terms = self.loss_function(model, batch, step, weighted)
        terms = self.turn.select(terms or {}, declared=list(self.loss.wanted))
        if not terms:
            remedy = "Add a term under loss, or in Python pass loss=."
            raise InputError(f"There is no loss to train on. {remedy}", "loss")
        for name, values in terms.items():
            if not isinstance(values, Tensor) or values.shape not in ((), (batch_size,)):
                found = f"shape {tuple(values.shape)}" if isinstance(values, Tensor) else values
                raise InputError(
                    f"The loss term '{name}' gives {found} for {batch_size} samples. Return a "
                    "tensor with one value a sample, or a single one if the term pools its batch.",
                    f"loss.{name}",
                )
        return {name: values.float().expand(batch_size) for name, values in terms.items()}

    def parameters_by_name(self) -> dict[str, nn.Parameter]:
        """The model's under their own names, and the terms' as `loss.term.name`."""
        return {name.removeprefix("model."): p for name, p in self.named_parameters()}

    def set_training_mode(self, freeze_batch_norm: bool) -> None:
        """The statistics of a frozen part stay as they are, like its parameters. A frozen part of
        a term, such as a teacher, has no dropout either."""
        self.train()
        for module in _frozen_modules(self.loss):
            module.training = False
        for module in self.modules() if freeze_batch_norm else _frozen_modules(self):
            if isinstance(module, torch.nn.modules.batchnorm._BatchNorm):
                module.eval()

    @contextmanager
    def resetting_afterwards(self) -> Iterator[None]:
        """Leaves evaluation mode, no gradients, and `requires_grad` as it was. What follows a stage
        then cannot tell whether the stage was trained or loaded from its last checkpoint."""
        flags = [(parameter, parameter.requires_grad) for parameter in self.parameters()]
        yield
        self.eval().zero_grad()
        for parameter, flag in flags:
            parameter.requires_grad_(flag)
