"""Cross-validation: the folds, and their report."""

import math
import shutil
from statistics import fmean, stdev

import numpy as np
import pytest
from harness import TINY, result_of
from hypothesis import given
from hypothesis import strategies as st
from release.manuals import TODAY
from safetensors.numpy import load_file
from scipy.stats import ttest_rel

from expframe.data.content import Content
from expframe.data.dataset import DataSource
from expframe.data.holdout import draw_fold
from expframe.report.tables import build_report


class Labelled(list):
    pass


def folds_of(labels, count, groups=None):
    dataset = Labelled(labels)
    dataset.labels = labels
    if groups is not None:
        dataset.holdout_groups = groups
    source = DataSource("dataset", dataset, np.arange(len(labels)), "", Content(dataset))
    masks = np.array([draw_fold(source, count, fold, seed=0) for fold in range(count)])
    assert (masks.sum(axis=0) == 1).all() and masks.any(axis=1).all()
    return masks.argmax(axis=0)


@given(st.lists(st.integers(0, 3), min_size=5), st.integers(2, 5))
def test_each_sample_is_in_one_fold_and_each_class_is_spread_evenly(labels, count):
    fold_of = folds_of(labels, count)
    for members in [fold_of, *(fold_of[np.equal(labels, label)] for label in set(labels))]:
        assert np.ptp(np.bincount(members, minlength=count)) <= 1


@given(st.lists(st.tuples(st.integers(0, 3), st.integers(0, 9))), st.integers(2, 5))
def test_groups_stay_together(samples, count):
    labels, groups = zip(*samples, *((0, group) for group in range(5)), strict=True)
    fold_of = folds_of(labels, count, groups)
    assert len(set(zip(groups, fold_of, strict=True))) == len(set(groups))


def test_groups_of_a_rare_class_reach_every_fold():
    groups = np.repeat(np.arange(40), 3)
    fold_of = folds_of((groups < 5).astype(int), 5, groups)
    assert np.bincount(fold_of[groups < 5]).tolist() == [3] * 5
    assert np.bincount(fold_of).tolist() == [24] * 5


@pytest.mark.long
def test_five_folds_validate_on_each_sample_once_and_are_compared_in_pairs(cli, tmp_path):
    (words, _), folds = TODAY.commands("folds"), tmp_path / "folds"
    cli(*words, *TINY, "train.epochs=1", "optimizer.lr=0.1,0.01")
    runs = [folds / str(number) for number in range(10)]
    keys = [load_file(run / "samples.safetensors") for run in runs[::2]]
    held = np.concatenate([own["held_out"] for own in keys])
    assert len(held) == len(set(held)) == 110
    assert all({*own["trained"], *own["held_out"]} == set(held) for own in keys)
    assert [len(own["trained"]) for own in keys] == [88] * 5

    values = [[result_of(run)["metrics"]["accuracy"] for run in runs[n::2]] for n in (0, 1)]
    best, other = sorted(values, key=fmean, reverse=True)
    report = build_report([folds])
    first, second = (
        dict(zip(report.tables[0].columns, row, strict=True)) for row in report.tables[0].cells
    )
    assert (first["folds"].text, report.warnings) == ("5 of 5", [])
    assert first["accuracy"].parts == pytest.approx({"": fmean(best), " std": stdev(best)})
    low, high = ttest_rel(other, best).confidence_interval()
    parts = second["from the best"].parts
    assert parts[" high"] - parts[" low"] == pytest.approx((high - low) * math.sqrt(1 + 5 / 4))

    shutil.copytree(folds, tmp_path / "less", ignore=shutil.ignore_patterns("9", "*.pt"))
    assert "lacks these folds, so it is not compared: 4" in cli("report", "less")
    cli("eval", runs[2], "hydra.run.dir=scored")
    assert result_of(tmp_path / "scored")["metrics"] == result_of(runs[2])["metrics"]
    assert "Drop data.fold." in cli("eval", runs[2], "data.fold=0", status=2)


@pytest.mark.parametrize(
    ("words", "told"),
    [
        (["data.fold=1"], "Set data.folds"),
        (["data.folds=5", "data.fold=5"], "Count from 0 to 4"),
        (["data.folds=5", "data.holdout=0.1"], "Set one to null"),
        (["data.folds=111"], "more than the 110 samples"),
    ],
)
def test_a_mistake_is_named(cli, words, told):
    assert told in cli(*TINY, *words, status=2)
