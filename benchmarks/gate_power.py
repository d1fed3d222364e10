"""What the default gate and the trace catch, on four epochs of cifar10_quick.

usage: gate_power.py CIFAR_ROOT WORK_FOLDER    (it resumes)
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from planted_bugs import CIFAR_BUGS, four_epochs

import expframe
from expframe.gate.baseline import Baseline
from expframe.gate.gate import judge
from expframe.runs.folder import RunFolder
from expframe.runs.result import Result

RECIPE, work = four_epochs(sys.argv[1]), Path(sys.argv[2]).resolve()
FILE = work / "baseline.json"
GATE = ["benchmark=full_accuracy", f"benchmark.file={FILE}"]
TRIALS = range(100, 140)


def command(*words: str) -> None:
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parent)}
    done = subprocess.run(["expframe", *words], env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)


def unchanged(seeds: range) -> list[Result]:
    """A trial's further seeds are the first ones of the next trials, so each is trained once."""
    folder = work / "unchanged"
    runs = [RunFolder(folder / str(seed - TRIALS.start)) for seed in seeds]
    if not all(run.is_completed() for run in runs):
        every_seed = f"seed=range({TRIALS.start},{seeds.stop})"
        command("-m", *RECIPE, every_seed, f"hydra.sweep.dir={folder}")
    return [run.read_result() for run in runs]


if not FILE.exists():
    command("baseline", str(FILE), *RECIPE, f"hydra.sweep.dir={work / 'baseline'}")
baseline, config = Baseline.read(FILE), expframe.compose(*RECIPE, *GATE)
accuracies = [result["metrics"]["accuracy"] for result in unchanged(TRIALS)]
mean, spread = statistics.mean(accuracies), statistics.stdev(accuracies)
failed = runs = 0
for seed in TRIALS:
    wanted = 1
    while count := wanted:
        verdict = judge(unchanged(range(seed, seed + count)), baseline, config)
        wanted = verdict.get("candidates_wanted", 0)
    failed, runs = failed + (not verdict["passed"]), runs + len(verdict["seeds"])
print(f"Unchanged: accuracy {mean:.3f} ± {spread:.4f}. {failed} of {len(TRIALS)} trials fail.")
print(f"They take {runs / len(TRIALS):.2f} runs on average.\n", flush=True)

print("| Bug | Drop | In standard deviations | Runs | Failed on |\n" + "|---" * 5 + "|")
for number, (name, overrides) in enumerate(CIFAR_BUGS.items()):
    if not (folder := RunFolder(work / f"bug{number}" / "0")).read_result().get("gate"):
        command("-m", *RECIPE, *GATE, *overrides, f"hydra.sweep.dir={folder.path.parent}")
    found = folder.read_result()["gate"]
    assert found is not None
    accuracy = [c["measured"] or 0 for c in found["comparisons"] if c["name"] == "accuracy"][-1]
    figures = [c["name"] for c in found["comparisons"] if not (c["passed"] or c.get("in_doubt"))]
    figures += ["the same weights' predictions"] * any(
        "same weights" in f for f in found["failures"]
    )
    cells = f"{mean - accuracy:.3f} | {(mean - accuracy) / spread:.1f} | {len(found['seeds'])}"
    print(f"| {name} | {cells} | {', '.join(figures) or '**missed**'} |", flush=True)
