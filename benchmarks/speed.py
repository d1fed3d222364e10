"""expframe beside its peers, and beside itself. Needs a quiet machine and EXPFRAME_DATA.

usage: speed.py [NAME...]
"""

import os
import sys
from functools import partial
from pathlib import Path

from timing import HERE, expframe, in_turns, run

DATA = Path(os.environ["EXPFRAME_DATA"]).resolve()
CIFAR, BCCD = DATA / "classification/cifar10_subset", DATA / "detection/bccd"
ON_CIFAR = ["dataset=cifar10", f"dataset.root={CIFAR}", "eval.at_start=false"]
RESNET = [*ON_CIFAR, "model=resnet9", "model.width=16"]
MARK = "+callbacks.mark._target_=first_step.Mark"


def _beside_peers(kind: str, recipe: list[str], epochs: int, *figures: str) -> None:
    own = [*recipe, f"train.epochs={epochs}", "eval.every_epochs=null", MARK]
    peer = partial(run, HERE / "peers/classify.py")
    contenders = {"expframe": lambda seed: expframe(*own, f"seed={seed}")}
    for name in ("lightning", "plain", "tuned"):
        contenders[name] = partial(peer, name, kind, CIFAR, epochs)
    in_turns(f"CIFAR-10, {kind}", contenders, *figures)


def resnet() -> None:
    _beside_peers("resnet9", RESNET, 2, "speed", "accuracy", "memory", "first_step")


def mlp() -> None:
    recipe = [*ON_CIFAR, "model=mlp", "schedule=one_cycle", "optimizer.weight_decay=0.01"]
    _beside_peers("mlp", recipe, 3, "speed", "accuracy")


def ssd() -> None:
    own = ["model=ssd", "dataset=voc", f"dataset.root={BCCD}", "model.pretrained=false"]
    own += ["model.backbone=resnet18", "transforms.size=300", "model.pyramid_width=null"]
    own += ["train.max_steps=9", "eval.at_start=false", "data.holdout=0.02", "log.pictures=0"]
    contenders = {
        "expframe": lambda _: expframe(*own),
        "torchvision": lambda _: run(HERE / "peers/detect.py", BCCD, 9),
    }
    in_turns("SSD on BCCD", contenders, "speed")


def start() -> None:
    def bare(_: int) -> dict[str, float]:
        figures = run("-c", "import torch")
        return figures | {"first_step": figures["seconds"]}

    first = {"import torch": bare, "expframe": lambda _: expframe(MARK, "train.max_steps=1")}
    in_turns("Start to first step", first, "first_step", repeats=5)
    questions = {"--help": ["--help"], "list": ["list"], "--cfg job": ["--cfg", "job"]}
    contenders = {
        name: lambda _, words=words: run("-m", "expframe", *words, statuses=(0, 2))
        for name, words in (questions | {"a typo": ["optimizer.lrr=1"]}).items()
    }
    in_turns("Questions", {"import torch": bare} | contenders, "seconds", repeats=5)


def ranks() -> None:
    own = [*RESNET, "train.batch_size=128", "train.shards=2", "train.threads=1", "train.epochs=1"]
    contenders = {
        "2 ranks, ordered": lambda _: expframe(*own, "ranks=2"),
        "2 ranks, stock DDP": lambda _: expframe(*own, "ranks=2", "train.exact=false"),
        "1 rank": lambda _: expframe(*own),
    }
    in_turns("One thread a rank", contenders, "speed")


def scale() -> None:
    own = ["model=mlp", "train.epochs=1", "dataset.eval_samples=32", "eval.at_start=false"]
    contenders = {
        f"{count} samples": lambda _, count=count: expframe(*own, f"dataset.train_samples={count}")
        for count in (40_000, 4000)
    }
    in_turns("Ten times the samples", contenders, "stage", "largest", repeats=1)


def options() -> None:
    own = [*RESNET, "train.max_steps=30", "data.holdout=0.02"]
    contenders = {
        name: lambda _, name=name: expframe(*own, name)
        for name in ("train.precision=fp32", "train.precision=bf16", "train.compile=true")
    }
    in_turns("Options", contenders, "speed", "seconds", repeats=1)


for name in sys.argv[1:] or ["resnet", "mlp", "ssd", "start", "ranks", "scale", "options"]:
    globals()[name]()
