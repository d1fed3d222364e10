"""On a quiet machine: does benchmark=performance pass unchanged runs, and fail slowed ones?"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

TIMED = ["benchmark=performance", "log.pictures=0"]
SLOWED = "+callbacks.slow={_target_:planted_bugs.Slowdown,share:0.25}"


def expframe(*words: str) -> None:
    environment = {**os.environ, "PYTHONPATH": str(Path(__file__).resolve().parent)}
    done = subprocess.run(
        [sys.executable, "-m", "expframe", *words], cwd=work, env=environment, capture_output=True
    )
    assert done.returncode in (0, 3), done.stderr.decode()


with tempfile.TemporaryDirectory() as work:
    expframe("baseline", "speed.json", *TIMED)
    for name, more in {
        "unchanged": ["seed=range(20,30)"],
        "slowed": ["seed=0,1,2", SLOWED],
    }.items():
        expframe("-m", *TIMED, "benchmark.file=speed.json", *more, f"hydra.sweep.dir={name}")
        gates = [json.loads(f.read_text())["gate"] for f in Path(work, name).glob("*/result.json")]
        print(f"{name}: {sum(gate['passed'] for gate in gates)} of {len(gates)} passed")
        for figure in zip(*(gate["comparisons"] for gate in gates), strict=True):
            ratios = sorted(c["measured"] / c["expected"] for c in figure)
            limit = figure[0]["limit"] / figure[0]["expected"]
            print(f"  {figure[0]['name']}: {ratios[0]:.2f} to {ratios[-1]:.2f}, limit {limit:.2f}")
