"""A sweep's jobs on this machine, each forked from a process that has imported torch once."""

import os
import signal
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from expframe.config.identity import with_values
from expframe.launch.job import Job, run_job
from expframe.launch.process import Child, preload
from expframe.launch.stop import StopRequest
from expframe.sweeps.live_table import LiveTable
from expframe.sweeps.manifest import SweepJob
from expframe.sweeps.resources import Allocation, ResourcePool


class LocalPool:
    POLL_SECONDS = 0.02

    def __init__(self, jobs: Mapping[int, SweepJob], folder: Path, board: LiveTable) -> None:
        self._waiting, self._folder, self._board = dict(jobs), folder, board
        self._running: dict[int, tuple[Child, Allocation]] = {}
        self._slots = ResourcePool([point.config for point in jobs.values()])
        # What a job inherits counts towards the memory that benchmark=performance measures.
        configs = (point.config for point in jobs.values())
        preload(sum(own.ranks for own in configs if own.benchmark.mode != "performance"))

    def advance(self, stop: StopRequest) -> bool:
        """False once nothing is left to wait for."""
        for number, (child, lease) in list(self._running.items()):
            if stop.signal_number:  # not SIGINT: a job may have had that from the terminal
                child.kill() if stop.is_urgent else child.send(signal.SIGTERM)
            if child.has_ended():
                del self._running[number]
                self._slots.give_back(lease)
                if not stop.signal_number:
                    self._board.ended(number, (child.failure() or (0, None))[1])
        for number, point in [] if stop.signal_number else list(self._waiting.items()):
            if (granted := self._slots.take(point.config)) is None:
                break  # in order, so that a large job is not passed over for ever
            self._board.started(number)
            work = partial(self._work, number, self._waiting.pop(number), granted)
            self._running[number] = Child(f"job {number}", work), granted
        return bool(self._running)

    def _work(self, number: int, point: SweepJob, lease: Allocation) -> None:
        self._board.enter_job(number, has_neighbours=self._slots.is_shared)
        config = point.config
        if lease.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(lease.gpus)
            config = with_values(config, {"cuda.devices": None})
        run_job(Job(config, self._folder / str(number), self._slots.neighbours))
