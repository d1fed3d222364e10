"""How long a sweep of 200 jobs is composed and checked. The last have a mistake, so none runs."""

import tempfile
from functools import partial
from pathlib import Path

from same_bits import RELEASE, install
from timing import in_turns, run

GRID = ["-m", "model.width=4,8,12,16,20,24,28,32,36,0", "seed=range(20)"]


def start(variables: dict[str, str], _: int) -> dict[str, float]:
    return run("-m", "expframe", *GRID, statuses=(2,), variables=variables)


with tempfile.TemporaryDirectory() as folder:
    install(RELEASE, Path(folder))
    contenders = {
        "the release": partial(start, {"PYTHONPATH": folder}),
        "today": partial(start, {}),
    }
    in_turns("200 jobs", contenders, "seconds")
