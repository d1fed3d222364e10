"""A sweep: numbered jobs, each a run with its own process, folder and ranks."""

import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from expframe.config.identity import with_values
from expframe.config.resolve import resolve
from expframe.config.sweeps import Slurm
from expframe.errors import ExpframeError, InputError, Interrupted
from expframe.gate.record import record_verdict
from expframe.gate.summaries import write_summaries
from expframe.launch.cluster import is_external
from expframe.launch.preflight import check_before_start, check_components
from expframe.launch.stop import listening_for_stop
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.runs.result import Result, Verdict, gate_failures
from expframe.runs.result_writer import ResultWriter
from expframe.sweeps.live_table import LiveTable
from expframe.sweeps.local import LocalPool
from expframe.sweeps.manifest import SweepJob
from expframe.sweeps.slurm import SlurmPool, check_for_slurm


@dataclass(frozen=True)
class JobOutcome:
    number: int
    point: SweepJob
    result: Result
    error: ExpframeError | None
    verdict: Verdict | None = None

    @property
    def failed_gate(self) -> bool:
        return bool(gate_failures({**self.result, "gate": self.verdict}))

    @property
    def name(self) -> str:
        return " ".join(self.point.overrides) or f"job {self.number}"


def check_points(points: Sequence[SweepJob], slurm: Slurm | None) -> None:
    if is_external():
        raise InputError(
            "A sweep, like benchmark.candidates, starts its own ranks. "
            "Run it without torchrun or srun."
        )
    for point in points:
        check_before_start(point.config)
        resolve(point.config, point.config.ranks)
        if slurm is not None:
            check_for_slurm(point.config, slurm)
    check_components([point.config for point in points])


def run_jobs(jobs: Mapping[int, SweepJob], folder: Path, slurm: Slurm | None) -> list[JobOutcome]:
    """The caller holds the folder's lock. A failed job is reported at once; the others go on."""
    with listening_for_stop() as stop, LiveTable(jobs, folder) as board:
        pool = SlurmPool(jobs, folder, board, slurm) if slurm else LocalPool(jobs, folder, board)
        while pool.advance(stop):
            board.refresh()
            time.sleep(pool.POLL_SECONDS)
        if stop.signal_number:
            raise Interrupted(stop.signal_number)
    endings = []
    for number, point in jobs.items():
        error, own = board.errors[number], RunFolder(folder / str(number))
        if error is None:
            ResultWriter(own).record_max_drop(point.config.quantize.max_drop)
        endings.append(JobOutcome(number, point, {} if error else own.read_result(), error))
    return _judged(endings, folder)


def _judged(endings: Sequence[JobOutcome], folder: Path) -> list[JobOutcome]:
    """The candidate seeds of one recipe share a verdict."""
    groups: dict[str | int, list[JobOutcome]] = {}
    for ending in (e for e in endings if e.point.config.benchmark.file):
        config = with_values(ending.point.config, {"seed": 0})
        key = config.model_dump_json() if config.benchmark.candidates > 1 else ending.number
        groups.setdefault(key, []).append(ending)

    judged = {ending.number: ending for ending in endings}
    for group in (group for group in groups.values() if not any(e.error for e in group)):
        folders = [RunFolder(folder / str(ending.number)) for ending in group]
        try:
            verdict = record_verdict(folders, group[0].point.config)
        except InputError as error:
            log.error("Job %d has no verdict: %s", group[0].number, error)
            judged |= {e.number: replace(e, result={}, error=error) for e in group}
        else:
            judged |= {ending.number: replace(ending, verdict=verdict) for ending in group}
    return list(judged.values())


def write_gate_files(endings: Sequence[JobOutcome], folder: Path) -> None:
    """The sweep's own gate.xml and gate.md, with each verdict once."""
    outcomes: dict[str, Verdict | str] = {}
    for ending in (e for e in endings if e.point.config.benchmark.file):
        is_told = any(ending.verdict is outcome for outcome in outcomes.values())
        if (outcome := ending.verdict or (ending.error and str(ending.error))) and not is_told:
            outcomes[" ".join([f"job {ending.number}", *ending.point.overrides])] = outcome
    if outcomes:
        write_summaries(folder, outcomes)
