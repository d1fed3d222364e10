"""Several optimisers as one."""

import inspect
from collections.abc import Sequence
from typing import Any

from torch.optim import Optimizer

from expframe.errors import InputError


class Optimizers(Optimizer):
    """It holds their groups and their state, so a schedule or a checkpoint sees one optimiser."""

    def __init__(self, parts: Sequence[Optimizer]) -> None:
        for part in filter(needs_closure, parts):
            name = type(part).__name__
            raise InputError(f"{name} computes its own gradients. Let it be the only optimiser.")
        try:
            super().__init__([group for part in parts for group in part.param_groups], {})
        except ValueError:
            raise InputError("Two optimisers share a parameter. Give each its own.") from None
        self.parts, self.defaults = list(parts), {"lr": parts[-1].defaults["lr"]}
        for part in parts:
            self.state.update(part.state)
        self._share()

    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for part in self.parts:
            part.step()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)  # it replaces the groups and the state
        self._share()

    def _share(self) -> None:
        groups = iter(self.param_groups)
        for part in self.parts:
            part.param_groups, part.state = [next(groups) for _ in part.param_groups], self.state


def combined(parts: Sequence[Optimizer]) -> Optimizer:
    return parts[0] if len(parts) == 1 else Optimizers(parts)


def parts_of(optimizer: Optimizer) -> list[Optimizer]:
    return optimizer.parts if isinstance(optimizer, Optimizers) else [optimizer]


def needs_closure(optimizer: Optimizer) -> bool:
    """Whether it tries several points in one step, as L-BFGS does."""
    closure = inspect.signature(optimizer.step).parameters.get("closure")
    return closure is not None and closure.default is closure.empty
