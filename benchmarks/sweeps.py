"""Sixteen tiny jobs as a sweep and as commands, and a report on a thousand runs."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TINY = ["model.width=4", "dataset.train_samples=128", "dataset.eval_samples=32", "train.threads=1"]


def seconds(*words: str) -> float:
    started = time.perf_counter()
    command = [sys.executable, "-m", "expframe", *words]
    subprocess.run(command, cwd=work, check=True, capture_output=True)
    return time.perf_counter() - started


def hashes(name: str) -> list[str]:
    files = (Path(work, name, str(seed), "result.json") for seed in range(16))
    return [json.loads(file.read_text())["weights_sha256"] for file in files]


with tempfile.TemporaryDirectory() as work:
    apart = sum(seconds(*TINY, f"seed={n}", f"hydra.run.dir=apart/{n}") for n in range(16))
    swept = seconds("-m", *TINY, "seed=range(16)", "hydra.sweep.dir=swept")
    assert hashes("apart") == hashes("swept")
    print(
        f"16 commands: {apart:.1f} s. One sweep: {swept:.1f} s, {apart / swept:.1f} times sooner."
    )

    for number in range(1000):  # 200 settings with 5 seeds each
        source, copy = Path(work, f"swept/{number % 5}"), Path(work, f"many/{number}")
        shutil.copytree(source, copy, ignore=shutil.ignore_patterns("checkpoints"))
        text = (copy / "config.yaml").read_text()
        (copy / "config.yaml").write_text(text.replace("lr: 0.2\n", f"lr: {number // 5 + 1}.0\n"))
    for ending in ("csv", "html"):
        print(f"1,000 runs as {ending}: {seconds('report', 'many', '--out', f'r.{ending}'):.1f} s")
