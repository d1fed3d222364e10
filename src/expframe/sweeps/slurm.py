"""A sweep's jobs as Slurm job arrays, submitted through submitit.

A job's outcome is read from its folder, and its state from squeue, so no accounting is needed and
the submitting process may die: the next one finds the jobs in the queue and waits for them.
"""

import getpass
import math
import os
import shutil
import signal
import subprocess
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from expframe.config.schema import Config
from expframe.config.secrets import secret_values, with_secret_values, without_secrets
from expframe.config.sweeps import Slurm
from expframe.errors import ExpframeError, InputError, Interrupted, RunFailed, require_extra
from expframe.launch.failures import as_failure
from expframe.launch.job import Job, run_job
from expframe.launch.job_config import as_in_baseline
from expframe.launch.stop import StopRequest
from expframe.migration import read_stored, write_stored
from expframe.runs.console import log, log_to_terminal
from expframe.runs.folder import RunFolder
from expframe.runs.stored_config import read_config
from expframe.sweeps.live_table import LiveTable
from expframe.sweeps.manifest import SweepJob

_LONGEST_PAUSE_SECONDS = 30
_ARRAY_SIZE = 1000  # Slurm's default MaxArraySize
_GRACE_SECONDS = 5  # a shared disk may show a job's last write late


def check_for_slurm(config: Config, slurm: Slurm) -> None:
    require_extra("slurm", "hydra/launcher=slurm")
    if shutil.which("sbatch") is None:
        raise InputError("hydra/launcher=slurm finds no sbatch. Run it on a cluster's login node.")
    if config.ranks % slurm.nodes:
        raise InputError(
            f"ranks={config.ranks} counts a job's tasks on all nodes. "
            f"Make it a multiple of hydra.launcher.nodes={slurm.nodes}."
        )
    if config.launch.restarts and config.ranks > 1:
        raise InputError("Slurm cannot restart a job's ranks in place. Drop launch.restarts.")
    if slurm.signal_delay_s + 60 >= 60 * slurm.timeout_min:  # Slurm may signal a minute early
        raise InputError(
            f"A job would be stopped as it starts, {slurm.signal_delay_s} s before its limit. "
            "Raise hydra.launcher.timeout_min, or lower hydra.launcher.signal_delay_s."
        )


class SlurmPool:
    POLL_SECONDS = 0.25

    def __init__(
        self, jobs: Mapping[int, SweepJob], folder: Path, board: LiveTable, slurm: Slurm
    ) -> None:
        self._folder, self._board, self._slurm = folder, board, slurm
        self._file = folder / "slurm" / "queue.json"
        self._began = self._asked = time.monotonic()
        self._gone_since: dict[int, float] = {}
        self._ids: dict[str, str] = {}
        """Slurm's name for each job, by job number."""
        if self._file.exists():
            self._ids = read_stored("queue", self._file, "Delete it.")["ids"]
        if (queue := _queue()) is None:
            raise RunFailed("squeue fails, so Slurm does not answer. Try again when it does.")
        self._open = {n for n in jobs if self._ids.get(str(n)) in queue}
        self._adopted = {number: jobs[number] for number in self._open}
        new: dict[int, Job] = {}
        for number, point in jobs.items():
            if number in self._open:
                board.queued(number, f"still with Slurm, as {self._ids[str(number)]}")
            elif self._run_folder(number).is_completed():
                board.ended(number, None)
            else:
                new[number] = self._job(number, point)
        for ranks in sorted({job.config.ranks for job in new.values()}):
            alike = [number for number, job in new.items() if job.config.ranks == ranks]
            for start in range(0, len(alike), _ARRAY_SIZE):
                self._submit({n: new[n] for n in alike[start : start + _ARRAY_SIZE]}, ranks)

    def advance(self, stop: StopRequest) -> bool:
        """False once nothing is left to wait for."""
        if stop.signal_number and self._open:  # they save as they go
            _slurm("scancel", *(self._ids[str(number)] for number in self._open))
            return False
        now = time.monotonic()
        if now - self._asked < min(1 + (now - self._began) / 60, _LONGEST_PAUSE_SECONDS):
            return bool(self._open)
        self._asked, queue = now, _queue()
        for number in sorted(self._open) if queue is not None else ():
            state = (queue or {}).get(self._ids[str(number)])
            if state == "RUNNING":
                self._board.started(number)
            elif state is None:
                error = self._error_of(number)
                has_failed = self._run_folder(number).read_result().get("status") == "failed"
                if error and not has_failed and (point := self._adopted.pop(number, None)):
                    job = self._job(number, point)  # it was still leaving after a cancellation
                    self._submit({number: job}, job.config.ranks)
                    continue
                if not error or now - self._gone_since.setdefault(number, now) > _GRACE_SECONDS:
                    self._open.remove(number)
                    self._board.ended(number, error)
        return bool(self._open)

    def _job(self, number: int, point: SweepJob) -> Job:
        folder = self._run_folder(number)
        stored = read_config(folder) if folder.has_progress() else None
        config = as_in_baseline(point.config, stored, may_drop_ranks=self._slurm.nodes == 1)
        return Job(config, folder.path)

    def _submit(self, jobs: Mapping[int, Job], ranks: int) -> None:
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        slurm, executor = self._slurm, submitit.SlurmExecutor(self._file.parent)
        given = {"partition", "account", "qos", "constraint", "nodes", "gpus_per_node"}
        given |= {"cpus_per_task", "array_parallelism", "setup"}
        # submitit's own signal would end a job without a checkpoint.
        own = {"signal": f"USR1@{slurm.signal_delay_s}", "requeue": True}
        executor.update_parameters(
            **slurm.model_dump(include=given, exclude_none=True),
            **({"mem": f"{math.ceil(1024 * slurm.mem_gb)}M"} if slurm.mem_gb else {}),
            job_name="expframe",
            time=slurm.timeout_min,
            ntasks_per_node=ranks // slurm.nodes,
            stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={slurm.cpus_per_task}"],  # some versions don't pass it on
            additional_parameters=own | slurm.additional_parameters,
        )
        # The variables of a job that submits must not reach the jobs, and the cluster's must.
        cluster = {key: os.environ[key] for key in os.environ if key.startswith("SLURM_CONF")}
        # submitit pickles its arguments into the sweep's folder, so secrets travel in variables.
        secrets = [secret_values(job.config) for job in jobs.values()]
        distinct = {value for values in secrets for value in values.values()}
        names = {value: f"EXPFRAME_SECRET_{n}" for n, value in enumerate(distinct)}
        variables = [{key: names[value] for key, value in values.items()} for values in secrets]
        bare = [replace(job, config=without_secrets(job.config)) for job in jobs.values()]
        try:
            with submitit.helpers.clean_env():
                os.environ.update(cluster | {name: value for value, name in names.items()})
                limits = [slurm.max_num_timeout] * len(jobs)
                submitted = executor.map_array(_run_task, bare, variables, limits)
        except (FailedJobError, FailedSubmissionError) as error:
            message = f"Slurm refuses the jobs: {error}\nCheck the keys under hydra.launcher."
            raise InputError(message) from None
        self._ids |= {str(n): job.job_id for n, job in zip(jobs, submitted, strict=True)}
        write_stored("queue", self._file, {"ids": self._ids})
        for number in jobs:
            self._open.add(number)
            self._board.queued(number, f"submitted to Slurm as {self._ids[str(number)]}")

    def _error_of(self, number: int) -> ExpframeError | None:
        result = self._run_folder(number).read_result()
        if result.get("status") == "completed":
            return None
        told = result.get("error") or "It left the queue unfinished."
        return RunFailed(f"{told}\nSlurm's output: {self._file.parent}/{self._ids[str(number)]}_*")

    def _run_folder(self, number: int) -> RunFolder:
        return RunFolder(self._folder / str(number))


def _run_task(job: Job, variables: Mapping[str, str], most_requeues: int) -> None:
    """One rank, on a compute node. After a pre-emption Slurm itself queues the job again."""
    log_to_terminal()
    values = {key: os.environ[name] for key, name in variables.items() if name in os.environ}
    job = replace(job, config=with_secret_values(job.config, values))
    try:
        run_job(replace(job, is_judged=False))
    except Exception as error:
        failure = as_failure(error, "The job")
        log.error("%s", failure)
        is_out_of_time = isinstance(error, Interrupted) and error.signal_number == signal.SIGUSR1
        may_go_on = int(os.environ.get("SLURM_RESTART_COUNT", 0)) < most_requeues
        if is_out_of_time and may_go_on and os.environ["SLURM_PROCID"] == "0":
            _slurm("scontrol", "requeue", _own_id())
        sys.exit(failure.exit_status)


def _own_id() -> str:
    """An array's last job shares its plain number with the whole array."""
    if array := os.environ.get("SLURM_ARRAY_JOB_ID"):
        return f"{array}_{os.environ['SLURM_ARRAY_TASK_ID']}"
    return os.environ["SLURM_JOB_ID"]


def _queue() -> dict[str, str] | None:
    """The state of each of the user's jobs. None while the controller does not answer."""
    listing = _slurm("squeue", "--noheader", "--array", "--format=%i %T", "-u", getpass.getuser())
    return None if listing is None else dict(line.split() for line in listing)


def _slurm(*command: str) -> Sequence[str] | None:
    done = subprocess.run(command, capture_output=True, text=True)
    return done.stdout.splitlines() if done.returncode == 0 else None
