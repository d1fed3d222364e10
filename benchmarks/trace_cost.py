"""What the trace costs on cifar10_quick, and how soon benchmark=trace finds each planted bug.

usage: trace_cost.py CIFAR_ROOT
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import wraps
from pathlib import Path

from planted_bugs import CIFAR_BUGS, PLACES

import expframe

HERE = Path(__file__).resolve().parent


class TimeTrace(expframe.Callback):
    """Adds up the time inside the trace's code. Two runs would differ by more than all of it."""

    def __init__(self) -> None:
        from expframe.engine import evaluator, tracer
        from expframe.runs.trace import TraceWriter

        self.seconds, self.depth, self.start = 0.0, 0, time.perf_counter()
        names = ["summarize", "summarize_update", "sampled_values", "combined", "_evaluation_of"]
        names += ["named_hookable_modules", "_weights_of", "_content_of"]
        timed = [(tracer, name) for name in names] + [(evaluator, "summarize_prediction")]
        for owner, name in [
            *timed,
            *((TraceWriter, n) for n in ("put", "put_predictions", "flush")),
        ]:
            setattr(owner, name, self.timing(getattr(owner, name)))

    def timing(self, function):
        @wraps(function)
        def timed(*arguments):
            start, self.depth = time.perf_counter(), self.depth + 1
            value = function(*arguments)
            self.depth -= 1
            self.seconds += 0 if self.depth else time.perf_counter() - start
            return value

        return timed

    def on_end(self, context, result) -> None:
        whole = time.perf_counter() - self.start
        print(f"The trace takes {self.seconds:.2f} of {whole:.0f} s: {self.seconds / whole:.2%}")


def command(*words: str) -> subprocess.CompletedProcess[str]:
    environment = {**os.environ, "PYTHONPATH": str(HERE)}
    done = subprocess.run(["expframe", *words], env=environment, capture_output=True, text=True)
    if done.returncode not in (0, 3):
        sys.exit(done.stderr)
    return done


def main(root: str) -> None:
    recipe = ["experiment=cifar10_quick", f"dataset.root={root}", "train.shards=2"]
    recipe += ["train.threads=1"]
    timer = "+callbacks.timer._target_=trace_cost.TimeTrace"
    print(command(*recipe, timer, "hydra.run.dir=run").stdout.splitlines()[0])
    command("baseline", "baseline.json", "run")
    baseline = json.loads(Path("baseline.json").read_text())
    trace, seed = (
        len(json.dumps(x, indent=6))
        for x in (baseline["trace"], baseline["runs"][0]["predictions"])
    )
    print(f"In a baseline it has {trace} bytes, and each seed's predictions {seed}.\n")

    print(
        "| Bug | Exit status | Seconds | At its place | The traces part at |\n" + "|---" * 5 + "|"
    )
    cases = {"none": [], "none, on two ranks": ["ranks=2"]} | CIFAR_BUGS
    for name, overrides in cases.items():
        start = time.perf_counter()
        done = command(*recipe, "benchmark=trace", "benchmark.file=baseline.json", *overrides)
        seconds = time.perf_counter() - start
        place = done.stderr.partition("the traces part at ")[2].rpartition(". See")[0]
        is_right = PLACES[name] in place if name in PLACES else ""
        print(f"| {name} | {done.returncode} | {seconds:.1f} | {is_right} | {place} |", flush=True)


if __name__ == "__main__":
    cifar = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(cifar)
