"""From summed gradients to new weights: rate, freezing, loss scale, clipping, optimiser, EMA."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

import torch

from expframe.config.schema import Train
from expframe.engine.larc import larc
from expframe.engine.layouts import Layout
from expframe.engine.no_compiler import without_compiler
from expframe.engine.schedules import Position
from expframe.errors import InputError
from expframe.utils.tensors import tensors_in


class Updater:
    def __init__(
        self,
        layout: Layout,
        optimizer: torch.optim.Optimizer,
        schedule: Callable[[Position], float],
        settings: Train,
    ) -> None:
        self._layout, device = layout, layout.ranks.device
        self._optimizer, self._schedule, self._clip_norm = optimizer, schedule, settings.clip_norm
        self._scaler = torch.amp.GradScaler(device.type, enabled=settings.precision == "fp16")
        closure = inspect.signature(optimizer.step).parameters.get("closure")
        self._reevaluates = closure is not None and closure.default is closure.empty
        if settings.larc and self._reevaluates:
            name = type(optimizer).__name__
            raise InputError(f"{name} computes its own gradients. Drop train.larc.", "train.larc")
        self._layer_rates = partial(larc, optimizer, settings.larc, settings.larc_clip)
        self._norm = torch.zeros((), device=device)
        self.average = MovingAverage(layout, settings.ema) if settings.ema else None
        self.rate = 0.0
        """`optimizer.lr` as the schedule has it now."""

    @property
    def loss_scale(self) -> float:
        return self._scaler.get_scale()

    @property
    def may_overflow(self) -> bool:
        """Whether an infinite gradient can be the loss scale's doing, and no fault."""
        return self.loss_scale > 1

    def prepare(self, at: Position) -> None:
        factor = self._schedule(at)
        self.rate = self._optimizer.defaults["lr"] * factor
        for group in self._optimizer.param_groups:
            group["lr"] = group["base_lr"] * factor
            for parameter in group["params"] if group["frozen_epochs"] else ():
                parameter.requires_grad_(at.epoch >= group["frozen_epochs"])

    def unfreeze_all(self) -> bool:
        """Until the next `prepare`. False if nothing was frozen."""
        thawing = (group for group in self._optimizer.param_groups if group["frozen_epochs"])
        frozen = [p for group in thawing for p in group["params"] if not p.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(True)
        return bool(frozen)

    def unscale(self) -> torch.Tensor:
        """Takes the loss scale out of the gradients, and returns their norm."""
        self._scaler.scale(self._norm)  # GradScaler sets itself up on its first use
        self._scaler.unscale_(self._optimizer)
        self._norm = self._layout.gradient_norm(self._parameters())
        return self._norm

    def step(self, number: int, reevaluate: Callable[[], float]) -> None:
        if self._clip_norm is not None:
            self._layout.clip(self._parameters(), self._clip_norm, self._norm)
        for group in (group for group in self._optimizer.param_groups if group.get("fused")):
            for parameter in (
                p for p in group["params"] if p.grad is not None and p.grad.is_sparse
            ):
                parameter.grad = parameter.grad.to_dense()  # as an embedding may give
        with self._layer_rates(), without_compiler(self._optimizer):
            self._optimizer.step(reevaluate) if self._reevaluates else self._optimizer.step()
        if self.average is not None:
            self.average.update(number)
        self._scaler.update()

    def skip(self) -> None:
        self._scaler.update()

    def state_dict(self) -> dict[str, Any]:
        return {
            "optimizer": self._layout.optimizer_state(self._optimizer),
            "loss_scale": self._scaler.state_dict(),
            "ema": self._layout.whole_state(self.average.model) if self.average else None,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._layout.load_optimizer_state(self._optimizer, state["optimizer"])
        self._scaler.load_state_dict(state["loss_scale"])
        if self.average is not None:
            self._layout.load_state(self.average.model, state["ema"])

    def bytes_held(self) -> int:
        """By this rank, in parameters, gradients and the optimiser's state."""
        parameters = list(self._layout.objective.parameters())
        state = list(self._optimizer.state.values())
        tensors = tensors_in([parameters, [parameter.grad for parameter in parameters], state])
        return sum(self._layout.local(t).numel() * t.element_size() for t in tensors)

    def _parameters(self) -> list[torch.Tensor]:
        return [
            parameter for group in self._optimizer.param_groups for parameter in group["params"]
        ]


class MovingAverage:
    def __init__(self, layout: Layout, decay: float) -> None:
        self._live, self._decay = layout.objective.model, decay
        self.model = layout.copy_of_model().requires_grad_(False)

    @torch.no_grad()
    def update(self, step: int) -> None:
        decay = min(self._decay, (step + 1) / (step + 10))  # soon forgets the random start
        for mean, current in zip(self.model.parameters(), self._live.parameters(), strict=True):
            mean.lerp_(current, 1 - decay)
        for (name, average), live in zip(
            self.model.named_buffers(), self._live.buffers(), strict=True
        ):
            # Other buffers are counters, tables or masks, which have no meaningful average.
            is_statistic = name.endswith(("running_mean", "running_var"))
            average.lerp_(live, 1 - decay) if is_statistic else average.copy_(live)
