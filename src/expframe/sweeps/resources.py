"""Sharing this machine's cores or GPUs between the jobs of a sweep."""

import os
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass

from expframe.config.schema import Config
from expframe.errors import InputError
from expframe.utils.system import usable_cores


@dataclass(frozen=True)
class Allocation:
    slots: list[int]
    gpus: list[str]
    """As CUDA_VISIBLE_DEVICES names them. Empty if the job is left to choose."""


class ResourcePool:
    """A rank takes one. With launch.jobs=auto on the CPU, a slot is a core and a thread takes one,
    so that a job has the threads, and the bits, that it would have alone."""

    def __init__(self, configs: Sequence[Config]) -> None:
        asked = configs[0].launch.jobs
        if any(config.benchmark.mode == "performance" for config in configs):
            asked = 1  # a neighbour would be timed too
        self._gpus = _shared_gpus(configs)
        self._is_by_thread = asked == "auto" and not self._gpus
        count = (len(self._gpus) or usable_cores()) if asked == "auto" else asked
        self._count, self._free = count, list(range(count))
        self.neighbours = 1 if self._is_by_thread else min(count, sum(c.ranks for c in configs))
        """How many ranks share the cores, where `train.threads` is to follow from that."""
        self.is_shared = sum(sorted(map(self._need, configs))[:2]) <= count and len(configs) > 1

    def take(self, config: Config) -> Allocation | None:
        """None while too few are free."""
        need, gpus = self._need(config), self._gpus
        by_gpu = {gpus[slot % len(gpus)]: slot for slot in reversed(self._free)} if gpus else {}
        is_apart = config.ranks <= min(len(gpus), self._count)
        slots = sorted(by_gpu.values() if is_apart else self._free)[:need]
        if len(slots) < need:
            return None
        self._free = [slot for slot in self._free if slot not in slots]
        return Allocation(slots, [gpus[slot % len(gpus)] for slot in slots] if is_apart else [])

    def give_back(self, lease: Allocation) -> None:
        self._free = sorted([*self._free, *lease.slots])

    def _need(self, config: Config) -> int:
        if not self._is_by_thread:
            return min(config.ranks, self._count)
        threads = config.train.threads
        return min(config.ranks * (self._count if threads == "auto" else threads), self._count)


def _shared_gpus(configs: Sequence[Config]) -> list[str]:
    """None where the sweep itself varies the device."""
    chosen = configs[0].cuda.devices
    if any(config.device == "cpu" or config.cuda.devices != chosen for config in configs):
        return []
    present = _gpu_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(present))))
    gpus = [name for name in visible.split(",") if present and name not in ("", "-1")]
    if gpus and max(chosen or [0]) >= len(gpus):
        raise InputError(f"cuda.devices counts {len(gpus)} GPUs from 0. Lower it.", "cuda.devices")
    return gpus if chosen is None or not gpus else [gpus[n] for n in chosen]


def _gpu_count() -> int:
    """Asking torch may start CUDA, after which this process could not fork."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60)
    except (OSError, subprocess.TimeoutExpired):
        return 0
    return sum(line.startswith("GPU ") for line in listing.stdout.splitlines())
