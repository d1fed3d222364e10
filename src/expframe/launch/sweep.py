"""A sweep: numbered jobs, each a run with its own process, folder and ranks."""

import itertools
import logging
import signal
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from expframe.config.checks import check_config
from expframe.config.keys import result_changes
from expframe.config.schema import Config
from expframe.errors import ExpframeError, InputError, Interrupted
from expframe.files import read_json, write_json
from expframe.launch.child import Child, preload
from expframe.launch.cluster import is_external
from expframe.launch.job import Job, run_job
from expframe.launch.preflight import check_before_start, check_components
from expframe.launch.script_copy import keep_script
from expframe.launch.settle import settle
from expframe.launch.stop import listening_for_stop
from expframe.runs.folder import RunFolder
from expframe.runs.lock import locked
from expframe.runs.result import Result

log = logging.getLogger(__name__)

SWEEP_FORMAT = 1
SWEEP_FILE = "sweep.json"


@dataclass(frozen=True)
class Point:
    """One job of a sweep."""

    overrides: list[str]
    """Those that set it apart from the other jobs."""
    config: Config


@dataclass(frozen=True)
class Ending:
    number: int
    point: Point
    result: Result
    error: ExpframeError | None

    @property
    def failed_gate(self) -> bool:
        verdict = self.result.get("gate") if self.point.config.benchmark.file else None
        return verdict is not None and not verdict["passed"]


def stored_points(folder: Path) -> list[Point]:
    """By job number."""
    if not (folder / SWEEP_FILE).exists():
        return []
    jobs = read_json(folder / SWEEP_FILE, SWEEP_FORMAT, "Use another folder.")["jobs"]
    return [Point(job["overrides"], check_config(job["config"])) for job in jobs]


def check_points(points: Sequence[Point]) -> None:
    if is_external():
        raise InputError("A sweep starts its own ranks. Run it without torchrun or srun.")
    for point in points:
        check_before_start(point.config)
        settle(point.config, point.config.ranks)
    check_components([point.config for point in points])


def run_sweep(points: Sequence[Point], folder: Path, may_add: bool) -> list[Ending]:
    """A failed job is reported at once, and the others go on."""
    with locked(folder), listening_for_stop() as stop:
        numbered = _enrol(points, folder, may_add)
        waiting, at_once = list(numbered), min(points[0].config.launch.jobs, len(points))
        running: dict[int, Child] = {}
        errors: dict[int, ExpframeError | None] = {}
        preload()
        while running or (waiting and not stop.signal_number):
            if waiting and len(running) < at_once and not stop.signal_number:
                point = numbered[number := waiting.pop(0)]
                log.info("Job %d: %s", number, " ".join(point.overrides))
                job = Job(point.config, folder / str(number), neighbours=at_once)
                running[number] = Child(f"job {number}", partial(run_job, job))
            time.sleep(0.02)
            for number, child in list(running.items()):
                if stop.signal_number:  # not SIGINT: a job may have had that from the terminal
                    child.kill() if stop.is_urgent else child.send(signal.SIGTERM)
                if child.has_ended():
                    errors[number] = (
                        failure[1] if (failure := running.pop(number).failure()) else None
                    )
                    if errors[number] and not stop.signal_number:
                        log.error("Job %d failed: %s", number, errors[number])
        if stop.signal_number:
            raise Interrupted(stop.signal_number)
    return [
        Ending(number, point, RunFolder(folder / str(number)).read_result(), errors[number])
        for number, point in numbered.items()
    ]


def _enrol(points: Sequence[Point], folder: Path, may_add: bool) -> dict[int, Point]:
    """A job is known by its config and keeps its number; a new one takes the next."""
    known = stored_points(folder)
    numbered: dict[int, Point] = {}
    unplaced = list(points)
    # Equal configs first, since jobs may differ only in keys that leave the result alone.
    for is_same in (Config.__eq__, lambda old, new: not result_changes(old, new)):
        for point in list(unplaced):
            free = (n for n in range(len(known)) if n not in numbered)
            number = next((n for n in free if is_same(known[n].config, point.config)), None)
            if number is not None:
                numbered[number] = point
                unplaced.remove(point)
    if unplaced and not may_add:
        changes = result_changes(known[points.index(unplaced[0])].config, unplaced[0].config)
        raise InputError(
            f"These keys would change the results in {folder}: {', '.join(changes)}. "
            "To add jobs, repeat the sweep's command with the new values."
        )
    for old, point in itertools.product(known, unplaced):
        if result_changes(old.config, point.config).keys() == {"script.sha256"}:
            raise InputError(
                f"{point.config.script.file} was edited after this sweep began. Choose another "
                f"hydra.sweep.dir, or go on with the jobs' own copies: expframe resume {folder}"
            )
    for number, point in enumerate(unplaced, start=len(known)):
        numbered[number] = point
        keep_script(point.config.script, RunFolder(folder / str(number)))
    everyone = dict(enumerate(known)) | numbered
    jobs = [{"overrides": p.overrides, "config": p.config.plain()} for p in everyone.values()]
    write_json(folder / SWEEP_FILE, {"format": SWEEP_FORMAT, "jobs": jobs})
    return dict(sorted(numbered.items()))
