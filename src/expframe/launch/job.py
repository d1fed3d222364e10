"""One run from start to verdict: its folder, its restarts and its gate. No torch is needed here."""

import logging
import os
import signal
import sys
import uuid
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from expframe.config.identity import result_changes, with_values
from expframe.config.schema import Config, settled
from expframe.config.scripts import checksum
from expframe.config.secrets import mask_secrets, require_secrets, stored_form
from expframe.config.trust import claims_of, remember
from expframe.errors import BadStep, ExpframeError, InputError, Interrupted, RunFailed
from expframe.gate.record import note_max_drop, record_verdict
from expframe.launch.abort import reporting_abort
from expframe.launch.cluster import Seat, external_seat
from expframe.launch.preflight import check_before_start, check_components
from expframe.launch.process import preload
from expframe.launch.script_copy import keep_script
from expframe.launch.settle import as_in_baseline, require_same_result, settle
from expframe.launch.stop import listening_for_stop
from expframe.launch.supervisor import supervise
from expframe.redaction import redact
from expframe.runs.console import log_to_file
from expframe.runs.folder import RunFolder
from expframe.runs.lock import locked
from expframe.runs.result import Result
from expframe.utils.system import die_with_parent, usable_cores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Path
    neighbours: int = 1
    """How many ranks of a sweep share the machine's cores."""
    is_judged: bool = True
    """False where the sweep judges, once it has all the seeds."""
    command: Sequence[str] = field(default_factory=lambda: ["expframe", *map(redact, sys.argv[1:])])


def run_job(job: Job) -> Result | None:
    """Start, resume or only judge the run in the job's folder. A failed gate is in the result.
    Under torchrun or srun, only the first rank's process keeps the folder and gets a result."""
    folder, seat = RunFolder(job.folder), external_seat(job.config.parallel)
    require_secrets(mask_secrets(job.config), ["benchmark"])
    is_keeper = seat is None or seat.rank == 0
    if seat is not None:
        die_with_parent(os.getppid(), by=signal.SIGTERM)  # torchrun would leave its ranks behind
    with locked(folder.path) if is_keeper else nullcontext():
        if is_keeper:
            _require_own(folder, job.config)
        config = _config_for(job, folder, seat)
        if folder.is_completed():
            log.info("%s is complete, and is not trained again.", folder.path)
        elif is_keeper:
            check_before_start(config)
            if config.parallel.model_ranks > 1:
                check_components([config])
            _prepare(folder, config)
            with log_to_file(folder.log_file), reporting_abort(config, folder):
                _run_and_record(config, folder, seat, job.command)
        else:
            _run_with_restarts(config, folder, seat, job.command)
        if not is_keeper:
            return None
        note_max_drop(folder, config)
        is_judged = job.is_judged and config.benchmark.file and config.benchmark.candidates == 1
        verdict = record_verdict([folder], config) if is_judged else None
        return {**folder.read_result(), "folder": str(folder.path), "gate": verdict}


def _require_own(folder: RunFolder, config: Config) -> None:
    foreign = folder.outputs()
    if config.script.name and checksum(folder.script_file) not in (None, config.script.sha256):
        foreign.append(folder.script_file)
    if foreign and not folder.config_file.exists():
        raise InputError(
            f"{folder.path} is no run's folder, and a run would overwrite its {foreign[0].name}. "
            "Choose another folder with hydra.run.dir."
        )
    if folder.has_progress() and not (folder.result_file.exists() or folder.checkpoint_files()):
        raise InputError(
            f"{folder.path} has a run's outputs, and neither its result.json nor a checkpoint. "
            "`eval`, `predict` and `export` need only its config.yaml and "
            "model.safetensors. To train again, choose another folder with hydra.run.dir."
        )


def _config_for(job: Job, folder: RunFolder, seat: Seat | None) -> Config:
    config = job.config
    if seat is not None:
        if config.launch.restarts:
            raise InputError(
                "launch.restarts cannot restart other machines. "
                "Use torchrun's --max-restarts or Slurm's --requeue.",
                "launch.restarts",
            )
        config = with_values(config, {"ranks": seat.size})
    stored = folder.read_config() if folder.config_file.exists() else None
    if stored is not None and not folder.has_progress():
        stored = None
    config = as_in_baseline(config, stored, may_drop_ranks=seat is None)
    local_ranks = max(seat.neighbours if seat else config.ranks, job.neighbours)
    config = settle(config, local_ranks, stored)
    if stored is not None:
        require_same_result(stored, config, folder)
    if (threads := settled(config.train.threads)) > max(1, usable_cores() // local_ranks):
        log.warning("train.threads=%d on each rank is more than the cores, and is slow.", threads)
    return config


def _prepare(folder: RunFolder, config: Config) -> None:
    if folder.config_file.exists() and not folder.has_progress():
        # A first try failed. What the user has mended since, in config, code or data, must count.
        folder.clear_failed_start()
        if result_changes(folder.read_config(), config):
            folder.write_result({})
    keep_script(config.script, folder)
    folder.write_config(config)
    remember(claims_of(config))
    empty: Result = {"id": uuid.uuid4().hex, "steps": 0, "metrics": {}, "history": [], "stages": {}}
    started: Result = {
        "status": "running",
        "error": None,
        "folder": str(folder.path),
        "task": config.task["name"],
        "seed": settled(config.seed),
        "ranks": config.ranks,
        "tags": stored_form(config)["tags"],
        "note": stored_form(config)["note"],
        "weights_sha256": None,
    }
    folder.update_result(**{**empty, **folder.read_result(), **started})


def _run_and_record(
    config: Config, folder: RunFolder, seat: Seat | None, command: Sequence[str]
) -> None:
    try:
        _run_with_restarts(config, folder, seat, command)
    except ExpframeError as error:
        log.debug("The run ended: %s", error)
        if folder.is_completed():  # only the ranks' farewell was cut short
            return
        with suppress(OSError):  # the disk may be full
            status = "interrupted" if isinstance(error, Interrupted) else "failed"
            folder.update_result(status=status, error=str(error))
        raise
    if not folder.is_completed():
        raise RunFailed("The ranks exited before the run was complete. Does your code call exit?")


def _run_with_restarts(
    config: Config, folder: RunFolder, seat: Seat | None, command: Sequence[str]
) -> None:
    choose_gpus(config)
    with listening_for_stop() as stop:
        preload(1 if seat else config.ranks, config.parallel.splits_model)
        for restarts_left in reversed(range(config.launch.restarts + 1)):
            try:
                supervise(config, folder, seat, stop, command)
                return
            except RunFailed as error:
                if isinstance(error, BadStep) or not restarts_left or stop.signal_number:
                    raise
                log.warning("%s\nRestarting from the last checkpoint.", error)


def choose_gpus(config: Config) -> None:
    """Must come before the first CUDA call, which reads the variable."""
    if config.cuda.devices is None:
        return
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    try:
        chosen = [str(n) if visible is None else visible.split(",")[n] for n in config.cuda.devices]
    except IndexError:
        raise InputError(
            f"cuda.devices counts within CUDA_VISIBLE_DEVICES={visible}, from 0. Lower it.",
            "cuda.devices",
        ) from None
    os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(chosen)
