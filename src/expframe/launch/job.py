"""One run from start to verdict: its folder, its restarts and its gate. No torch is needed here."""

import logging
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path

from expframe.config.identity import result_changes, with_values
from expframe.config.resolve import ResolvedConfig, resolve
from expframe.config.schema import Config
from expframe.config.scripts import checksum
from expframe.config.secrets import mask_secrets, require_secrets, stored_form
from expframe.config.trust import code_references, mark_trusted
from expframe.errors import BadStep, ExpframeError, InputError, RunFailed
from expframe.gate.record import record_verdict
from expframe.launch.abort import reporting_abort
from expframe.launch.cluster import RankInfo, external_rank
from expframe.launch.job_config import as_in_baseline, require_same_result
from expframe.launch.preflight import check_before_start, check_components
from expframe.launch.process import preload
from expframe.launch.script_copy import keep_script
from expframe.launch.stop import listening_for_stop
from expframe.launch.supervisor import supervise
from expframe.redaction import redact
from expframe.runs.console import log_to_file
from expframe.runs.folder import RunFolder
from expframe.runs.lock import locked
from expframe.runs.result import Result
from expframe.runs.result_writer import ResultWriter
from expframe.runs.stored_config import read_config, write_config
from expframe.utils.system import die_with_parent, restrict_visible_gpus, usable_cores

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
    folder, rank_info = RunFolder(job.folder), external_rank(job.config.parallel)
    require_secrets(mask_secrets(job.config), ["benchmark"])
    owns_folder = rank_info is None or rank_info.rank == 0
    if rank_info is not None:
        die_with_parent(os.getppid(), by=signal.SIGTERM)  # torchrun would leave its ranks behind
    with locked(folder.path) if owns_folder else nullcontext():
        if owns_folder:
            _require_own(folder, job.config)
        config = _config_for(job, folder, rank_info)
        if folder.is_completed():
            log.info("%s is complete, and is not trained again.", folder.path)
        elif owns_folder:
            check_before_start(config)
            if config.parallel.ranks_per_replica > 1:
                check_components([config])
            _prepare(folder, config)
            with log_to_file(folder.log_file), reporting_abort(config, folder):
                _run_and_record(config, folder, rank_info, job.command)
        else:
            _run_with_restarts(config, folder, rank_info, job.command)
        if not owns_folder:
            return None
        ResultWriter(folder).record_max_drop(config.quantize.max_drop)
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


def _config_for(job: Job, folder: RunFolder, rank_info: RankInfo | None) -> ResolvedConfig:
    config = job.config
    if rank_info is not None:
        if config.launch.restarts:
            raise InputError(
                "launch.restarts cannot restart other machines. "
                "Use torchrun's --max-restarts or Slurm's --requeue.",
                "launch.restarts",
            )
        config = with_values(config, {"ranks": rank_info.size})
    stored = read_config(folder) if folder.config_file.exists() else None
    if stored is not None and not folder.has_progress():
        stored = None
    config = as_in_baseline(config, stored, may_drop_ranks=rank_info is None)
    local_ranks = max(rank_info.neighbours if rank_info else config.ranks, job.neighbours)
    config = resolve(config, local_ranks, stored)
    if stored is not None:
        require_same_result(stored, config, folder)
    if (threads := config.train.threads) > max(1, usable_cores() // local_ranks):
        log.warning("train.threads=%d on each rank is more than the cores, and is slow.", threads)
    return config


def _prepare(folder: RunFolder, config: ResolvedConfig) -> None:
    results = ResultWriter(folder)
    if folder.config_file.exists() and not folder.has_progress():
        # A first try failed. What the user has mended since, in config, code or data, must count.
        folder.clear_failed_start()
        if result_changes(read_config(folder), config):
            results.reset()
    keep_script(config.script, folder)
    write_config(folder, config)
    mark_trusted(code_references(config))
    shown = stored_form(config)
    results.record_start(
        config.task["name"], config.seed, config.ranks, shown["tags"], shown["note"]
    )


def _run_and_record(
    config: ResolvedConfig, folder: RunFolder, rank_info: RankInfo | None, command: Sequence[str]
) -> None:
    try:
        _run_with_restarts(config, folder, rank_info, command)
    except ExpframeError as error:
        log.debug("The run ended: %s", error)
        if folder.is_completed():  # only the ranks' farewell was cut short
            return
        with suppress(OSError):  # the disk may be full
            ResultWriter(folder).record_error(error)
        raise
    if not folder.is_completed():
        raise RunFailed("The ranks exited before the run was complete. Does your code call exit?")


def _run_with_restarts(
    config: ResolvedConfig, folder: RunFolder, rank_info: RankInfo | None, command: Sequence[str]
) -> None:
    restrict_visible_gpus(config.cuda.devices)
    with listening_for_stop() as stop:
        preload(1 if rank_info else config.ranks, config.parallel.is_model_sharded)
        for restarts_left in reversed(range(config.launch.restarts + 1)):
            try:
                supervise(config, folder, rank_info, stop, command)
                return
            except RunFailed as error:
                if isinstance(error, BadStep) or not restarts_left or stop.signal_number:
                    raise
                log.warning("%s\nRestarting from the last checkpoint.", error)
