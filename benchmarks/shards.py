"""What a window of shards costs in accuracy, and what a million samples cost at a resume.

usage: shards.py accuracy CIFAR_ROOT | shards.py scale
"""

import json
import re
import statistics
import subprocess
import sys
import tarfile
import tempfile
from functools import partial
from io import BytesIO
from pathlib import Path

import numpy as np
from timing import HERE, in_turns, run

sys.path.append(str(HERE.parent / "tests"))
from shard_files import write_cifar, write_shards

SEEDS = 6


def accuracies(root: Path, *words: str) -> list[float]:
    recipe = ["experiment=cifar10_quick", "dataset=webdataset", f"dataset.root={root}", *words]
    recipe += ["train.epochs=4", "train.threads=1", "eval.every_epochs=4", f"seed=range({SEEDS})"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "expframe", "-m", *recipe, f"hydra.sweep.dir={folder}"]
        done = subprocess.run(command, capture_output=True, text=True)
        if needed := re.search(r"it needs (sampler.window=\d+)", done.stderr):
            print(f"  {root.name} shards are refused, and told to take {needed[1]}")
            return accuracies(root, "sampler=shard_window", needed[1])
        assert done.returncode == 0, done.stderr
        results = [json.loads(file.read_text()) for file in Path(folder).glob("*/result.json")]
    return [result["metrics"]["accuracy"] for result in results]


def compare_accuracy(cifar: Path, work: Path) -> None:
    shuffled, by_class = (
        write_cifar(cifar, work / "shuffled"),
        write_cifar(cifar, work / "sorted", True),
    )
    window = ["sampler=shard_window", "sampler.window=3"]
    for name, root, words in [
        ("a full shuffle", shuffled, []),
        ("a window of 3", shuffled, window),
        ("sorted shards", by_class, window),
    ]:
        found = accuracies(root, *words)
        print(f"{name}: {statistics.mean(found):.3f} ± {statistics.stdev(found):.3f}", flush=True)


def write_many(root: Path, count: int) -> None:
    """Shards of 10,000 distinct images of 4 x 4 pixels."""
    rng = np.random.default_rng(0)
    (root / "train").mkdir(parents=True)
    for shard in range(count // 10_000):
        with tarfile.open(root / f"train/{shard:03}.tar", "w") as archive:
            for number, label in enumerate(rng.integers(0, 10, 10_000)):
                for kind, content in (
                    ("ppm", b"P6 4 4 255\n" + rng.bytes(48)),
                    ("cls", b"%d" % label),
                ):
                    (entry := tarfile.TarInfo(f"{number}.{kind}")).size = len(content)
                    archive.addfile(entry, BytesIO(content))
    write_shards(root / "val", [{"ppm": b"P6 4 4 255\n" + rng.bytes(48), "cls": 0}], 1)


def stopped_run(root: Path) -> Path:
    recipe = ["model=mlp", "dataset=webdataset", f"dataset.root={root}", "sampler=shard_window"]
    recipe += ["transforms.size=4", "train.threads=1", f"hydra.run.dir={root / 'run'}"]
    recipe += ["+callbacks.mark._target_=first_step.MarkAndStop"]
    first = run("-m", "expframe", *recipe, statuses=(143,))
    print(f"{root.name} samples: the first start, with the index, takes {first['seconds']:.0f} s")
    return root / "run"


def resume(folder: Path, _: int) -> dict[str, float]:
    return run("-m", "expframe", "resume", folder, statuses=(143,))


def compare_scale(work: Path) -> None:
    contenders = {}
    for count in (1_000_000, 100_000):
        write_many(root := work / str(count), count)
        contenders[f"{count} samples"] = partial(resume, stopped_run(root))
    in_turns("resume", contenders, "first_step", "rank")


with tempfile.TemporaryDirectory() as folder:
    if sys.argv[1] == "accuracy":
        compare_accuracy(Path(sys.argv[2]).resolve(), Path(folder))
    else:
        compare_scale(Path(folder))
