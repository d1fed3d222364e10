"""All that a stage needs to go on after a kill, and its way into and out of checkpoints."""

import copy
import io
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from functools import partial
from typing import Any

from torch import nn

from expframe.distributed.device import describe_platform
from expframe.engine.checkpoint_files import (
    newest_sound_checkpoint,
    read_checkpoint,
    serialise_checkpoint,
    write_checkpoint,
)
from expframe.engine.layouts import Layout
from expframe.engine.progress import Progress
from expframe.engine.runtime import Run
from expframe.engine.timetable import Timetable
from expframe.engine.updater import Updater
from expframe.engine.weights import Weights, copied, weights_sha256, write_weights
from expframe.errors import InputError
from expframe.runs.result import Epoch, Metrics, Stage

log = logging.getLogger(__name__)

_BACKGROUND_BYTES = 20_000_000  # a smaller checkpoint takes less than a step


class StageState:
    """The first rank writes it. Whatever the layout, a checkpoint holds whole tensors."""

    def __init__(
        self, name: str, run: Run, layout: Layout, updater: Updater, timetable: Timetable
    ) -> None:
        self._name, self._run, self._timetable = name, run, timetable
        self._layout, self._objective, self._updater = layout, layout.objective, updater
        self._platform = describe_platform(run.ranks.device)
        self._best_weights: Weights = {}
        self._best_step_on_disk: int | None = None
        self._saved_at = time.monotonic()
        self._saving: Future[None] | None = None
        is_one_platform = len(set(run.ranks.gather(self._platform))) == 1
        self.progress = Progress(exact=run.is_exact and is_one_platform)

    @property
    def scored_model(self) -> nn.Module:
        return self._updater.average.model if self._updater.average else self._objective.model

    @property
    def minutes_since_save(self) -> float:
        minutes = (time.monotonic() - self._saved_at) / 60
        return self._run.ranks.from_main(lambda: minutes) if self._layout.is_split else minutes

    def keep_if_best(self) -> None:
        if self.progress.best_step == self.progress.step:
            self._best_weights = self._copy_scored()

    def close_epoch(self, metrics: Metrics) -> Epoch:
        if not self.progress.history:
            self.progress.first_epoch_sha256 = weights_sha256(self._copy_scored())
        return self.progress.close_epoch(metrics)

    def save(self) -> None:
        run, progress = self._run, self.progress
        if not (run.ranks.is_main or self._layout.is_split):
            return
        state = {
            "model": self._layout.whole_state(self._objective.model),
            "loss": self._layout.whole_state(self._objective.loss),
            **self._updater.state_dict(),
        }
        if not run.ranks.is_main:
            return
        progress.bytes_held = max(progress.bytes_held, self._updater.bytes_held())
        state |= {
            "best": self._best_weights,
            "progress": asdict(progress),
            "callbacks": {name: c.state_dict() for name, c in run.callbacks.items()},
            "journal": run.journal.bookmark(),
            "data": run.data.fingerprints(),
            "sizes": run.data.sizes(),
            "platform": self._platform,
        }
        self.await_save()
        snapshot = serialise_checkpoint(progress.step, state)
        best = (self._best_weights, progress.best_step)
        write = partial(self._write, progress.step, snapshot, best, copy.deepcopy(self.summary()))
        if snapshot.getbuffer().nbytes < _BACKGROUND_BYTES:
            write()
        else:
            self._saving = (writer := ThreadPoolExecutor(1)).submit(write)
            writer.shutdown(wait=False)
        self._saved_at = time.monotonic()

    def await_save(self, only_if_done: bool = False) -> None:
        """Raises what a save in the background met, such as a full disk."""
        if self._saving is not None and (self._saving.done() or not only_if_done):
            saving, self._saving = self._saving, None
            saving.result()

    def restore(self) -> bool:
        """False if the stage has not begun."""
        run = self._run
        run.journal.enter_stage(self._name)
        path = run.ranks.from_main(lambda: newest_sound_checkpoint(run.folder, self._name))
        if path is None:
            return False
        state = read_checkpoint(run.folder.checkpoints / path.name)
        is_same_data = self._is_same_data(state)
        self._load_modules(state)
        self._updater.load_state_dict(state)
        self._best_weights = state["best"] if run.ranks.is_main or not self._layout.is_split else {}
        for name, callback in run.callbacks.items():
            callback.load_state_dict(state["callbacks"][name])
        run.journal.resume_from(state["journal"])

        is_exact_here = self.progress.exact and is_same_data
        self.progress = Progress(**state["progress"])
        if self.progress.exact and state["platform"] != self._platform:
            log.warning(
                "The run began on %s and goes on on %s, so it is no longer exact.",
                state["platform"],
                self._platform,
            )
        self.progress.exact &= is_exact_here and state["platform"] == self._platform
        if run.ranks.is_main:
            self._write_best(self._best_weights, self.progress.best_step)
        run.ranks.gather(None)  # no rank may still be reading when the first prunes old files
        log.info("Resuming after step %d, from %s", self.progress.step, path.name)
        return True

    def adopt_scored_weights(self) -> None:
        """Put into the model the weights that the summary's metrics belong to."""
        is_best = self._reports_best
        self._layout.finish(
            self._best_weights if is_best else self._layout.whole_state(self.scored_model)
        )

    def summary(self) -> Stage:
        progress, best = self.progress, self._reports_best
        is_averaged = self._updater.average is not None
        stage = Stage(
            metrics=progress.best_metrics if best else progress.latest_metrics,
            steps=progress.step,
            history=progress.history,
            initial_metrics=progress.initial_metrics,
            scored_weights=(
                ("best_ema" if best else "ema") if is_averaged else ("best" if best else "last")
            ),
            scored_step=progress.best_step if best else progress.step,
            stopped_early=self._timetable.is_over(progress)
            and progress.step < self._timetable.last_step,
            skipped_steps=progress.skipped,
            first_epoch_sha256=progress.first_epoch_sha256,
            samples_per_second=progress.samples_per_second,
            exact=progress.exact,
            bytes_held=progress.bytes_held,
            seconds=dict(progress.seconds),
        )
        if progress.step_rates:
            stage["step_rates"] = progress.step_rates
        return stage

    @property
    def _reports_best(self) -> bool:
        config = self._run.config
        is_wanted = config.train.patience is not None or config.quantize.mode != "none"
        wants_best = is_wanted if config.eval.weights == "auto" else config.eval.weights == "best"
        return wants_best and not self._timetable.is_timed

    def _copy_scored(self) -> Weights:
        return copied(self._layout.whole_state(self.scored_model))

    def _write(
        self, step: int, snapshot: io.BytesIO, best: tuple[Weights, int], stage: Stage
    ) -> None:
        """result.json follows the checkpoint, and so never tells of steps that would be lost."""
        run = self._run
        write_checkpoint(run.folder, self._name, step, snapshot, run.config.checkpoint.keep)
        self._write_best(*best)
        if step > 0:
            stages = {**run.folder.read_result().get("stages", {}), self._name: stage}
            run.folder.update_result(**stage, stages=stages)
        run.ranks.pulse.beat()

    def _write_best(self, weights: Weights, step: int) -> None:
        """A convenience for the user: the run itself reads the best weights from the checkpoint."""
        if weights and self._best_step_on_disk != step:
            path = self._run.folder.checkpoints / f"{self._name}-best.safetensors"
            write_weights(path, weights, self._run.data.facts, self._objective.model)
            self._best_step_on_disk = step

    def _load_modules(self, state: dict[str, Any]) -> None:
        try:
            self._layout.load_state(self._objective.model, state["model"])
            self._layout.load_state(self._objective.loss, state["loss"])
        except RuntimeError as error:
            raise InputError(
                f"The code of the model or loss has changed since {self._run.folder.path} began. "
                f"Restore it, or use another folder.\n{error}"
            ) from None

    def _is_same_data(self, state: dict[str, Any]) -> bool:
        """Raises unless the data is the same, or the user accepts that it is not."""
        run, before, now = self._run, state["data"], self._run.data.fingerprints()
        changed = ", ".join(split for split in before | now if before.get(split) != now.get(split))
        if not changed:
            return True
        told = f"The data ({changed}) is not what {run.folder.path} began with."
        is_same_size = state["sizes"] == run.data.sizes()
        if is_same_size and run.config.data.accept_change:
            log.warning("%s The run is no longer exact.", told)
            return False
        remedy = (
            "If you replaced samples on purpose, add data.accept_change=true."
            if is_same_size
            else "Samples can be replaced, but to add or remove some, start in another folder."
        )
        raise InputError(f"{told} Point dataset.root at the same data. {remedy}")
