"""A call in a fresh interpreter, for callers whose own process may not be safe to fork."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from typing import TypeVar

from expframe.errors import ExpframeError, RunFailed
from expframe.launch.failures import explain_error
from expframe.runs.console import log_to_terminal
from expframe.utils.system import die_with_parent

T = TypeVar("T")


def call_detached(function: Callable[[], T]) -> T:
    """`function` and its value are pickled."""
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    # A config holds secrets, so these files have no name, and no kill can leave them behind.
    with tempfile.TemporaryFile() as request, tempfile.TemporaryFile() as response:
        pickle.dump((os.getpid(), function), request)
        request.seek(0)
        files = (request.fileno(), response.fileno())
        command = [sys.executable, "-P", "-m", __name__, *map(str, files)]
        with subprocess.Popen(command, env=environment, pass_fds=files) as process:
            try:
                process.wait()
            except KeyboardInterrupt:  # a notebook interrupts only its own process
                process.send_signal(signal.SIGTERM)
                process.wait()
                raise
        response.seek(0)
        if not (pickled := response.read()):
            raise RunFailed(f"The run's process ended with status {process.returncode}.")
        outcome: T | ExpframeError = pickle.loads(pickled)
    if isinstance(outcome, ExpframeError):
        raise outcome
    return outcome


if __name__ == "__main__":
    request, response = os.fdopen(int(sys.argv[1]), "rb"), os.fdopen(int(sys.argv[2]), "wb")
    parent, received = pickle.load(request)
    die_with_parent(parent)
    log_to_terminal()
    with response:
        try:
            pickle.dump(received(), response)
        except Exception as error:
            pickle.dump(explain_error(error, "The run"), response)
