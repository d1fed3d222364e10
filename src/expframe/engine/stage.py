"""A stage: everything that one call of `fit` trains, as plain values and objects."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch

from expframe.data.batches import BatchSource
from expframe.distributed.group import REPLICATED, Parallelism
from expframe.engine.left_out import LeftOut
from expframe.engine.objective import Objective
from expframe.engine.runtime import Runtime
from expframe.engine.schedules import Constant, Position
from expframe.engine.turns import turns_of
from expframe.engine.validation import Validation
from expframe.errors import InputError


@dataclass(frozen=True)
class Optimization:
    """How gradients become new weights."""

    optimizer: torch.optim.Optimizer
    """A parameter group may have `frozen_epochs`, `terms`, and a `base_lr` in place of its `lr`."""
    schedule: Callable[[Position], float] = field(default_factory=Constant)
    """Gives each step's factor on the learning rates."""
    clip_norm: float | None = None
    larc: float | None = None  # the trust coefficient of layer-wise adaptive rate control
    larc_clip: bool = True
    scale_loss: bool = False  # dynamic loss scaling, as fp16 needs
    ema_decay: float | None = None  # if set, a moving average of the weights is scored and kept
    keep_optimizer_state: bool = False
    """Whether a sharded optimiser's state is gathered at the end, for use in another stage."""


@dataclass(frozen=True)
class Interval:
    """Something that recurs every so many steps or epochs."""

    steps: int | None = None
    epochs: int | None = None
    listed_epochs: Collection[int] = ()  # counted from 1; they replace `epochs`

    def is_due(self, steps_done: int, steps_per_epoch: int) -> bool:
        epoch, steps_into_epoch = divmod(steps_done, steps_per_epoch)
        is_step_due = self.steps is not None and steps_done % self.steps == 0
        is_epoch_due = self.epochs is not None and epoch % self.epochs == 0
        if self.listed_epochs:
            is_epoch_due = epoch in self.listed_epochs
        return steps_done > 0 and (is_step_due or (is_epoch_due and steps_into_epoch == 0))


@dataclass(frozen=True)
class Cadence:
    """When a stage logs, evaluates and saves. It logs and saves after its last step too."""

    log: Interval = Interval(steps=20)
    evaluate: Interval = Interval(epochs=1)
    evaluate_at_start: bool = True
    evaluate_at_end: bool = True
    save: Interval = Interval(epochs=1)
    save_every_minutes: float | None = None
    checkpoints_kept: int = 3
    untimed_steps: int = 3  # so many after each start are slow, and do not count in the speed
    record_throughputs: bool = False


@dataclass(frozen=True)
class BadStepPolicy:
    """What happens when a loss is not finite, or spikes. See `bad_steps` in docs/keys.md."""

    skip: bool = False
    spike_factor: float | None = None
    spike_after: int = 0
    limit: int = 50


class Inputs:
    """Lets a checkpoint say what it was trained on, so that a resume notices a change. These
    defaults notice none."""

    def record(self, runtime: Runtime) -> dict[str, Any]:
        """More entries for a checkpoint. Only the first rank calls it."""
        return {}

    def verify(self, checkpoint: Mapping[str, Any], runtime: Runtime) -> bool:
        """Whether they are the same. Raises if the stage must not go on."""
        return True


@dataclass(frozen=True)
class Stage:
    name: str  # names its checkpoints, its lines in metrics.jsonl and its part of result.json
    objective: Objective
    optimization: Optimization
    batches: BatchSource
    steps: int
    schedule_steps: int | None = None  # if the stage runs only the first `steps` of a schedule
    validation: Validation | None = None
    patience: int | None = None  # stop after so many evaluations in a row without a new best
    final_weights: Literal["last", "best"] = "last"
    cadence: Cadence = Cadence()
    bad_steps: BadStepPolicy = BadStepPolicy()
    parallelism: Parallelism = REPLICATED
    freeze_batch_norm: bool = False
    compile_mode: str | None = None  # torch.compile's; None trains eagerly
    profile: bool = False
    before_step: Callable[[Position], None] | None = None
    inputs: Inputs = field(default_factory=Inputs)
    parent: Callable[[], dict[str, Any]] | None = None
    """Gives a checkpoint to begin from, while the stage has none of its own."""
    weights_metadata: Mapping[str, Any] = field(default_factory=dict)  # for the best weights' file
    left_out: LeftOut = field(default_factory=LeftOut)  # the model has them at the start

    def __post_init__(self) -> None:
        groups = self.optimization.optimizer.param_groups
        if {p for group in groups for p in group["params"]} - set(self.objective.parameters()):
            raise InputError(
                "The optimiser has parameters that are in neither the model nor the loss, and "
                "would not train. Build it from the model that is passed to fit."
            )
        if self.bad_steps.spike_factor and len(turns_of(groups)) > 1:
            key = "bad_steps.spike_factor"
            raise InputError(f"{key} watches one loss, and these updates alternate. Drop it.", key)
