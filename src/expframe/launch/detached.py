"""A job in a fresh interpreter, for callers whose own process may not be safe to fork."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from expframe.errors import ExpframeError, RunFailed
from expframe.launch.failures import as_failure
from expframe.launch.job import Job, run_job
from expframe.processes import die_with_parent
from expframe.runs.console import log_to_terminal
from expframe.runs.result import Result


def run_detached(job: Job) -> Result | None:
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    with tempfile.TemporaryDirectory() as private:
        request, answer = Path(private, "request"), Path(private, "answer")
        request.write_bytes(pickle.dumps((os.getpid(), job)))
        command = [sys.executable, "-m", __name__, str(request), str(answer)]
        with subprocess.Popen(command, env=environment) as process:
            try:
                process.wait()
            except KeyboardInterrupt:  # a notebook interrupts only its own process
                process.send_signal(signal.SIGTERM)
                process.wait()
                raise
        if not answer.exists():
            raise RunFailed(f"The run's process ended with status {process.returncode}.")
        outcome: Result | ExpframeError | None = pickle.loads(answer.read_bytes())
    if isinstance(outcome, ExpframeError):
        raise outcome
    return outcome


def _serve(request: Path, answer: Path) -> None:
    parent, job = pickle.loads(request.read_bytes())
    die_with_parent(parent)
    log_to_terminal()
    outcome: Result | ExpframeError | None
    try:
        outcome = run_job(job)
    except Exception as error:
        outcome = as_failure(error, "The run")
    answer.write_bytes(pickle.dumps(outcome))


if __name__ == "__main__":
    _serve(*map(Path, sys.argv[1:]))
