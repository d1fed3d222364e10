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
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from pydantic import BaseModel

from expframe.config.schema import Config
from expframe.config.secrets import secret_values, with_secret_values, without_secrets
from expframe.config.sweeps import Slurm
from expframe.errors import ExpframeError, InputError, Interrupted, RunFailed, require_extra
from expframe.launch.failures import explain_error
from expframe.launch.job import Job, run_job, with_baseline_shards
from expframe.launch.job_folder import config_to_resume
from expframe.launch.process import StopSignals
from expframe.migration import read_stored, write_stored
from expframe.runs.console import log, log_to_terminal
from expframe.runs.folder import RunFolder
from expframe.sweeps.live_table import LiveTable

_MAX_POLL_SECONDS = 30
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


class _Queue(BaseModel):
    ids: dict[str, str]


class SlurmQueue:
    def __init__(self, configs: Mapping[int, Config], folder: Path, slurm: Slurm, table: LiveTable):
        self._configs, self._table, self._slurm = configs, table, slurm
        self._folders = {number: RunFolder(folder / str(number)) for number in configs}
        self._file = folder / "slurm" / "queue.json"
        self._ids: dict[str, str] = {}  # Slurm's job id, by job number
        if self._file.exists():
            self._ids = read_stored("queue", self._file, "Delete it.", _Queue)["ids"]

    def run(self, stop: StopSignals) -> Iterator[tuple[int, ExpframeError | None]]:
        """Yields each job's number and error as it ends."""
        if (states := _squeue()) is None:
            raise RunFailed("squeue fails, so Slurm does not answer. Try again when it does.")
        already_queued, pending = set(), set(self._configs)
        for number, folder in self._folders.items():
            if (job_id := self._ids.get(str(number))) in states:
                already_queued.add(number)
                self._table.mark_queued(number, f"still with Slurm, as {job_id}")
            elif folder.is_completed():
                pending.remove(number)
                yield number, None
        self._submit(sorted(pending - already_queued))

        started, left_queue_at = time.monotonic(), dict[int, float]()
        while pending:
            now = time.monotonic()
            next_poll = now + min(1 + (now - started) / 60, _MAX_POLL_SECONDS)
            while (now := time.monotonic()) < next_poll and not stop.received:
                self._table.refresh()
                time.sleep(0.25)
            if stop.received:  # each job saves a checkpoint as it is cancelled
                job_ids = [self._ids[str(number)] for number in pending]
                subprocess.run(["scancel", *job_ids], capture_output=True)
                return
            if (states := _squeue()) is None:
                continue
            for number in sorted(pending):
                if (job_id := self._ids[str(number)]) in states:
                    if states[job_id] == "RUNNING":
                        self._table.mark_running(number)
                    continue
                result = self._folders[number].read_result()
                if result.get("status") == "completed":
                    pending.remove(number)
                    yield number, None
                elif number in already_queued and result.get("status") != "failed":
                    already_queued.remove(number)  # an earlier command had cancelled it
                    self._submit([number])
                elif now - left_queue_at.setdefault(number, now) > _GRACE_SECONDS:
                    pending.remove(number)
                    cause = result.get("error") or "It left the queue unfinished."
                    output = self._file.with_name(f"{job_id}_*")
                    yield number, RunFailed(f"{cause}\nSlurm's output: {output}")

    def _submit(self, numbers: Sequence[int]) -> None:
        """The jobs of one array ask for the same resources, so they are grouped by their ranks."""
        by_ranks: dict[int, list[tuple[int, Job]]] = {}
        for number in numbers:
            folder, may_drop_ranks = self._folders[number], self._slurm.nodes == 1
            stored = config_to_resume(folder)
            config = with_baseline_shards(self._configs[number], stored, may_drop_ranks)
            job = Job(config, folder.path, is_judged_elsewhere=True)
            by_ranks.setdefault(config.ranks, []).append((number, job))
        for ranks, jobs in sorted(by_ranks.items()):
            for start in range(0, len(jobs), _ARRAY_SIZE):
                self._submit_array(dict(jobs[start : start + _ARRAY_SIZE]), ranks)

    def _submit_array(self, jobs: Mapping[int, Job], ranks: int) -> None:
        import submitit
        from submitit.core.utils import FailedJobError, FailedSubmissionError

        slurm, executor = self._slurm, submitit.SlurmExecutor(self._file.parent)
        passed_on = {"partition", "account", "qos", "constraint", "nodes", "gpus_per_node"}
        passed_on |= {"cpus_per_task", "array_parallelism", "setup"}
        # submitit's own signal would end a job without a checkpoint.
        defaults = {"signal": f"USR1@{slurm.signal_delay_s}", "requeue": True}
        executor.update_parameters(
            **slurm.model_dump(include=passed_on, exclude_none=True),
            **({"mem": f"{math.ceil(1024 * slurm.mem_gb)}M"} if slurm.mem_gb else {}),
            job_name="expframe",
            time=slurm.timeout_min,
            ntasks_per_node=ranks // slurm.nodes,
            stderr_to_stdout=True,
            srun_args=[f"--cpus-per-task={slurm.cpus_per_task}"],  # some versions don't pass it on
            additional_parameters=defaults | slurm.additional_parameters,
        )
        # clean_env keeps a submitting job's SLURM_ variables from the jobs. These must get through.
        cluster = {key: os.environ[key] for key in os.environ if key.startswith("SLURM_CONF")}
        # submitit pickles its arguments into the sweep's folder, so secrets travel in variables.
        secrets = [secret_values(job.config) for job in jobs.values()]
        distinct = {value for values in secrets for value in values.values()}
        names = {value: f"EXPFRAME_SECRET_{n}" for n, value in enumerate(distinct)}
        variables = [{key: names[value] for key, value in values.items()} for values in secrets]
        stripped = [replace(job, config=without_secrets(job.config)) for job in jobs.values()]
        try:
            with submitit.helpers.clean_env():
                os.environ.update(cluster | {name: value for value, name in names.items()})
                limits = [slurm.max_num_timeout] * len(jobs)
                submitted = executor.map_array(_run_task, stripped, variables, limits)
        except (FailedJobError, FailedSubmissionError) as error:
            message = f"Slurm refuses the jobs: {error}\nCheck the keys under hydra.launcher."
            raise InputError(message) from None
        self._ids |= {str(n): job.job_id for n, job in zip(jobs, submitted, strict=True)}
        write_stored("queue", self._file, {"ids": self._ids})
        for number in jobs:
            self._table.mark_queued(number, f"submitted to Slurm as {self._ids[str(number)]}")


def _run_task(job: Job, variables: Mapping[str, str], max_requeues: int) -> None:
    """One rank, on a compute node. After a pre-emption Slurm itself queues the job again."""
    log_to_terminal()
    values = {key: os.environ[name] for key, name in variables.items() if name in os.environ}
    try:
        run_job(replace(job, config=with_secret_values(job.config, values)))
    except Exception as error:
        explained, env = explain_error(error, "The job"), os.environ
        log.error("%s", explained)
        is_out_of_time = isinstance(error, Interrupted) and error.signal_number == signal.SIGUSR1
        may_requeue = int(env.get("SLURM_RESTART_COUNT", 0)) < max_requeues
        if is_out_of_time and may_requeue and env["SLURM_PROCID"] == "0":
            # The plain id of an array's last job would name the whole array.
            array = env.get("SLURM_ARRAY_JOB_ID")
            job_id = f"{array}_{env['SLURM_ARRAY_TASK_ID']}" if array else env["SLURM_JOB_ID"]
            subprocess.run(["scontrol", "requeue", job_id], capture_output=True)
        sys.exit(explained.exit_status)


def _squeue() -> dict[str, str] | None:
    """The state of each of the user's jobs, by id. None while the controller does not answer."""
    command = ["squeue", "--noheader", "--array", "--format=%i %T", "-u", getpass.getuser()]
    done = subprocess.run(command, capture_output=True, text=True)
    return None if done.returncode else dict(line.split() for line in done.stdout.splitlines())
