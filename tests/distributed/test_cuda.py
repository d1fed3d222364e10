"""Each demo recipe on a GPU."""

import signal

import pytest
import torch
from harness import ROOT, outcome_of, result_of, strike

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device"),
    pytest.mark.parametrize("demo", sorted(p.stem for p in ROOT.glob("conf/experiment/demo_*"))),
]


@pytest.mark.parametrize("precision", ["fp32", "fp16", "bf16"])
def test_a_demo_learns(cli, tmp_path, demo, precision):
    cli(f"experiment={demo}", "device=cuda", f"train.precision={precision}", "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    assert result["history"][-1]["loss"] < result["history"][0]["loss"] * 0.9
    assert result["exact"] is False


@pytest.mark.parametrize("backend", ["gloo", "nccl"])
def test_an_exact_demo_has_one_hash_across_ranks_and_a_kill(cli, tmp_path, demo, backend):
    if demo == "demo_dense":
        pytest.skip("grid_sample has no deterministic backward pass on CUDA")
    if backend == "nccl" and torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA devices")
    words = [f"experiment={demo}", "device=cuda", "train.exact=true", "train.max_steps=12"]
    words += ["train.shards=2", "train.threads=1", "checkpoint.every_steps=5"]
    cli(*words, "hydra.run.dir=one")
    words += ["ranks=2", f"parallel.backend={backend}", *strike(7, "kill_run"), "hydra.run.dir=two"]
    cli(*words, status=-signal.SIGKILL)
    cli(*words)
    assert outcome_of(tmp_path / "two") == outcome_of(tmp_path / "one")
    assert result_of(tmp_path / "two")["exact"] is True


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_demo_with_synchronised_batch_norm(cli, tmp_path, demo):
    words = ["ranks=2", "cuda.devices=[1,0]", "parallel.sync_batch_norm=true", "hydra.run.dir=run"]
    cli(f"experiment={demo}", *words)
    history = result_of(tmp_path / "run")["history"]
    assert history[-1]["loss"] < history[0]["loss"] * 0.9


def test_a_demo_under_fsdp(cli, tmp_path, demo):
    ranks = f"ranks={min(torch.cuda.device_count(), 2)}"
    cli(f"experiment={demo}", "device=cuda", ranks, "parallel=fsdp", "hydra.run.dir=run")
    history = result_of(tmp_path / "run")["history"]
    assert history[-1]["loss"] < history[0]["loss"] * 0.9


def test_a_demo_is_quantised_on_the_gpu_and_shipped_for_the_cpu(cli, demo):
    if demo in ("demo_sparse", "demo_dense"):
        pytest.skip("matchers are not quantised")
    cli(f"experiment={demo}", "device=cuda", "quantize=qat", "quantize.max_drop=0.05")
