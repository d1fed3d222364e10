"""Each task's training speed beside its peer's and its limit's. Needs EXPFRAME_DATA.

usage: tasks.py [ROW...] [OVERRIDE...]

It exits with 3 if a row's share of its limit is under its floor. To see that happen:
tasks.py resnet9 '+callbacks.slow={_target_:planted_bugs.Slowdown,share:0.25}'
"""

import os
import statistics
import sys
from dataclasses import dataclass
from pathlib import Path

from rich.console import Console
from rich.table import Table
from timing import HERE, Figures, expframe, run

DATA = Path(os.environ["EXPFRAME_DATA"]).resolve()
CIFAR, BCCD = DATA / "classification/cifar10_subset", DATA / "detection/bccd"
NYU, PHOTOS = DATA / "depth/nyu_small", DATA / "matching/bsds500"
CLASSIFY, DETECT, ANY_TASK = (HERE / f"peers/{name}.py" for name in ("classify", "detect", "fit"))
REPEATS = 3

STEPS_ALONE = "eval.at_start=false eval.every_epochs=null checkpoint.every_epochs=null"
STEPS_ALONE += " log.pictures=0 log.trace=false data.holdout=0.02"
WATCHED = "+callbacks.limit._target_=limit.Limit +callbacks.mark._target_=first_step.Mark"


@dataclass
class Row:
    recipe: list[str]
    peers: dict[str, list[object]]
    floor: float  # a little under the share that docs/measurements.md gives


def recipe(words: str, root: Path) -> list[str]:
    return [*words.split(), f"dataset.root={root}", *STEPS_ALONE.split()]


def on_cifar(model: str, words: str, epochs: int, floor: float, *rivals: str) -> Row:
    peers = {name: [CLASSIFY, name, model, CIFAR, epochs, 0] for name in ("lightning", *rivals)}
    words = f"dataset=cifar10 model={model} {words} train.epochs={epochs}"
    return Row(recipe(words, CIFAR), peers, floor)


def beside_lightning(experiment: str, root: Path, floor: float) -> Row:
    words = recipe(f"experiment={experiment} train.max_steps=16", root)
    return Row(words, {"lightning": [ANY_TASK, *words]}, floor)


SSD = "model=ssd model.backbone=resnet18 model.pretrained=false model.pyramid_width=null"
SSD += " dataset=voc transforms.size=300 train.max_steps=10"
ROWS = {
    "resnet9": on_cifar("resnet9", "model.width=16", epochs=1, floor=0.82),
    "mlp": on_cifar("mlp", "schedule=one_cycle optimizer.weight_decay=0.01", 5, 0.4, "tuned"),
    "ssd": Row(recipe(SSD, BCCD), {"torchvision": [DETECT, BCCD, 10]}, floor=0.87),
    "depth": beside_lightning("nyu_quick", NYU, floor=0.7),
    "glunet": beside_lightning("glunet_quick", PHOTOS, floor=0.78),
    "sgm": beside_lightning("sgm_quick", PHOTOS, floor=0.84),
}


def measure(row: Row, overrides: list[str]) -> dict[str, Figures]:
    """Medians of runs in turns. They leave out the first, if that had to fill the cache."""
    runs: dict[str, list[Figures]] = {name: [] for name in ("expframe", *row.peers)}
    for _ in range(REPEATS):
        own = expframe(*row.recipe, *overrides, *WATCHED.split())
        runs["expframe"].append(own | {"share": own["speed"] / own["limit"]})
        for name, words in row.peers.items():
            runs[name].append(run(*words))
    return {
        name: {key: statistics.median(each[key] for each in found) for key in found[0]}
        for name, found in runs.items()
    }


def main() -> int:
    overrides = [word for word in sys.argv[1:] if word not in ROWS]
    headings = ["expframe", "limit", "share", "floor", "peer", "its speed", "ratio", "first steps"]
    table, too_slow = Table("samples a second", *headings, box=None), []
    for name in [word for word in sys.argv[1:] if word in ROWS] or ROWS:
        peers = measure(ROWS[name], overrides)
        own = peers.pop("expframe")
        print(f"{name} is at {own['share']:.2f} of its limit", flush=True)
        cells = [name, f"{own['speed']:.5g}", f"{own['limit']:.5g}"]
        cells += [f"{own['share']:.2f}", f"{ROWS[name].floor:.2f}"]
        for peer, found in peers.items():
            starts = f"{own['first_step']:.1f} and {found['first_step']:.1f} s"
            ratio = own["speed"] / found["speed"]
            table.add_row(*cells, peer, f"{found['speed']:.5g}", f"{ratio:.2f}", starts)
            cells = [""] * len(cells)
        if own["share"] < ROWS[name].floor:
            too_slow.append(name)
    Console(width=110).print(table)
    print(f"Under the floor: {', '.join(too_slow)}" if too_slow else "The speed gate passes.")
    return 3 if too_slow else 0


if __name__ == "__main__":
    sys.exit(main())
