"""The main paths, on whatever Python and torch run the tests. `make versions-test` takes others."""

import pytest
import torch
from harness import ROOT, TINY, TINY_DEPTH, logged, outcome_of, result_of

pytestmark = pytest.mark.versions
on_old_torch = pytest.mark.skipif(torch.__version__ >= "2.12", reason="needs torch 2.11")


@pytest.mark.parametrize("demo", sorted(path.stem for path in ROOT.glob("baselines/demo_*.json")))
def test_a_demo_passes_its_gate(cli, demo):
    gate = ["benchmark=full_accuracy", f"benchmark.file={ROOT}/baselines/{demo}.json"]
    assert "The gate passed" in cli(f"experiment={demo}", "device=cpu", *gate)


def test_the_default_run_learns(cli, tmp_path):
    cli("hydra.run.dir=run", "train.threads=1")
    assert result_of(tmp_path / "run")["metrics"]["accuracy"] > 0.95


def test_two_ranks_with_the_ordered_sum_have_the_hash_of_one(train, unbroken):
    assert outcome_of(train("run", "train.shards=4", "ranks=2")) == outcome_of(unbroken)


@pytest.mark.parametrize("choice", ["train.exact=false", "parallel=fsdp"])
def test_two_ranks_with_another_sum_train_like_one(train, unbroken, choice):
    runs = train("run", "train.shards=4", "ranks=2", choice), unbroken
    found, expected = ([line["loss"] for line in logged(run) if "loss" in line] for run in runs)
    assert found[:3] == pytest.approx(expected[:3], abs=1e-3)  # rounding soon grows


def test_qat_ships_what_it_simulates(cli, tmp_path):
    cli(*TINY_DEPTH, "quantize=qat", "hydra.run.dir=run")
    stages = result_of(tmp_path / "run")["stages"]
    simulated, shipped = (stages[name]["metrics"]["abs_rel"] for name in ("quantized", "onnx"))
    assert shipped == pytest.approx(simulated, rel=0.01)


@on_old_torch
def test_a_pipeline_asks_for_a_newer_torch(cli):
    assert "needs torch 2.14" in cli("model=vit", "ranks=2", "parallel.pipeline.size=2", status=2)


@on_old_torch
def test_fsdp_asks_for_a_newer_torch_if_ranks_use_different_parameters(cli):
    words = [*TINY, "model._target_=on_devices.HeadByRank", "ranks=2", "parallel=fsdp"]
    assert "Upgrade to torch 2.14" in cli(*words, status=2)
