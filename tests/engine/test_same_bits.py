"""One config, one set of weights."""

import pytest
import torch
from harness import TINY, logged, outcome_of, result_of
from hypothesis import given
from hypothesis import strategies as st

from expframe.engine.layouts.summation import shards_of, subtrees, tree_sum


def sweep_outcomes(cli, tmp_path, *overrides):
    cli("-m", *overrides, "hydra.sweep.dir=sweep")
    return [outcome_of(job) for job in sorted((tmp_path / "sweep").glob("[0-9]*"))]


@given(st.integers(1, 8), st.integers(1, 6))
def test_the_tree_sum_does_not_depend_on_the_ranks(ranks, shards_a_rank):
    root = range(ranks * shards_a_rank)
    values = torch.randn(len(root), 64, generator=torch.Generator().manual_seed(0)) ** 7
    leaves = {root[s : s + 1]: values[s].clone for s in root}
    nodes = [n for r in range(ranks) for n in subtrees(root, shards_of(r, ranks, len(root)))]
    assert [shard for node in nodes for shard in node] == list(root)
    from_ranks = tree_sum(root, {node: tree_sum(node, leaves).clone for node in nodes})
    assert torch.equal(from_ranks, tree_sum(root, leaves))
    assert torch.allclose(from_ranks, values.sum(0), atol=1e-2)


@pytest.mark.long
def test_ranks_and_workers_leave_the_bits_alone(cli, tmp_path, unbroken):
    grid = ["train.shards=4", "ranks=1,2,4", "train.workers=0,2"]
    assert sweep_outcomes(cli, tmp_path, *TINY, *grid) == [outcome_of(unbroken)] * 6
    assert logged(tmp_path / "sweep/5") == logged(unbroken)


def test_six_shards_on_one_two_and_three_ranks(cli, tmp_path):
    first, *others = sweep_outcomes(cli, tmp_path, *TINY, "train.shards=6", "ranks=1,2,3")
    assert others == [first] * 2
    assert result_of(tmp_path / "sweep/2")["eval_samples"] == 31


@pytest.mark.parametrize("change", ["seed=1", "train.shards=2"])
def test_the_hash_can_change(train, unbroken, change):
    other = outcome_of(train("run", "train.shards=4", change))
    assert other["weights_sha256"] != outcome_of(unbroken)["weights_sha256"]


@pytest.mark.long
def test_the_bits_hold_with_everything_switched_on(cli, tmp_path):
    everything = [
        "model._target_=parts.Branching",
        "+loss.spread={_target_:parts.Spread,weight:0.1}",
        "transforms.train=[{_target_:torchvision.transforms.ToTensor},{_target_:parts.Noise}]",
        "task.mixup=0.4",
        "task.cutmix=1",
        "train.ema=0.9",
        "train.clip_norm=0.5",
        "train.epoch_fraction=0.7",
        "train.precision=bf16",
        "optimizer._target_=parts.NoisySGD",
        "sampler=balanced",
        "train.shards=6",
    ]
    grid = ["ranks=1,3", "train.workers=0,1"]
    first, *others = sweep_outcomes(cli, tmp_path, *TINY, *everything, *grid)
    assert others == [first] * 3


def test_workers_leave_the_bits_alone_with_several_threads(cli, tmp_path):
    noise = "transforms.train=[{_target_:torchvision.transforms.ToTensor},{_target_:parts.Noise}]"
    grid = [noise, "train.threads=2", "train.max_steps=2", "train.workers=0,1"]
    without, with_worker = sweep_outcomes(cli, tmp_path, *TINY, *grid)
    assert without == with_worker


def test_stock_ddp_agrees_to_rounding_and_says_that_it_is_not_exact(train):
    freezing = ["+parameter_groups.trunk={match:trunk,frozen_epochs:1}", "train.shards=4"]
    ordered = result_of(train("ordered", *freezing))
    stock = result_of(train("stock", *freezing, "ranks=2", "train.exact=false"))
    assert (ordered["exact"], stock["exact"]) == (True, False)
    losses = [[entry["loss"] for entry in result["history"]] for result in (ordered, stock)]
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)


def test_a_kernel_that_cannot_be_exact_is_named(cli, train):
    output = cli(*TINY, "model._target_=faults.InexactNet", status=2)
    assert "operation put_ has no deterministic kernel" in output
    assert "train.exact=false" in output
    train("run", "model._target_=faults.InexactNet", "train.exact=false")


def test_an_inexact_kernel_in_a_frozen_part_is_named_before_the_first_step(train):
    frozen = "+parameter_groups.trunk={match:trunk,frozen_epochs:1}"
    run = train("run", "model._target_=faults.InexactTrunk", frozen, status=2)
    assert (result_of(run)["steps"], "put_" in result_of(run)["error"]) == (0, True)


@pytest.mark.long
def test_real_cifar_on_one_and_three_ranks(cli, tmp_path, cifar_root):
    recipe = ["experiment=cifar10_quick", f"dataset.root={cifar_root}", "device=cpu"]
    short = ["train.max_steps=4", "eval.at_start=false", "train.shards=6", "train.threads=1"]
    one, three = sweep_outcomes(cli, tmp_path, *recipe, *short, "ranks=1,3")
    assert one == three
    assert result_of(tmp_path / "sweep/1")["eval_samples"] == 1000
