"""Running the command line in real processes."""

import json
import multiprocessing
import os
import re
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import psutil
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

ROOT = Path(__file__).parents[1]
USER_CODE = Path(__file__).with_name("user_code")
EXPFRAME = str(Path(sys.executable).with_name("expframe"))

# Ten steps in two epochs, with dropout and augmentation on. The last batch is smaller.
TINY = [
    "experiment=demo_classification",
    "device=cpu",
    "model.width=4",
    "model.dropout=0.2",
    "dataset.train_samples=110",
    "dataset.eval_samples=31",
    "train.batch_size=24",
    "train.epochs=2",
    "train.threads=1",
    "log.every_steps=1",
    "log.pictures=0",
]

_BRIEF = ["device=cpu", "train.epochs=1", "train.batch_size=4", "train.threads=1"]
_BRIEF += ["eval.at_start=false", "log.pictures=1"]
_FEW = ["dataset.train_samples=16", "dataset.eval_samples=5"]
# Four steps each.
TINY_DETECTION = ["experiment=demo_detection", *_BRIEF, *_FEW]
TINY_DEPTH = ["experiment=demo_depth", *_BRIEF, *_FEW]
TINY_SPARSE = ["experiment=demo_sparse", *_BRIEF, "dataset.train_scenes=4", "dataset.eval_scenes=2"]
TINY_DENSE = ["experiment=demo_dense", *_BRIEF, *_FEW]

# Importing torch takes longer than most tests, so commands are forked from a process that has it.
_WARM = multiprocessing.get_context("forkserver")
_WARM.set_forkserver_preload(["preloaded"])


def _main(words, folder, environment, output, prelude):
    from expframe.cli.main import main

    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    for stream in (1, 2):
        os.dup2(os.open(output, os.O_WRONLY | os.O_APPEND), stream)
    sys.path.append(str(USER_CODE))
    sys.argv = ["expframe", *words]
    if prelude is not None:
        resolve_name(prelude)()
    main()


class Command:
    """`expframe WORDS`, started at once in a session of its own. With `launcher`, the words follow
    that command in a fresh interpreter. `prelude` names a function that the command's process calls
    first, such as `standin:install`."""

    def __init__(self, words, cwd, env=None, launcher=None, prelude=None):
        words = [str(word) for word in words]
        self._output = tempfile.NamedTemporaryFile("r")  # noqa: SIM115
        environment = {**os.environ, "PYTHONPATH": str(USER_CODE), **(env or {})}
        self.status = None
        if launcher is None:
            self._process = _WARM.Process(
                target=_main, args=(words, cwd, environment, self._output.name, prelude)
            )
            with patch.dict(os.environ, PYTHONPATH=str(ROOT / "tests")):  # for the server's start
                self._process.start()
        else:
            with Path(self._output.name).open("a") as sink:
                self._process = subprocess.Popen(
                    [*launcher, *words],
                    cwd=cwd,
                    env=environment,
                    stdout=sink,
                    stderr=sink,
                    start_new_session=True,
                )
        self.pid = self._process.pid

    @property
    def output(self):
        return Path(self._output.name).read_text()

    def has_ended(self):
        is_cold = isinstance(self._process, subprocess.Popen)
        self.status = self._process.poll() if is_cold else self._process.exitcode
        return self.status is not None

    def wait(self, status=0, timeout=240):
        """Asserts the exit status, unless `status` is None."""
        try:
            wait_until(self.has_ended, timeout)
        except TimeoutError:
            self.kill_all()
            raise TimeoutError(self.output) from None
        assert status in (None, self.status), f"exit {self.status}:\n{self.output}"
        return self

    def processes(self):
        """The living processes of the command's session."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                if os.getsid(process.pid) == self.pid and process.status() != "zombie":
                    found.append(process)
        return found

    def kill_all(self):
        """As a power cut would: torchrun's workers are in sessions of their own."""
        with suppress(psutil.Error):
            if not self.has_ended():
                leader = psutil.Process(self.pid)
                for process in [leader, *leader.children(recursive=True)]:
                    with suppress(psutil.Error):
                        process.send_signal(signal.SIGKILL)


def wait_until(condition, timeout=120):
    deadline = time.monotonic() + timeout
    while not condition():
        if time.monotonic() > deadline:
            raise TimeoutError
        time.sleep(0.01)


def result_of(folder):
    return json.loads((Path(folder) / "result.json").read_text())


def outcome_of(folder):
    """What must not depend on ranks, workers or kills."""
    result = result_of(folder)
    assert result["status"] == "completed"
    return {key: result[key] for key in ("weights_sha256", "history", "metrics", "steps")}


def logged(folder):
    lines = (Path(folder) / "metrics.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines]


def has_logged_step(folder, step):
    file = Path(folder) / "metrics.jsonl"
    return file.exists() and f'"step": {step},' in file.read_text()


def tensorboard_of(folder, stage="train"):
    path = str(Path(folder) / "tensorboard" / stage)
    everything = {"scalars": 0, "images": 0}
    return EventAccumulator(path, everything, purge_orphaned_data=False).Reload()


def checkpoints_of(folder):
    return sorted((Path(folder) / "checkpoints").glob("*.pt"))


def rank_pids(folder):
    found = re.findall(r"rank (\d+) is process (\d+)", (Path(folder) / "run.log").read_text())
    return {int(rank): int(pid) for rank, pid in found}


def strike(step, action, rank=0):
    """Overrides that make `rank` do `action` after `step`, once. See user_code/faults.py."""
    return [f"+callbacks.fault={{_target_:faults.Strike,step:{step},action:{action},rank:{rank}}}"]


def from_manual(name):
    """The block under `<!-- tested: NAME -->` in the docs."""
    pattern = rf"<!-- tested: {re.escape(name)} -->\n```\w*\n(.*?)```"
    pages = "\n".join(page.read_text() for page in sorted((ROOT / "docs").rglob("*.md")))
    (block,) = re.findall(pattern, pages, re.DOTALL)
    return block


def commands_from_manual(name):
    lines = from_manual(name).replace("\\\n", " ").splitlines()
    commands = [shlex.split(line, comments=True) for line in lines]
    assert all(command[0] == "expframe" for command in commands)
    return [command[1:] for command in commands]


def count_parameters(model):
    return sum(parameter.numel() for parameter in model.parameters())
