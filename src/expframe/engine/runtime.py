"""What all stages of a run share, and how a stage reports to the logs and the callbacks."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from PIL.Image import Image
from torch import nn

from expframe.distributed.group import Group
from expframe.interfaces.callback import Callback, Context
from expframe.runs.folder import RunFolder
from expframe.runs.metrics_writer import MetricsWriter
from expframe.runs.provenance import ProvenanceWriter
from expframe.runs.result_writer import ResultWriter
from expframe.runs.trace import TraceWriter
from expframe.utils.nested import flatten
from expframe.utils.seeding import seed_all


@dataclass
class Runtime:
    folder: RunFolder
    seed: int = 0
    group: Group = field(default_factory=Group)
    is_exact: bool = True  # whether the settings give the same weights on any number of ranks
    callbacks: Mapping[str, Callback] = field(default_factory=dict)
    run_id: str = ""
    hyperparameters: Mapping[str, Any] = field(default_factory=dict)  # for logs and callbacks
    rounding: float | None = None  # see `Trace`; None keeps no trace
    steps_by_stage: dict[str, int] = field(default_factory=dict)  # for each stage that has finished

    def __post_init__(self) -> None:
        self.metrics_writer = MetricsWriter(self.folder, enabled=self.group.is_main)
        self.provenance_writer = ProvenanceWriter(self.folder, enabled=self.group.is_main)
        self.result_writer = ResultWriter(self.folder, enabled=self.group.is_main)
        self.trace_writer = TraceWriter(
            self.folder, self.rounding, self.is_exact, enabled=self.group.is_main
        )


class StageLogger:
    """Passes a stage's events to metrics.jsonl, TensorBoard and the callbacks."""

    def __init__(self, runtime: Runtime, stage_name: str, model: nn.Module) -> None:
        self._runtime, self._stage_name, self._model = runtime, stage_name, model
        self._writer = runtime.metrics_writer
        earlier = itertools.takewhile(lambda name: name != stage_name, runtime.steps_by_stage)
        self._earlier_steps = sum(runtime.steps_by_stage[name] for name in earlier)

    def log_hyperparameters(self) -> None:
        self._writer.add_hyperparameters(self._stage_name, flatten(self._runtime.hyperparameters))

    def log_pictures(self, step: int, pictures: Sequence[Image]) -> None:
        self._writer.add_pictures(self._stage_name, step, pictures)

    def log_scalars(self, step: int, epoch: int, scalars: Mapping[str, float]) -> None:
        self._writer.add_scalars(self._stage_name, step, epoch, scalars)
        self.call_callbacks("on_log", step, scalars)

    def call_callbacks(self, hook: str, step: int, *arguments: Any) -> None:
        runtime = self._runtime
        for name, callback in runtime.callbacks.items():
            seed_all(runtime.seed, "callback", name, hook, step)
            context = Context(
                run_id=runtime.run_id,
                folder=runtime.folder.path,
                config=runtime.hyperparameters,
                model=self._model,
                stage=self._stage_name,
                step=step,
                earlier_steps=self._earlier_steps,
            )
            getattr(callback, hook)(context, *arguments)
