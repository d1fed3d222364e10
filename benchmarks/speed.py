"""expframe's start, ranks and options. Needs a quiet machine and EXPFRAME_DATA.

usage: speed.py [NAME...]
"""

import os
import sys
from pathlib import Path

from timing import expframe, in_turns, run

DATA = Path(os.environ["EXPFRAME_DATA"]).resolve()
CIFAR = DATA / "classification/cifar10_subset"
ON_CIFAR = ["dataset=cifar10", f"dataset.root={CIFAR}", "eval.at_start=false"]
RESNET = [*ON_CIFAR, "model=resnet9", "model.width=16"]
MARK = "+callbacks.mark._target_=first_step.Mark"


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
    """The first 20 steps, in which a model is compiled, count only in the whole command's time."""
    own = ["dataset=cifar10", f"dataset.root={CIFAR}", "data.holdout=0.02", "log.pictures=0"]
    own += ["benchmark=performance", "benchmark.warmup=20", "benchmark.steps=50"]
    models = {
        "ResNet-9": ["model=resnet9", "model.width=16"],
        "MobileNetV2": ["model=timm", "model.name=mobilenetv2_050", "transforms.size=96"],
    }
    for title, model in models.items():
        words = [*own, *model, "train.batch_size=32"]
        contenders = {
            name: lambda _, name=name, words=words: expframe(*words, name)
            for name in ("train.precision=fp32", "train.precision=auto", "train.compile=true")
        }
        in_turns(title, contenders, "speed", "seconds", repeats=1)


for name in sys.argv[1:] or ["start", "ranks", "scale", "options"]:
    globals()[name]()
