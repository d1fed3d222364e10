"""Bugs that researchers have really had, each as the overrides that plant it in a run."""

import dataclasses
import time

import numpy as np
import torch

import expframe


def _in_code(name: str) -> list[str]:
    return [f"+callbacks.bug={{_target_:planted_bugs.Plant,name:{name}}}"]


def four_epochs(root: str) -> list[str]:
    """The recipe that `CIFAR_BUGS` are planted in."""
    recipe = ["experiment=cifar10_quick", f"dataset.root={root}", "train.epochs=4"]
    return [*recipe, "train.shards=2", "train.threads=1", "eval.at_start=false", "log.pictures=0"]


CIFAR_BUGS = {
    "the rate ÷ 10": ["optimizer.lr=0.02"],
    "a fifth of the labels shuffled": _in_code("shuffled_labels"),
    "no normalisation at evaluation": [
        "transforms.eval.2.mean=[0,0,0]",
        "transforms.eval.2.std=[1,1,1]",
    ],
    "BatchNorm in training mode at evaluation": _in_code("training_mode"),
    "the schedule never steps": _in_code("stuck_schedule"),
    "each rank reads the same samples": _in_code("same_samples"),
    "BGR at evaluation": _in_code("swapped_channels"),
    "softmax before the loss": _in_code("softmax_twice"),
    "the weight decay times 10": ["optimizer.weight_decay=0.02"],
    "flips are vertical": _in_code("vertical_flips"),
}
PLACES = {  # what `diff` must say of each
    "the rate ÷ 10": "step 1, the learning rate",
    "a fifth of the labels shuffled": "step 1, the labels or other data: the same samples",
    "no normalisation at evaluation": "the evaluation after step 1, the inputs: the same samples",
    "BatchNorm in training mode at evaluation": "after step 1, the output of trunk.0.2 (BatchNorm",
    "the schedule never steps": "step 2, the learning rate",
    "each rank reads the same samples": "step 1, the samples",
    "BGR at evaluation": "the evaluation after step 1, the model's input",
    "softmax before the loss": "step 1, the loss term 'cross_entropy'",
    "the weight decay times 10": "step 1, the updated weights",
    "flips are vertical": "step 1, the inputs: the same samples, other pixels",
}


class Plant(expframe.Callback):
    """Patches the code of the rank in which it is built."""

    every_rank = True

    def __init__(self, name: str) -> None:
        globals()[f"_{name}"]()


class Slowdown(expframe.Callback):
    """Makes each step longer by `share` of its time."""

    def __init__(self, share: float) -> None:
        self.share, self.since = share, None

    def on_step(self, context, losses) -> None:
        now = time.perf_counter()
        until = now + self.share * (now - (self.since or now))
        while time.perf_counter() < until:
            pass
        self.since = time.perf_counter()


def _one_in_each_task() -> None:
    """For `make gate`: each patch acts on one task alone."""
    for plant in (_boxes_not_flipped, _mirrored_depth, _swapped_labels, _swapped_axes):
        plant()


def _shuffled_labels() -> None:
    from expframe.data.dataset import SplitDataset

    read, rng = SplitDataset.read_batch, np.random.default_rng(0)
    is_wrong, labels = rng.random(50_000) < 0.2, rng.integers(10, size=50_000)

    def mislabelled(self, indices):
        is_train = self.sources[0].fallback_fingerprint.startswith('["train"')
        return [
            sample | {"label": int(labels[index])} if is_train and is_wrong[index] else sample
            for index, sample in zip(indices, read(self, indices), strict=True)
        ]

    SplitDataset.read_batch = mislabelled


def _vertical_flips() -> None:
    from expframe.data.transforms import RandomShift

    shift = RandomShift.__call__
    RandomShift.__call__ = lambda self, images, random: shift(
        self, images.mT, random
    ).mT.contiguous()


def _training_mode() -> None:
    from expframe.tasks.classification.task import Classification

    predict = Classification.predict
    Classification.predict = lambda self, model, batch: predict(self, model.train(), batch)


def _stuck_schedule() -> None:
    from expframe.engine.state import TrainState

    position = TrainState.position.fget
    TrainState.position = property(lambda self: dataclasses.replace(position(self), step=0))


def _same_samples() -> None:
    from expframe.data.order import BatchPlan

    indices = BatchPlan.indices
    BatchPlan.indices = lambda self, start, stop, shards: indices(
        self, start, stop, [0] * len(shards)
    )


def _swapped_channels() -> None:
    from expframe.tasks.classification.task import Classification

    predict = Classification.predict
    Classification.predict = lambda self, model, batch: predict(
        self, model, batch | {"image": batch["image"].flip(1)}
    )


def _softmax_twice() -> None:
    from expframe.tasks.classification.losses import CrossEntropy

    forward = CrossEntropy.forward
    CrossEntropy.forward = lambda self, output, batch, step: forward(
        self, torch.softmax(output, 1), batch, step
    )


def _boxes_not_flipped() -> None:
    from expframe.data import fields

    move = fields.move_points

    def with_boxes_left(sample, number, view, size):
        unflipped = move(sample, number, view.flip(view.matrix[0, 0] < 0, False), size)
        boxes = {key: value for key, value in unflipped.items() if key == "boxes"}
        return move(sample, number, view, size) | boxes

    fields.move_points = with_boxes_left


def _mirrored_depth() -> None:
    from expframe.tasks.depth.task import Depth

    _spoil_training_batches(Depth, "depth", lambda depth: depth.flip(-1))


def _swapped_labels() -> None:
    from expframe.tasks.sparse_matching.task import SparseMatching

    _spoil_training_batches(SparseMatching, "labels", lambda labels: labels.flip(1))


def _swapped_axes() -> None:
    from expframe.tasks.dense_matching.task import DenseMatching

    _spoil_training_batches(DenseMatching, "flow", lambda flow: flow.flip(1))


def _spoil_training_batches(task, key: str, spoil) -> None:
    from expframe.engine.objective import Objective

    forward = Objective.forward

    def spoilt(self, batch, *others):
        is_chosen = isinstance(self.loss_function.__self__, task)
        return forward(self, batch | {key: spoil(batch[key])} if is_chosen else batch, *others)

    Objective.forward = spoilt
