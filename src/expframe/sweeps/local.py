"""A sweep's jobs on this machine, each forked from a process that has imported torch once."""

import os
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from expframe.config.identity import with_values
from expframe.config.schema import Config
from expframe.errors import ExpframeError, InputError
from expframe.launch.job import Job, run_job
from expframe.launch.process import POLL_SECONDS, ChildProcess, StopSignals, import_before_fork
from expframe.sweeps.live_table import LiveTable
from expframe.utils.system import usable_cores


class Allocation(NamedTuple):
    slots: list[int]
    gpus: list[str]  # as CUDA_VISIBLE_DEVICES names them; empty if the job is left to choose


def run_locally(
    configs: Mapping[int, Config], folder: Path, table: LiveTable, stop: StopSignals
) -> Iterator[tuple[int, ExpframeError | None]]:
    """Yields each job's number and error as it ends."""
    pool = ResourcePool(list(configs.values()))
    # What a job inherits counts towards the memory that benchmark=performance measures.
    ranks = sum(c.ranks for c in configs.values() if c.benchmark.mode != "performance")
    import_before_fork(preload_timm=ranks > usable_cores())

    def run_in_child(number: int, gpus: list[str]) -> None:
        table.redirect_output(number, add_prefix=pool.runs_jobs_in_parallel)
        config = configs[number]
        if gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(gpus)
            config = with_values(config, {"cuda.devices": None})
        job = Job(config, folder / str(number), is_judged_elsewhere=True)
        run_job(replace(job, ranks_sharing_cores=pool.ranks_sharing_cores))

    waiting = list(configs)
    running: dict[int, tuple[ChildProcess, Allocation]] = {}
    while running or (waiting and not stop.received):
        for number, (child, held) in list(running.items()):
            if stop.ctrl_c_count > 1:
                child.kill()
            elif stop.received:  # not SIGINT: the terminal may have sent the job one already
                child.send_signal(signal.SIGTERM)
            if not child.is_alive():
                del running[number]
                pool.release(held)
                if not stop.received:
                    yield number, child.error()
        # Jobs start in order, so that small ones cannot starve a large one.
        while waiting and not stop.received and (allocation := pool.acquire(configs[waiting[0]])):
            number = waiting.pop(0)
            table.mark_running(number)
            child = ChildProcess(f"job {number}", partial(run_in_child, number, allocation.gpus))
            running[number] = child, allocation
        table.refresh()
        time.sleep(POLL_SECONDS)


class ResourcePool:
    """Slots, of which each rank takes one. With launch.jobs=auto on the CPU, a slot is a core and
    each thread takes one, so that a job has the threads, and the bits, that it would have alone."""

    def __init__(self, configs: Sequence[Config]) -> None:
        requested = configs[0].launch.jobs
        if any(config.benchmark.mode == "performance" for config in configs):
            requested = 1  # a second job would disturb the timing
        self._gpus = _available_gpus(configs)
        self._slot_is_core = requested == "auto" and not self._gpus
        size = (len(self._gpus) or usable_cores()) if requested == "auto" else requested
        self._size, self._free = size, list(range(size))
        total_ranks = sum(config.ranks for config in configs)
        self.ranks_sharing_cores = 1 if self._slot_is_core else min(size, total_ranks)
        two_smallest = sorted(map(self._slots_needed, configs))[:2]
        self.runs_jobs_in_parallel = len(configs) > 1 and sum(two_smallest) <= size

    def acquire(self, config: Config) -> Allocation | None:
        """None while too few slots are free."""
        needed, gpus, free = self._slots_needed(config), self._gpus, self._free
        if has_gpu_per_rank := config.ranks <= len(set(gpus[: self._size])):
            free = sorted({gpus[slot % len(gpus)]: slot for slot in reversed(free)}.values())
        if len(slots := free[:needed]) < needed:
            return None
        self._free = [slot for slot in self._free if slot not in slots]
        return Allocation(slots, [gpus[s % len(gpus)] for s in slots] if has_gpu_per_rank else [])

    def release(self, allocation: Allocation) -> None:
        self._free = sorted([*self._free, *allocation.slots])

    def _slots_needed(self, config: Config) -> int:
        threads = self._size if config.train.threads == "auto" else config.train.threads
        return min(config.ranks * (threads if self._slot_is_core else 1), self._size)


def _available_gpus(configs: Sequence[Config]) -> list[str]:
    """Empty if a job asks for the CPU, or if the sweep itself varies cuda.devices."""
    chosen = configs[0].cuda.devices
    if any(config.device == "cpu" or config.cuda.devices != chosen for config in configs):
        return []
    try:  # asking torch may start CUDA, after which this process could not fork
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return []
    count = sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    gpus = [name for name in visible.split(",") if count and name not in ("", "-1")]
    if gpus and max(chosen or [0]) >= len(gpus):
        raise InputError(f"cuda.devices counts {len(gpus)} GPUs from 0. Lower it.", "cuda.devices")
    return gpus if chosen is None or not gpus else [gpus[n] for n in chosen]
