"""Saving a stage's state, and restoring it after a kill. The first rank writes."""

import copy
import logging
import time
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import asdict
from typing import Any

from expframe.engine import checkpoint_files
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Stage
from expframe.engine.state import TrainState
from expframe.engine.weights import Weights, write_weights
from expframe.migration import NUMERICS_VERSION
from expframe.utils.device import describe_platform

log = logging.getLogger(__name__)

_BACKGROUND_BYTES = 20_000_000  # a smaller checkpoint takes less time than a step


class Checkpointer:
    def __init__(self, stage: Stage, runtime: Runtime, state: TrainState) -> None:
        self._stage, self._runtime, self._state = stage, runtime, state
        self._group, self._folder = runtime.group, runtime.folder
        self._platform = describe_platform(runtime.group.device)
        self._best_step_on_disk: int | None = None
        self._saved_at = time.monotonic()
        self._background_write: Future[None] | None = None

    def is_due(self) -> bool:
        stage, minutes = self._stage, (time.monotonic() - self._saved_at) / 60
        if stage.cadence.save.is_due(self._state.progress.step, stage.batches.steps_per_epoch):
            return True
        if stage.parallelism.is_model_sharded:  # all ranks save together, so one clock decides
            minutes = self._group.broadcast_from_main(lambda: minutes)
        limit = stage.cadence.save_every_minutes
        return limit is not None and minutes >= limit

    def save(self) -> None:
        stage, runtime, state = self._stage, self._runtime, self._state
        if not self._group.is_main:
            if stage.parallelism.is_model_sharded:
                state.state_dict()  # sends this rank's pieces to the first
            return
        checkpoint = state.state_dict() | {
            "callbacks": {name: c.state_dict() for name, c in runtime.callbacks.items()},
            "journal": runtime.metrics_writer.file_sizes(),
            **stage.inputs.record(runtime),
            "platform": self._platform,
            "arithmetic": NUMERICS_VERSION,
        }
        self.wait()
        step, result = state.progress.step, copy.deepcopy(state.result())
        best_step, best_weights = state.progress.best_step, state.best_weights
        content = checkpoint_files.serialize(step, checkpoint)

        def write() -> None:
            keep = stage.cadence.checkpoints_kept
            checkpoint_files.write(self._folder, stage.name, step, content, keep)
            self._write_best(best_weights, best_step)
            if step > 0:  # after the checkpoint, so that it never tells of steps that would be lost
                runtime.result_writer.record_stage(stage.name, result)
            self._group.heartbeat.beat()

        if content.getbuffer().nbytes < _BACKGROUND_BYTES:
            write()
        else:
            executor = ThreadPoolExecutor(1)
            self._background_write = executor.submit(write)
            executor.shutdown(wait=False)
        self._saved_at = time.monotonic()

    def wait(self) -> None:
        """Waits for a write in the background, and raises its error, such as a full disk."""
        write, self._background_write = self._background_write, None
        if write is not None:
            write.result()

    def raise_if_failed(self) -> None:
        if self._background_write is not None and self._background_write.done():
            self.wait()

    def restore(self) -> bool:
        """Loads the newest sound checkpoint. False if the stage has not begun."""
        group, state, name = self._group, self._state, self._stage.name
        self._runtime.metrics_writer.mute_if_later_stage_began(name)
        is_exact = self._runtime.is_exact & (len(set(group.all_gather(self._platform))) == 1)
        path = group.broadcast_from_main(lambda: checkpoint_files.find_newest(self._folder, name))
        if path is None:
            state.progress.exact = is_exact
            if self._stage.parent is not None:
                self._load(self._stage.parent(), is_exact)
            return False
        self._load(
            checkpoint := checkpoint_files.read(self._folder.checkpoints / path.name), is_exact
        )
        self._runtime.metrics_writer.rewind_to(checkpoint["journal"])
        if group.is_main:
            self._write_best(state.best_weights, state.progress.best_step)
        group.barrier()  # no rank may still be reading when the first removes old checkpoints
        log.info("Resuming after step %d, from %s", state.progress.step, path.name)
        return True

    def _load(self, checkpoint: dict[str, Any], is_exact: bool) -> None:
        is_exact &= self._stage.inputs.verify(checkpoint, self._runtime)
        is_exact &= self._check_arithmetic(checkpoint)
        self._state.load_state_dict(checkpoint)
        self._state.progress.exact &= is_exact
        for key, callback in self._runtime.callbacks.items():
            if key in checkpoint["callbacks"]:  # a fork may have more than its parent
                callback.load_state_dict(checkpoint["callbacks"][key])

    def _write_best(self, weights: Weights, step: int) -> None:
        """For `eval.weights=best` later on. The run itself reads them from the checkpoint."""
        if weights and self._best_step_on_disk != step:
            scored = {
                "scored_weights": "best_ema" if self._state.ema else "best",
                "scored_step": step,
            }
            path = self._folder.best_weights_file(self._stage.name)
            metadata, left_out = (
                {**self._stage.weights_metadata, "scored": scored},
                self._stage.left_out,
            )
            if any(name not in weights for name in left_out.names):
                metadata["left_out"] = asdict(left_out)
            write_weights(path, weights, metadata)
            self._best_step_on_disk = step

    def _check_arithmetic(self, checkpoint: dict[str, Any]) -> bool:
        """Whether numbers are rounded here as they were when the checkpoint was written."""
        before = f"{checkpoint['platform']}, expframe's arithmetic {checkpoint['arithmetic']}"
        now = f"{self._platform}, expframe's arithmetic {NUMERICS_VERSION}"
        if before != now and checkpoint["progress"]["exact"]:
            log.warning(
                "The run began on %s and goes on on %s, so it is no longer exact.", before, now
            )
        return before == now
