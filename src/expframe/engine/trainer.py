"""The training loop."""

import logging
import math
from collections.abc import Iterator
from contextlib import closing
from functools import partial

import torch

from expframe.data.batches import GlobalBatch
from expframe.engine.checkpointer import Checkpointer
from expframe.engine.guard import Guard
from expframe.engine.layouts import build_layout
from expframe.engine.runtime import Runtime, StageLogger
from expframe.engine.schedules import Position
from expframe.engine.stage import Stage
from expframe.engine.state import TrainState
from expframe.engine.step_metrics import StepMetrics, reduce_metrics
from expframe.engine.timing import Stopwatch, profiling
from expframe.engine.tracer import Tracer
from expframe.engine.turns import Turn
from expframe.errors import Interrupted, StoppedForStore
from expframe.runs.console import ProgressLine, format_metrics
from expframe.runs.result import Metrics, StageResult
from expframe.utils.seeding import seed_all

log = logging.getLogger(__name__)


def fit(stage: Stage, runtime: Runtime) -> StageResult:
    """Trains a stage to its end, from its newest checkpoint if it has one. The model is left with
    the weights that the result's metrics belong to."""
    return Trainer(stage, runtime).fit()


class Trainer:
    def __init__(self, stage: Stage, runtime: Runtime) -> None:
        self.stage, self.runtime = stage, runtime
        self.steps_per_epoch = stage.batches.steps_per_epoch
        self.layout = build_layout(stage, runtime)
        self.state = TrainState(stage, runtime, self.layout)
        self.guard = Guard(stage.bad_steps, self.layout, stage.batches.describe_sample)
        self.checkpointer = Checkpointer(stage, runtime, self.state)
        self.is_resume = self.checkpointer.restore()
        self.progress = self.state.progress
        self.logger = StageLogger(runtime, stage.name, self.layout.objective.model)
        self.tracer = Tracer(stage, runtime)
        self.stopwatch = Stopwatch(self.progress, stage, runtime.group.heartbeat)
        self.progress_line = ProgressLine(self.progress.step, stage.steps, runtime.group.is_main)

    def fit(self) -> StageResult:
        stage, progress = self.stage, self.progress
        self.start()
        batches = stage.batches.load(progress.step, stage.steps, self.layout.local_shards)
        try:
            with closing(batches), profiling(stage, self.runtime, progress.step) as profiler_step:
                self.evaluate_and_save()
                while not self.state.is_finished:
                    batch = self.next_batch(batches)
                    self.stopwatch.lap("data")
                    metrics = self.train_step(batch)
                    self.tracer.end_step(self.state.scored_model)
                    self.log_step(metrics)
                    self.stopwatch.end_step(batch)
                    if metrics.stop_signal:
                        raise Interrupted(metrics.stop_signal)
                    self.evaluate_and_save()
                    profiler_step()
        except (Interrupted, StoppedForStore):
            self.save_before_stopping()
            raise
        finally:
            self.checkpointer.wait()
        self.state.load_final_weights()
        self.runtime.steps_by_stage[stage.name] = progress.step
        return self.state.result()

    def next_batch(self, batches: Iterator[GlobalBatch]) -> GlobalBatch:
        if self.stage.batches.is_fetched:
            return self.runtime.group.stopping_together(lambda: next(batches))
        return next(batches)

    def train_step(self, batch: GlobalBatch) -> StepMetrics:
        stage, updater, ema = self.stage, self.state.updater, self.state.ema
        position = self.state.position
        updater.set_rates_and_frozen(position)
        self.layout.objective.set_training_mode(stage.freeze_batch_norm)
        if stage.before_step is not None:
            stage.before_step(position)
        if batch.step == 0 and self.runtime.is_exact:
            self.check_frozen_layers_are_deterministic(batch, position)

        metrics = StepMetrics({}, gradient_norm=0.0, stop_signal=0)
        for turn in updater.turns:  # one, unless updates alternate
            of_turn, is_taken = self.update(batch, turn)
            metrics += of_turn
            if not is_taken:
                self.progress.record_skipped_step()
                return metrics
        if ema is not None:
            ema.update(batch.step)
        self.progress.record_step(metrics.term_means, batch.size)
        return metrics

    def update(self, batch: GlobalBatch, turn: Turn) -> tuple[StepMetrics, bool]:
        """The metrics, and whether the guard let the weights change."""
        layout, updater = self.layout, self.state.updater
        layout.objective.turn = turn
        # Each micro-batch runs forward and backward, and the ranks sum their gradients.
        with self.tracer.watching_forward(batch):
            layout.forward_backward(batch, loss_scale := updater.read_loss_scale())
        updater.unscale_gradients()
        gradient_norm = layout.gradient_norm(updater.parameters)
        # The host waits for the device here. From now on, all ranks see the same numbers.
        metrics = reduce_metrics(layout.sample_losses, gradient_norm, batch.size, layout.group)

        if is_taken := self.guard.accepts(batch, metrics, loss_scale, self.progress):
            seed_all(self.runtime.seed, "update", batch.step)
            with self.tracer.watching_update(metrics.term_means):
                if (max_norm := self.stage.optimization.clip_norm) is not None:
                    layout.clip_gradients(updater.parameters, max_norm, gradient_norm)
                updater.step(closure=partial(self.recompute_loss, batch))
        else:
            layout.restore_buffers()
        updater.update_loss_scale()
        return metrics, is_taken

    def evaluate_and_save(self) -> None:
        """Evaluates, ends the epoch and saves, as far as each is due after the current step."""
        progress, state = self.progress, self.state
        self.checkpointer.raise_if_failed()
        if progress.reviewed:  # all this was done for this step, before its checkpoint was saved
            return
        metrics = self.evaluate() if self.is_evaluation_due() else {}
        if state.is_finished or (progress.step > 0 and progress.step % self.steps_per_epoch == 0):
            self.end_epoch(metrics)
        elif metrics:
            log.info("step %d  %s", progress.step, format_metrics(metrics))
        progress.reviewed = True  # until the next step
        self.stopwatch.lap("evaluation")
        if state.is_finished or self.checkpointer.is_due():
            self.checkpointer.save()
            self.stopwatch.lap("saving")

    def start(self) -> None:
        if not self.is_resume:
            self.logger.log_hyperparameters()
        self.logger.call_callbacks("on_start", self.progress.step)
        if self.progress.step == 0:
            self.tracer.record_initial_weights()
        if not self.is_resume:
            self.checkpointer.save()
        self.runtime.group.heartbeat.is_ready_to_save = True
        self.stopwatch.restart()

    def log_step(self, metrics: StepMetrics) -> None:
        stage, step = self.stage, self.progress.step
        self.progress_line.show(step, metrics.loss)
        self.logger.call_callbacks("on_step", step, metrics.logged_losses)
        if step == stage.steps or stage.cadence.log.is_due(step, self.steps_per_epoch):
            scalars = {"lr": self.state.updater.lr, "gradient_norm": metrics.gradient_norm}
            self.logger.log_scalars(step, self.epoch_of(step), metrics.logged_losses | scalars)

    def is_evaluation_due(self) -> bool:
        stage, step = self.stage, self.progress.step
        if step == 0:
            return stage.cadence.evaluate_at_start
        if step == stage.steps:
            return stage.cadence.evaluate_at_end
        return stage.cadence.evaluate.is_due(step, self.steps_per_epoch)

    def evaluate(self) -> Metrics:
        if (validation := self.stage.validation) is None:
            return {}
        step, model = self.progress.step, self.state.scored_model
        is_last = step == self.stage.steps
        score = partial(validation.score_and_draw, model, self.stage.parallelism, is_last)
        metrics, pictures = self.layout.call_with_full_parameters(model, score)
        self.logger.log_pictures(step, pictures)
        if not validation.monitor.directions:
            return {}
        self.logger.log_scalars(step, self.epoch_of(step), metrics)
        if step == 0:
            self.progress.initial_metrics = metrics
        else:
            self.state.record_evaluation(metrics, validation.monitor.signed_value(metrics))
        return metrics

    def end_epoch(self, metrics: Metrics) -> None:
        step, entry = self.progress.step, self.state.end_epoch(metrics)
        epochs = f"{self.epoch_of(step)}/{self.epoch_of(self.stage.steps)}"
        summary = format_metrics({"loss": entry["loss"], **metrics})
        log.info("epoch %s  %s  %s", epochs, summary, self.progress_line.time_left(step))
        self.logger.call_callbacks("on_epoch", step, entry)

    def epoch_of(self, step: int) -> int:
        """The epoch, counted from 1, that the `step`-th step belongs to."""
        return math.ceil(step / self.steps_per_epoch)

    def save_before_stopping(self) -> None:
        self.checkpointer.save()
        self.checkpointer.wait()
        log.info("Saved after step %d", self.progress.step)
        self.logger.call_callbacks("on_interrupt", self.progress.step)
        self.runtime.group.barrier()  # the supervisor ends all ranks once the first has ended

    def check_frozen_layers_are_deterministic(self, batch: GlobalBatch, position: Position) -> None:
        """A backward kernel that is not deterministic fails now, and not when its layer thaws."""
        if self.state.updater.unfreeze_all():
            self.layout.forward_backward(batch, loss_scale=1.0)
            self.layout.restore_buffers()
            self.state.updater.set_rates_and_frozen(position)

    def recompute_loss(self, batch: GlobalBatch) -> float:
        """For an optimiser that tries several points in one step, as L-BFGS does."""
        self.layout.restore_buffers()
        self.layout.forward_backward(batch, loss_scale=1.0)
        losses, no_norm = self.layout.sample_losses, torch.zeros(())
        return reduce_metrics(losses, no_norm, batch.size, self.runtime.group).loss
