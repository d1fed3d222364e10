"""From summed gradients to new weights: the optimiser with its rates and loss scale, and EMA."""

from collections.abc import Callable
from functools import cached_property
from itertools import compress

import torch
from torch import Tensor, nn

from expframe.engine.larc import larc
from expframe.engine.optimizers import needs_closure
from expframe.engine.schedules import Position
from expframe.engine.stage import Optimization
from expframe.engine.turns import Turn, turns_of
from expframe.errors import InputError
from expframe.utils.tensors import copy_all, grouped_by_kind


class Updater:
    def __init__(self, optimization: Optimization, device: torch.device) -> None:
        self._optimization, self.optimizer = optimization, optimization.optimizer
        self.scaler = torch.amp.GradScaler(device.type, enabled=optimization.scale_loss)
        self.scaler.scale(torch.zeros((), device=device))  # it sets itself up on its first use
        self.lr = 0.0  # the optimiser's default rate, as the schedule has it now
        self._needs_closure = needs_closure(self.optimizer)
        if optimization.larc and self._needs_closure:
            name = type(self.optimizer).__name__
            raise InputError(f"{name} computes its own gradients. Drop train.larc.", "train.larc")
        for group in self.optimizer.param_groups:
            group.setdefault("base_lr", group["lr"])
            group.setdefault("frozen_epochs", 0)

    @property
    def parameters(self) -> list[Tensor]:
        return [parameter for group in self.optimizer.param_groups for parameter in group["params"]]

    @cached_property
    def turns(self) -> list[Turn]:
        return turns_of(self.optimizer.param_groups)

    def read_loss_scale(self) -> float:
        """With fp16, the host waits for it."""
        return self.scaler.get_scale()

    def set_rates_and_frozen(self, position: Position) -> None:
        factor = self._optimization.schedule(position)
        self.lr = self.optimizer.defaults["lr"] * factor
        for group in self.optimizer.param_groups:
            group["lr"] = group["base_lr"] * factor
            if group["frozen_epochs"]:
                for parameter in group["params"]:
                    parameter.requires_grad_(position.epoch >= group["frozen_epochs"])

    def unfreeze_all(self) -> bool:
        """Until the next `set_rates_and_frozen`. False if nothing was frozen."""
        thawing = (group for group in self.optimizer.param_groups if group["frozen_epochs"])
        frozen = [p for group in thawing for p in group["params"] if not p.requires_grad]
        for parameter in frozen:
            parameter.requires_grad_(True)
        return bool(frozen)

    def unscale_gradients(self) -> None:
        self.scaler.unscale_(self.optimizer)

    def step(self, closure: Callable[[], float]) -> None:
        fused = (group for group in self.optimizer.param_groups if group.get("fused"))
        for parameter in (parameter for group in fused for parameter in group["params"]):
            if parameter.grad is not None and parameter.grad.is_sparse:  # as an embedding's may be
                parameter.grad = parameter.grad.to_dense()
        with larc(self.optimizer, self._optimization.larc, self._optimization.larc_clip):
            if self._needs_closure:
                self.optimizer.step(closure)
            else:
                self.optimizer.step()

    def update_loss_scale(self) -> None:
        self.scaler.update()


def restore_learning_rates(optimizer: torch.optim.Optimizer) -> None:
    """So that a later stage can use the optimiser, under a schedule of its own."""
    for group in optimizer.param_groups:
        group["lr"] = group.pop("base_lr")


class MovingAverage:
    """`model` starts as a copy of `source`, and follows it."""

    def __init__(self, source: nn.Module, model: nn.Module, decay: float) -> None:
        self._source, self.model, self._decay = source, model.requires_grad_(False).eval(), decay

    @torch.no_grad()
    def update(self, step: int) -> None:
        decay = min(self._decay, (step + 1) / (step + 10))  # soon forgets the random start
        self.model.train()  # which drops what a layer has cached for evaluation, as LeViT's do
        own, current = list(self.model.buffers()), list(self._source.buffers())
        names = [name for name, _ in self.model.named_buffers()]
        averaged = [name.endswith(("running_mean", "running_var")) for name in names]
        for pair in grouped_by_kind(
            [*self.model.parameters(), *compress(own, averaged)],
            [*self._source.parameters(), *compress(current, averaged)],
        ):
            torch._foreach_lerp_(*pair, 1 - decay)
        copied = [not flag for flag in averaged]  # counters, tables and masks have no average
        copy_all(list(compress(own, copied)), list(compress(current, copied)))
        self.model.eval()
