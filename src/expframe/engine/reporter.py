"""Telling the journal and the callbacks what happens in a stage."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from torch import nn

from expframe.config.identity import flatten
from expframe.config.instantiate import instantiate
from expframe.config.schema import Config
from expframe.engine.layouts import Layout
from expframe.engine.runtime import Run
from expframe.errors import InputError
from expframe.interfaces.callback import Callback, Context
from expframe.runs.result import Metrics
from expframe.utils.seeding import seed_all


def build_callbacks(config: Config, is_main: bool) -> dict[str, Callback]:
    callbacks = {}
    for name, node in config.callbacks.items():
        key = f"callbacks.{name}"
        if not isinstance(callback := instantiate(key, node), Callback):
            raise InputError(f"{key}: derive {node['_target_']} from expframe.Callback.", key)
        if is_main or callback.every_rank:
            callbacks[name] = callback
    return callbacks


@dataclass(frozen=True)
class Reporter:
    run: Run
    stage: str
    model: nn.Module
    layout: Layout | None = None
    """Of a stage that trains."""

    def start(self, step: int, is_resume: bool) -> None:
        if self.run.ranks.is_main and not is_resume:
            self.run.journal.hyperparameters(self.stage, flatten(self.run.plain_config))
        self.call("on_start", step)

    def log(self, step: int, epoch: int, scalars: Mapping[str, float]) -> None:
        if self.run.ranks.is_main:
            self.run.journal.scalars(self.stage, step, epoch, scalars)
        self.call("on_log", step, scalars)

    def evaluate(self, model: nn.Module, step: int, epoch: int) -> Metrics:
        """Score `model` on the validation sets, and log the metrics and pictures."""
        run, layout = self.run, self.layout
        is_split = layout is not None and layout.is_split
        evaluator = run.evaluator.in_step() if is_split else run.evaluator

        def score_and_draw() -> Metrics:
            metrics = evaluator.score(model, run.data.validation)
            if run.ranks.is_main or is_split:
                pictures = evaluator.draw(model, run.data.validation[""], run.config.log.pictures)
                run.journal.pictures(self.stage, step, pictures if run.ranks.is_main else [])
            return metrics

        metrics = layout.evaluating(model, score_and_draw) if layout else score_and_draw()
        self.log(step, epoch, metrics)
        return metrics

    def call(self, moment: str, step: int, *arguments: Any) -> None:
        run = self.run
        for name, callback in run.callbacks.items():
            seed_all(str(run.config.seed), "callback", name, moment, step)
            context = Context(
                run.id,
                run.folder.path,
                run.plain_config,
                self.model,
                self.stage,
                step,
                run.earlier_steps,
            )
            getattr(callback, moment)(context, *arguments)
