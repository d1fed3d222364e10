"""Which planted bugs the gate catches, on four epochs of cifar10_quick.

usage: gate_power.py CIFAR_ROOT WORK_FOLDER    (it resumes)
"""

import os
import statistics
import subprocess
import sys
from pathlib import Path

from planted_bugs import CIFAR_BUGS

from expframe.config.identity import with_values
from expframe.gate.baseline import Baseline
from expframe.gate.gate import judge
from expframe.runs.search import find_runs
from expframe.runs.stored_config import read_config

root, work = sys.argv[1], Path(sys.argv[2]).resolve()
RECIPE = ["experiment=cifar10_quick", f"dataset.root={root}", "train.epochs=4", "train.shards=2"]
RECIPE += ["train.threads=1", "eval.at_start=false", "log.pictures=0"]


def runs(name: str, *overrides: str):
    words = ["-m", *RECIPE, *overrides, f"hydra.sweep.dir={work / name}"]
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parent)}
    command = [sys.executable, "-m", "expframe", *words]
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return find_runs([work / name])


def verdict(candidates, baseline: Baseline) -> str:
    config = with_values(read_config(candidates[0]), {"benchmark": {"mode": "full_accuracy"}})
    failures = judge([run.read_result() for run in candidates], baseline, config)["failures"]
    return ", ".join(failure.split()[0] for failure in failures) or "missed"


seeds = runs("baseline", "seed=range(10)")
ten, five, one = Baseline.from_runs(seeds), Baseline.of(seeds[:5]), Baseline.of(seeds[:1])
accuracies = [run.final["accuracy"] for run in ten.runs]
mean, spread = statistics.mean(accuracies), statistics.stdev(accuracies)
print(f"The baseline's accuracy is {mean:.3f} ± {spread:.4f}.\n")
print("| Bug | Drop | In spreads | 10 and 3 seeds | 5 and 1 | 10% margin |\n" + "|---" * 6 + "|")
for number, (name, overrides) in enumerate(CIFAR_BUGS.items()):
    own = runs(f"bug{number}", *overrides, "seed=100,101,102")
    drop = mean - statistics.mean(run.read_result()["metrics"]["accuracy"] for run in own)
    verdicts = [verdict(own, ten), verdict(own[:1], five), verdict(own[:1], one)]
    print(f"| {name} | {drop:.3f} | {drop / spread:.1f} | {' | '.join(verdicts)} |")
