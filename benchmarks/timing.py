"""Running commands in turns, and telling their figures as medians and ratios."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

import psutil

HERE = Path(__file__).resolve().parent
Figures = dict[str, float]


def run(
    *words: object, statuses: tuple[int, ...] = (0,), variables: Mapping[str, str] = {}
) -> Figures:
    """Runs Python in an empty folder. Memory is the peak over all its processes, each shared page
    counted once. A last line of JSON, a run in `run/` and a `figures.json` add their figures."""
    with tempfile.TemporaryDirectory() as folder, Path(folder, "output").open("w+") as output:
        command, environment = (
            [sys.executable, *map(str, words)],
            {"PYTHONPATH": str(HERE), **variables},
        )
        began, peaks, ended = time.time(), [0], threading.Event()
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=output, stderr=output
        )
        threading.Thread(target=_watch_memory, args=(process.pid, peaks, ended)).start()
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        figures = {"seconds": time.time() - began, "memory": max(peaks) / 1e6}
        figures["largest"] = usage.ru_maxrss * 1024 / 1e6  # of one process, and exact
        ended.set()
        lines = Path(output.name).read_text().splitlines() or [""]
        assert process.returncode in statuses, "\n".join(lines[-30:])
        figures |= json.loads(lines[-1]) if lines[-1].startswith("{") else {}
        if (file := Path(folder, "run/result.json")).exists():
            result = json.loads(file.read_text())
            figures |= {"speed": result["samples_per_second"], **result["metrics"]}
            figures |= {"stage": sum(result["seconds"].values())}
        if (file := Path(folder, "figures.json")).exists():
            figures |= json.loads(file.read_text())
        if (file := Path(folder, "first_step")).exists():
            figures["first_step"] = file.stat().st_mtime
        if "first_step" in figures:
            figures["first_step"] -= began
        return figures


def peak_megabytes() -> float:
    """Of this process. `ru_maxrss` would begin at the peak of the process that started it."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM")) * 1024 / 1e6


def _watch_memory(pid: int, peaks: list[int], ended: threading.Event) -> None:
    while not ended.wait(2):  # a look takes time from the run
        with suppress(psutil.Error):
            family = [leader := psutil.Process(pid), *leader.children(recursive=True)]
            peaks.append(sum(own.memory_full_info().pss for own in family))


def expframe(*words: object) -> Figures:
    return run("-m", "expframe", *words, "hydra.run.dir=run")


def in_turns(
    title: str, contenders: Mapping[str, Callable[[int], Figures]], *names: str, repeats: int = 3
) -> None:
    """Each ratio is the first contender's median over this one's."""
    runs: dict[str, list[Figures]] = {name: [] for name in contenders}
    for seed in range(repeats):
        for name, contender in contenders.items():
            runs[name].append(contender(seed))
    print(f"\n{title}")
    for name in names:
        values = {who: sorted(figures[name] for figures in own) for who, own in runs.items()}
        first = statistics.median(next(iter(values.values())))
        for who, own in values.items():
            median, spread = statistics.median(own), f"({own[0]:.5g} to {own[-1]:.5g})"
            print(
                f"  {name:<11}{who:<22}{median:<11.5g}{spread:<24}{first / median:.2f}", flush=True
            )
