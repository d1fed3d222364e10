"""One run from start to verdict, in the parent process of its ranks."""

import os
import signal
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from expframe.config.identity import with_stored_defaults, with_values
from expframe.config.resolve import ResolvedConfig, resolve
from expframe.config.schema import Config
from expframe.config.secrets import hide_secrets_in_logs, require_secrets_given
from expframe.errors import ExpframeError, InputError
from expframe.gate.baseline import Baseline
from expframe.gate.record import RunSeeds, record_verdict
from expframe.launch import job_folder
from expframe.launch.abort import notifying_callbacks_of_failure
from expframe.launch.cluster import RankInfo, external_rank
from expframe.launch.finished import require_current
from expframe.launch.inline import RankFunction, is_inline, run_inline
from expframe.launch.preflight import check_before_start, check_components
from expframe.launch.supervisor import supervise
from expframe.redaction import redact
from expframe.runs.console import log, log_to_file
from expframe.runs.folder import RunFolder
from expframe.runs.lock import locked
from expframe.runs.result import Result
from expframe.runs.result_writer import ResultWriter
from expframe.utils.nested import flatten
from expframe.utils.system import die_with_parent, usable_cores


@dataclass(frozen=True)
class Job:
    config: Config
    folder: Path
    is_judged_elsewhere: bool = False  # by a sweep, or with a gate's other seeds
    ranks_sharing_cores: int = 1  # counts those of a sweep's other jobs too
    command: Sequence[str] = field(default_factory=lambda: ["expframe", *map(redact, sys.argv[1:])])
    in_place_of_rank: RankFunction | None = None  # for an inline run that its config cannot build


def run_job(job: Job) -> Result:
    """Starts, resumes or only judges the run in the job's folder. A failed gate is in the result.
    The result is empty in a sweep, and on every rank but the first under torchrun or srun."""
    folder, rank_info = RunFolder(job.folder), external_rank(job.config.parallel)
    hide_secrets_in_logs(job.config)
    require_secrets_given(job.config, sections=["benchmark"])
    if rank_info is not None:
        die_with_parent(os.getppid(), by=signal.SIGTERM)  # torchrun would leave its ranks behind
    owns_folder = rank_info is None or rank_info.rank == 0
    with job_folder.locked_with_resume_hint(folder.path, lock=owns_folder):
        config = _finish_run(job, rank_info, owns_folder)
        if job.is_judged_elsewhere or not owns_folder:
            return {}
        # Only ranks that expframe starts, and a model that it builds, can serve another seed.
        if config.benchmark.candidates == "auto" and (rank_info or job.in_place_of_rank):
            config = with_values(config, {"benchmark.candidates": 1})
        has_all_seeds = config.benchmark.first_candidates == 1
        return judge_runs([folder], config, has_all_seeds, partial(_run_seeds, job))[0]


def judge_runs(
    folders: Sequence[RunFolder], config: Config, has_all_seeds: bool, run_seeds: RunSeeds
) -> list[Result]:
    """Applies the config's gates to finished seeds of one recipe, which share one verdict."""
    for folder in folders:
        ResultWriter(folder).record_limit_if_quantized(config.quantize.max_drop)
    is_due = config.benchmark.file and has_all_seeds
    verdict = record_verdict(folders, config, run_seeds) if is_due else None
    return [{**run.read_result(), "folder": str(run.path), "gate": verdict} for run in folders]


def _finish_run(job: Job, rank_info: RankInfo | None, owns_folder: bool) -> ResolvedConfig:
    folder = RunFolder(job.folder)
    if owns_folder:
        job_folder.require_run_folder(folder, job.config)
    config = _resolve_config(job, folder, rank_info)
    if folder.is_completed():
        if owns_folder and not job.is_judged_elsewhere:  # a sweep asks before it starts any job
            require_current({folder: config}, in_sweep=False)
        log.info("%s is complete, and is not trained again.", folder.path)
    elif owns_folder:
        check_before_start(config)
        if config.parallel.ranks_per_replica > 1 and not is_inline(config):
            check_components([config])
        job_folder.prepare(folder, config)
        with log_to_file(folder.log_file), notifying_callbacks_of_failure(config, folder):
            _run_and_record(config, folder, rank_info, job)
    else:
        _run_ranks(config, folder, rank_info, job)
    return config


def _run_seeds(first: Job, configs: Mapping[int, Config], parent: Path) -> None:
    for seed, config in configs.items():
        job = replace(first, config=config, folder=parent / str(seed), is_judged_elsewhere=True)
        with locked(job.folder):
            _finish_run(job, rank_info=None, owns_folder=True)


def with_baseline_shards(config: Config, stored: Config | None, may_drop_ranks: bool) -> Config:
    """A gate of accuracy takes the baseline's shards and threads, so that only the code differs."""
    if config.benchmark.file is None or config.benchmark.mode == "performance":
        return config
    baseline, requested = Baseline.read(config.benchmark.file), flatten(config.plain())
    values = {
        key: flatten(stored.plain())[key] if stored else value
        for key in ("train.shards", "train.threads")
        if requested[key] == "auto" and isinstance(value := baseline.setting(key), int)
    }
    shards = values.get("train.shards", config.ranks)
    replica_size = config.parallel.ranks_per_replica
    if shards % (replicas := max(config.ranks // replica_size, 1)) and may_drop_ranks:
        values["ranks"] = replica_size * max(n for n in range(1, replicas) if shards % n == 0)
        log.warning(
            f"{config.ranks} ranks cannot share the baseline's train.shards={shards}, so the gate "
            f"runs on {values['ranks']}. To gate on all, write the baseline with "
            f"train.shards={replicas}."
        )
    return with_values(config, values)


def _resolve_config(job: Job, folder: RunFolder, rank_info: RankInfo | None) -> ResolvedConfig:
    config, stored = job.config, job_folder.config_to_resume(folder)
    if rank_info is not None:
        if config.launch.restarts:
            raise InputError(
                "launch.restarts cannot restart other machines. "
                "Use torchrun's --max-restarts or Slurm's --requeue.",
                "launch.restarts",
            )
        config = with_values(config, {"ranks": rank_info.world_size})
    config = with_stored_defaults(config, stored) if stored else config
    config = with_baseline_shards(config, stored, may_drop_ranks=rank_info is None)
    local_ranks = rank_info.ranks_sharing_cores if rank_info else config.ranks
    local_ranks = max(local_ranks, job.ranks_sharing_cores)
    config = resolve(config, local_ranks, stored)
    if stored is not None:
        job_folder.require_resumable_config(config, folder)
    if (threads := config.train.threads) > max(1, usable_cores() // local_ranks):
        log.warning("train.threads=%d on each rank is more than the cores, and is slow.", threads)
    return config


def _run_ranks(
    config: ResolvedConfig, folder: RunFolder, rank_info: RankInfo | None, job: Job
) -> None:
    if is_inline(config):
        run_inline(config, folder, rank_info, job.command, job.in_place_of_rank)
    else:
        supervise(config, folder, rank_info, job.command)


def _run_and_record(
    config: ResolvedConfig, folder: RunFolder, rank_info: RankInfo | None, job: Job
) -> None:
    try:
        _run_ranks(config, folder, rank_info, job)
    except ExpframeError as error:
        log.debug("The run ended: %s", error)
        if folder.is_completed():  # the error came while the ranks were shutting down
            return
        with suppress(OSError):  # the disk may be full
            ResultWriter(folder).record_error(error)
        raise
