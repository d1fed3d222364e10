"""Samplers, epochs, mixtures and shards."""

import hashlib
import json
import sys
from collections import Counter

import numpy as np
import pytest
import torch
from harness import USER_CODE
from hypothesis import assume, given
from hypothesis import strategies as st
from torch.utils.data import DataLoader, DistributedSampler

import expframe
from expframe.data import samplers
from expframe.data.content import Content
from expframe.data.dataset import DataSource, SplitDataset
from expframe.data.order import BatchPlan, EpochOrder, RankSampler


class Labelled(list):
    @property
    def labels(self):
        return self


def order_of(*sets, sampler=None, weights=None, seed=0, fraction=1):
    parts = [
        DataSource(f"set{n}", s, np.arange(len(s)), "", Content(s), weights[n] if weights else 1)
        for n, s in enumerate(map(Labelled, sets))
    ]
    return EpochOrder(SplitDataset(parts, dict), sampler or samplers.DataParallel(), seed, fraction)


@given(st.integers(1, 200), st.integers(1, 40), st.integers(1, 8), st.integers(0, 99))
def test_the_shards_of_an_epoch_hold_each_sample_once(size, batch_size, shards, seed):
    assume(shards <= min(size, batch_size))
    plan = BatchPlan(order_of(range(size), seed=seed), batch_size, shards)
    steps = list(plan.indices(0, plan.steps_per_epoch, range(shards)))
    draws = [draw for step in steps for shard in step for draw in shard]
    assert sorted(draws) == list(range(size))
    assert len({draw.seed for draw in draws}) == size
    assert all(sum(map(len, step)) == batch_size for step in steps[:-1])
    assert min(map(len, steps[-1])) >= min(2, min(size, batch_size) // shards)


@given(st.integers(0, 30))
def test_a_plan_can_start_at_any_step(start):
    plan = BatchPlan(order_of(range(50)), 8, 2)

    def seeded(steps):
        return [[(int(d), d.seed) for shard in step for d in shard] for step in steps]

    assert (
        seeded(plan.indices(start, 30, range(2))) == seeded(plan.indices(0, 30, range(2)))[start:]
    )


@given(st.integers(1, 60), st.integers(1, 6))
def test_ranks_take_the_positions_that_torchs_sampler_takes(size, ranks):
    assume(size >= ranks)
    order = order_of(range(size), sampler=samplers.Sequential())
    for rank in range(ranks):
        theirs = DistributedSampler(range(size), ranks, rank, shuffle=False, drop_last=True)
        assert list(RankSampler(order, rank, ranks, drop_last=True)) == list(theirs)


def test_short_epochs_go_on_where_the_last_one_ended():
    order = order_of(range(40), fraction=0.3)
    drawn = np.concatenate([order.indices(epoch) for epoch in range(10)])
    assert order.length == 12
    assert [sorted(one_pass) for one_pass in drawn.reshape(3, 40)] == [list(range(40))] * 3


def test_epochs_and_seeds_shuffle_differently():
    orders = [order_of(range(40), seed=s).indices(e).tolist() for s in (0, 1) for e in (0, 1)]
    assert len(set(map(tuple, orders))) == 4


def test_balanced_draws_each_class_equally_often():
    labels = [0] * 90 + [1] * 8 + [2] * 1
    drawn = order_of(labels, sampler=samplers.Balanced()).indices(0)
    assert Counter(labels[index] for index in drawn) == {0: 33, 1: 33, 2: 33}
    assert max(Counter(index for index in drawn if labels[index] == 0).values()) == 1


def test_repeat_draws_each_sample_so_many_times():
    drawn = order_of(range(7), sampler=samplers.Repeat(times=3)).indices(0)
    assert Counter(drawn.tolist()) == dict.fromkeys(range(7), 3)


@given(st.integers(20, 99), st.integers(20, 99), st.integers(1, 5), st.integers(0, 9))
def test_a_mixture_keeps_its_ratio_in_every_epoch(first, second, weight, epoch):
    drawn = order_of(range(first), range(second), weights=[weight, 1]).indices(epoch)
    assert len(drawn) == first + second
    assert (drawn < first).sum() == pytest.approx(len(drawn) * weight / (weight + 1), abs=0.501)


def test_a_users_loader_gets_the_same_bits_with_and_without_workers():
    config = expframe.compose("dataset.train_samples=16", "sampler=repeat")
    dataset = expframe.build_dataset(config)
    sampler = expframe.build_sampler(config, dataset)

    def images(workers):
        loader = DataLoader(dataset, 8, sampler=sampler, num_workers=workers)
        return torch.cat([batch["image"] for batch in loader])

    assert torch.equal(images(0), images(2))
    assert len(images(0).unique(dim=0)) > 16  # a sample drawn twice is augmented twice
    before = torch.get_rng_state()
    dataset[next(iter(sampler))]
    assert torch.equal(torch.get_rng_state(), before)


def test_a_holdout_splits_the_training_set_by_its_own_seed():
    def indices(split, *overrides):
        config = expframe.compose("dataset.train_samples=50", "data.holdout=0.2", *overrides)
        return expframe.build_dataset(config, split).sources[0].indices.tolist()

    assert len(indices("val")) == 10
    assert sorted(indices("val") + indices("train")) == list(range(50))
    assert indices("val") == indices("val", "seed=5") != indices("val", "data.holdout_seed=5")


@pytest.mark.slow
def test_four_gloo_ranks_cover_cifar_once(cli, cifar_root, tmp_path):
    pipeline = (
        "transforms.train=[{_target_:torchvision.transforms.ToTensor},"
        "{_target_:torchvision.transforms.Normalize,mean:[0.5,0.5,0.5],std:[0.5,0.5,0.5]}]"
    )
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--nproc-per-node=4"]
    overrides = ["dataset=cifar10", f"dataset.root={cifar_root}", "seed=1024", pipeline]
    cli(USER_CODE / "own_loader.py", *overrides, launcher=[*torchrun, "--local-addr=127.0.0.1"])

    files = sorted(cifar_root.glob("*/data_batch_*.bin"))
    records = np.concatenate([np.fromfile(file, np.uint8).reshape(-1, 3073) for file in files])
    normalised = (records[:, 1:].astype(np.float32) / 255 - 0.5) / 0.5
    expected = [hashlib.sha256(image.tobytes()).hexdigest() for image in normalised]
    seen = [json.loads((tmp_path / f"rank{rank}.json").read_text()) for rank in range(4)]
    assert [len(images) for images in seen] == [1250] * 4
    assert len(set(expected)) == 5000
    assert sorted(image for images in seen for image in images) == sorted(expected)
