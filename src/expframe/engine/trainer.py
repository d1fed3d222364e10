"""The training loop."""

import logging
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial

import torch

from expframe.config.schema import settled
from expframe.data.dataset import Samples
from expframe.data.order import StepPlan
from expframe.distributed.device import build_loader
from expframe.engine.guard import Guard
from expframe.engine.layouts import Layout, Step, build_layout
from expframe.engine.objective import Objective
from expframe.engine.profiling import profiling
from expframe.engine.reporter import Reporter
from expframe.engine.runtime import Run
from expframe.engine.schedules import Position
from expframe.engine.state import StageState
from expframe.engine.timetable import Timetable
from expframe.engine.timing import Stopwatch
from expframe.engine.updater import Updater
from expframe.errors import Interrupted
from expframe.runs.console import ProgressLine, figures
from expframe.runs.result import Stage
from expframe.utils.seeding import seed_all
from expframe.workflows.datasets import build_order

log = logging.getLogger(__name__)


def fit(
    name: str,
    objective: Objective,
    samples: Samples,
    optimizer: torch.optim.Optimizer,
    schedule: Callable[[Position], float],
    run: Run,
    before_step: Callable[[Position], None] = lambda at: None,
) -> Stage:
    """Train one stage to its end, from its newest checkpoint. The model is left with the weights
    that were scored."""
    config, ranks = run.config, run.ranks
    shards = settled(config.train.shards)
    plan = StepPlan(build_order(config, samples, name), config.train.batch_size, shards)
    timetable = Timetable(config, plan.steps_per_epoch)
    layout = build_layout(config, objective, optimizer, ranks)
    updater = Updater(layout, optimizer, schedule, config.train)
    guard = Guard(config.bad_steps, layout, samples.describe)
    reporter = Reporter(run, name, layout.objective.model, layout)
    state = StageState(name, run, layout, updater, timetable)

    is_resume = state.restore()
    progress = state.progress
    reporter.start(progress.step, is_resume)
    if not is_resume:
        state.save()
    line = ProgressLine(progress.step, timetable.last_step, visible=ranks.is_main)
    watch = Stopwatch(progress.seconds, ranks.pulse)
    review = partial(_review, state, timetable, reporter, line, watch)
    timed_from = timetable.first_timed_step(progress.step)
    requests = plan.steps(progress.step, timetable.last_step, layout.own_shards)
    batches = build_loader(config, ranks.device).load(samples, objective.task.collate, requests)

    ranks.pulse.start_training()
    with (
        profiling(run, name, timetable.last_step - progress.step) as profile,
        _saving_when_stopped(state, reporter),
        closing(batches),
    ):
        review()
        while not timetable.is_over(progress):
            step = Step(progress.step, len(plan.positions(progress.step)), next(batches))
            loading = watch.lap("data")
            layout.objective.enter_training(config.train.freeze_batch_norm)
            before_step(at := timetable.position(progress))
            updater.prepare(at)
            if step.number == 0 and run.is_exact:
                _rehearse_unfrozen(layout, updater, step, at)
            layout.backward(step, updater.loss_scale)
            outcome = layout.conclude(step, updater.unscale())
            if guard.accepts(step, outcome, updater.may_overflow, progress):
                seed_all(settled(config.seed), "update", step.number)
                updater.step(step.number, partial(_reevaluate, layout, step))
                progress.count_step(outcome.terms, step.samples)
            else:
                layout.undo_buffers()
                updater.skip()
                progress.count_skipped_step()

            line.show(progress.step, outcome.loss)
            reporter.call("on_step", progress.step, outcome.losses)
            if timetable.logs(progress.step):
                scalars = {**outcome.losses, "lr": updater.rate, "gradient_norm": outcome.norm}
                reporter.log(progress.step, timetable.epoch_of(progress.step), scalars)
            seconds = watch.lap("compute") + loading
            if step.number >= timed_from:
                progress.count_time(step.samples, seconds, keeps_each=timetable.is_timed)
            if outcome.stop_signal:
                raise Interrupted(outcome.stop_signal)
            review()
            profile()
    state.adopt_scored_weights()
    return state.summary()


@contextmanager
def _saving_when_stopped(state: StageState, reporter: Reporter) -> Iterator[None]:
    try:
        yield
    except Interrupted:
        state.save()
        state.await_save()
        log.info("Saved after step %d", state.progress.step)
        reporter.call("on_interrupt", state.progress.step)
        reporter.run.ranks.gather(None)  # the run is over when any rank ends, so all wait
        raise
    finally:
        state.await_save()


def _review(
    state: StageState,
    timetable: Timetable,
    reporter: Reporter,
    line: ProgressLine,
    watch: Stopwatch,
) -> None:
    """Evaluate, close the epoch and save, as far as each is due after the current step."""
    progress = state.progress
    state.await_save(only_if_done=True)
    if progress.reviewed:
        return
    step, epoch = progress.step, timetable.epoch_of(progress.step)
    metrics = (
        reporter.evaluate(state.scored_model, step, epoch) if timetable.evaluates(step) else {}
    )
    if step == 0:
        progress.initial_metrics = metrics
    elif metrics:
        progress.count_evaluation(metrics, reporter.run.monitor.score(metrics))
        state.keep_if_best()

    if timetable.ends_epoch(step) or timetable.is_over(progress):
        entry = state.close_epoch(metrics)
        told = figures({"loss": entry["loss"], **metrics})
        epochs = timetable.epoch_of(timetable.last_step)
        log.info("epoch %d/%d  %s  %s", epoch, epochs, told, line.time_left(step))
        reporter.call("on_epoch", step, entry)
    elif metrics:
        log.info("step %d  %s", step, figures(metrics))
    progress.reviewed = True
    watch.lap("evaluation")
    if timetable.saves(progress, state.minutes_since_save):
        state.save()
        watch.lap("saving")


def _rehearse_unfrozen(layout: Layout, updater: Updater, step: Step, at: Position) -> None:
    """A backward kernel that cannot be exact shows now, not when its layer thaws epochs later."""
    if updater.unfreeze_all():
        layout.backward(step, loss_scale=1.0)
        layout.undo_buffers()
        updater.prepare(at)


def _reevaluate(layout: Layout, step: Step) -> float:
    """The closure for an optimiser that tries several points in a step, as L-BFGS does."""
    layout.undo_buffers()
    layout.backward(step, loss_scale=1.0)
    return layout.conclude(step, norm=torch.zeros(())).loss
