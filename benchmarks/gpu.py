"""What `make gpu-test` runs: the tests marked `gpu`, and then speeds. It needs no outside data.

Without a GPU the tests run on the stand-in device, and each timed command runs once, briefly and
on the CPU, only to show that it still works.

usage: gpu.py REPORT.md [tests|speeds]
"""

import os
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import torch
from timing import HERE, expframe, run

from expframe.utils.system import usable_cores

HAS_GPU, CORES = torch.cuda.is_available(), usable_cores()
SAMPLES, WIDTH, BATCH, EPOCHS = (51_200, 64, 512, 2) if HAS_GPU else (40, 4, 8, 1)
WORKERS = min(8, CORES - 1) if HAS_GPU else 0
OPTIONS = {
    "`train.exact=true`": "train.exact=true",
    "`train.compile=true`": "train.compile=true",
    "CUDA graphs": "train.compile=reduce-overhead",
}
DEMOS = ["detection", "depth", "sparse", "dense"] if HAS_GPU else ["depth"]


def run_tests(folder: Path) -> tuple[list[str], bool]:
    room = torch.cuda.mem_get_info()[0] // 2**31 if HAS_GPU else CORES  # two GiB for each test
    options = ["tests/devices", "-m", "gpu", f"-n{min(room, CORES)}", "--dist=worksteal"]
    command = [sys.executable, "-m", "pytest", *options, f"--junit-xml={folder}/tests.xml"]
    has_passed = subprocess.run(command, cwd=HERE.parent).returncode == 0
    outcomes: dict[str, Counter[str]] = defaultdict(Counter)
    for case in ElementTree.parse(folder / "tests.xml").iter("testcase"):
        claim = case.attrib["name"].partition("[")[0].removeprefix("test_").replace("_", " ")
        outcomes[claim][next((child.tag for child in case), "passed")] += 1
    rows = [
        f"| {claim} | {', '.join(f'{n} {outcome}' for outcome, n in counts.items())} |"
        for claim, counts in sorted(outcomes.items())
    ]
    return ["| Test | Cases |", "|---|---|", *rows], has_passed


def write_noise_as_cifar(folder: Path) -> None:
    rng = np.random.default_rng(0)
    names = [f"data_batch_{n}.bin" for n in range(1, 6)]
    for name, count in {**dict.fromkeys(names, SAMPLES // 5), "test_batch.bin": BATCH}.items():
        records = rng.integers(0, 256, (count, 3073), np.uint8)
        records[:, 0] %= 10
        records.tofile(folder / name)
    (folder / "batches.meta.txt").write_text("\n".join("abcdefghij"))


def timed(*words: str) -> dict[str, float]:
    warmup, steps = (20, 150) if HAS_GPU else (0, 2)
    benchmark = ["benchmark=performance", f"benchmark.warmup={warmup}", f"benchmark.steps={steps}"]
    return expframe(*words, *benchmark, f"train.workers={WORKERS}", "train.threads=1")


def resnet_speeds(folder: Path, width: int, options: dict[str, str]) -> Iterator[str]:
    recipe = ["dataset=cifar10", f"dataset.root={folder}", "model=resnet9", f"model.width={width}"]
    recipe += [f"train.batch_size={BATCH}", "train.precision=bf16"]
    peer = partial(run, HERE / "peers/classify.py")
    sizes = ("resnet9", folder, EPOCHS, 0, width, BATCH, WORKERS)
    contenders = {
        "expframe": partial(timed, *recipe),
        "Lightning": partial(peer, "lightning", *sizes),
        "a hand-tuned loop": partial(peer, "tuned", *sizes),
        **{name: partial(timed, *recipe, option) for name, option in options.items()},
    }
    yield f"\nResNet-9 of width {width} in bf16, on batches of {BATCH} with {WORKERS} workers:\n"
    yield "| Trained by | Samples a second | Relative to expframe |\n|---|---|---|"
    speeds = {}
    for name, contender in contenders.items():
        speeds[name] = contender()["speed"]
        yield f"| {name} | {speeds[name]:,.0f} | {speeds[name] / speeds['expframe']:.2f} |"


def measure_speeds(folder: Path) -> Iterator[str]:
    write_noise_as_cifar(folder)
    yield from resnet_speeds(folder, WIDTH, OPTIONS)
    if HAS_GPU:  # the narrow one keeps the host busier than the GPU
        yield from resnet_speeds(folder, 4 * WIDTH, {})
    yield "\n| Demo | Samples a second | With `train.exact=true`, relative |\n|---|---|---|"
    for demo in DEMOS:
        plain, exact = (
            timed(f"experiment=demo_{demo}", f"train.exact={flag}")["speed"]
            for flag in ("false", "true")
        )
        yield f"| {demo} | {plain:,.0f} | {exact / plain:.2f} |"


def main(report: Path, parts: list[str]) -> None:
    device = torch.cuda.get_device_name() if HAS_GPU else "No GPU, so the speeds mean nothing"
    lines, has_passed = [f"{device}; torch {torch.__version__}; {CORES} cores.\n"], True
    try:
        with tempfile.TemporaryDirectory() as folder:
            if "tests" in parts:
                rows, has_passed = run_tests(Path(folder))
                lines += rows
            if "speeds" in parts:
                if not HAS_GPU:  # compiling for the CPU takes minutes
                    os.environ["TORCHDYNAMO_DISABLE"] = "1"
                lines += measure_speeds(Path(folder))
    finally:
        report.parent.mkdir(parents=True, exist_ok=True)
        report.write_text(text := "\n".join(lines) + "\n")
        print(f"\n{text}\nThe report is in {report}.")
    sys.exit(0 if has_passed else 1)


main(Path(sys.argv[1]), sys.argv[2:] or ["tests", "speeds"])
