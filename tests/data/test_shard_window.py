"""The order in which shards are read."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from expframe import InputError
from expframe.data.shards.window import require_classes_mixed, windowed_order


@given(st.lists(st.integers(0, 30), min_size=1, max_size=40).filter(any), st.integers(1, 50))
def test_each_sample_comes_once_and_at_most_a_window_is_open(sizes, window):
    shard_of = np.repeat(np.arange(len(sizes)), sizes)
    order = windowed_order(shard_of, window, np.random.default_rng(sum(sizes)))
    assert sorted(order) == list(range(len(shard_of)))
    read = shard_of[order].tolist()
    assert all(len({*read[: n + 1]} & {*read[n:]}) <= window for n in range(len(read)))


def test_a_window_of_all_shards_is_a_full_shuffle():
    shard_of, rng = np.repeat(np.arange(3), [1, 2, 5]), np.random.default_rng(0)
    firsts = [windowed_order(shard_of, 3, rng)[0] for _ in range(8000)]
    assert np.bincount(firsts) == pytest.approx([1000] * 8, abs=120)


@pytest.mark.parametrize(("samples", "classes", "shards"), [(40, 10, 5), (200_000, 1000, 160)])
def test_shuffled_shards_need_no_window(samples, classes, shards):
    for seed in range(5):
        labels = np.random.default_rng(seed).integers(0, classes, samples)
        require_classes_mixed("dataset", np.arange(samples) * shards // samples, labels, window=1)


def test_the_window_that_sorted_shards_are_told_to_take_mixes_their_classes():
    labels, shard_of = np.arange(200_000) // 20_000, np.arange(200_000) // 2_000

    def skew(window):
        orders = (windowed_order(shard_of, window, np.random.default_rng(n)) for n in range(20))
        stretches = (part for order in orders for part in np.split(labels[order], 100))
        return np.mean([((np.bincount(s, minlength=10) / 200 - 1) ** 2).mean() for s in stretches])

    with pytest.raises(InputError, match="sorted by class") as refusal:
        require_classes_mixed("dataset", shard_of, labels, window=16)
    needed = int(re.search(r"sampler.window=(\d+)", str(refusal.value))[1])
    require_classes_mixed("dataset", shard_of, labels, needed)
    assert skew(needed) == pytest.approx(0.1, abs=0.03)
    assert skew(16) > 0.4
