"""What the stand-in cannot show: rounding, autocast's choice of types, compiling and memory."""

import math
import signal

import pytest
import torch
from device_at_hand import HAS_GPU
from harness import TINY, TINY_DETECTION, outcome_of, result_of, strike
from safetensors.torch import load_file
from tiny_models import MODELS, TINIES

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not HAS_GPU, reason="needs a GPU")]

BRIEF = ["train.batch_size=4", "train.epochs=2", "train.threads=1", "train.workers=0"]
BRIEF += ["eval.at_start=false", "log.pictures=1", "log.every_steps=1"]
PRECISIONS = {
    "fp32": ["cuda.tf32=false"],
    "tf32": ["cuda.tf32=true"],
    "bf16": ["train.precision=bf16"],
    "fp16": ["train.precision=fp16"],
}
SMOOTH = [*TINY, "model._target_=on_devices.smooth_net", "cuda.tf32=false"]
NO_GPU = {"CUDA_VISIBLE_DEVICES": ""}
NO_WEIGHTS = "model.pretrained=false"
OTHERS_MODELS = {
    "timm": [*MODELS["mlp"], "model=timm", "model.name=resnet10t", NO_WEIGHTS],
    "faster_rcnn": [*TINY_DETECTION, "model=faster_rcnn", NO_WEIGHTS],
    "raft": [
        "model=raft",
        "model.size=small",
        NO_WEIGHTS,
        "dataset=shape_flow",
        "dataset.size=128",
    ],
}
HUB_MODELS = {
    "dinov2": ["model=hf_classifier", "finetune=lora"],
    "detr": ["model=hf_detector", "dataset=shape_boxes"],
    "d_fine": ["model=hf_detector", "dataset=shape_boxes"],
    "depth_anything": ["model=hf_depth", "dataset=shape_depth", "finetune=probe"],
}


def assert_same_training(*folders):
    weights = [load_file(folder / "model.safetensors") for folder in folders]
    torch.testing.assert_close(*weights, atol=1e-3, rtol=0)


def assert_has_trained(folder):
    result = result_of(folder)
    assert result["skipped_steps"] < result["steps"]
    assert math.isfinite(result["metrics"][result["monitor"]])


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", MODELS)
def test_an_exact_model_has_one_hash_in_half_precision(on_device, tmp_path, model, precision):
    words = [f"model={model}", *MODELS[model], *BRIEF, *PRECISIONS[precision], "train.epochs=6"]
    words += ["train.exact=true", "train.shards=2", "eval.every_epochs=6"]
    on_device(*words, "hydra.run.dir=one")
    assert_has_trained(tmp_path / "one")
    two = ["ranks=2", "parallel.backend=gloo", "checkpoint.every_steps=2", "hydra.run.dir=two"]
    on_device(*words, *two, *strike(5, "kill_run"), status=-signal.SIGKILL)
    on_device("resume", "two", "ranks=1")
    assert outcome_of(tmp_path / "two") == outcome_of(tmp_path / "one")


@pytest.mark.parametrize("precision", ["bf16", "fp16"])
@pytest.mark.parametrize("model", [*OTHERS_MODELS, *HUB_MODELS])
def test_another_librarys_model_trains(on_device, hub_model, tmp_path, model, precision):
    words = OTHERS_MODELS.get(model) or [*HUB_MODELS[model], f"model.name={hub_model(model)}"]
    few = ["dataset.train_samples=40", "dataset.eval_samples=2"]
    on_device(*words, *BRIEF, *few, *PRECISIONS[precision], "hydra.run.dir=run")
    assert_has_trained(tmp_path / "run")


@pytest.mark.parametrize("precision", PRECISIONS)
@pytest.mark.parametrize("task", TINIES)
def test_two_traces_agree_within_rounding(on_device, cli, task, precision):
    """The run is not exact, so its kernels are chosen by timing and add in any order."""
    words = [f"experiment=demo_{task}", *PRECISIONS[precision], "train.threads=1"]
    words += ["train.workers=0", "benchmark=trace"]
    on_device(*words, "hydra.run.dir=first")
    on_device(*words, "cuda.benchmark=false", "hydra.run.dir=second")
    assert "The traces agree" in cli("diff", "first", "second")


@pytest.mark.parametrize("task", TINIES)
def test_a_trace_agrees_with_the_cpus_in_32_bits(on_device, cli, task):
    words = [*TINIES[task], "cuda.tf32=false", "train.workers=0", "benchmark=trace"]
    cli(*words, "hydra.run.dir=cpu")
    on_device(*words, "hydra.run.dir=gpu")
    assert "The traces agree" in cli("diff", "cpu", "gpu")


@pytest.mark.parametrize(("first", "second"), [({}, NO_GPU), (NO_GPU, {})], ids=["down", "up"])
def test_a_run_moves_between_the_gpu_and_the_cpu(cli, tmp_path, first, second):
    words = [*SMOOTH, "device=auto", "train.ema=0.9"]
    cli(*words, "hydra.run.dir=stayed", env=first)
    cli(*words, *strike(3, "terminate"), "hydra.run.dir=moved", status=143, env=first)
    cli("resume", "moved", env=second)
    assert_same_training(tmp_path / "moved", tmp_path / "stayed")


@pytest.mark.parametrize("mode", ["true", "reduce-overhead"])
def test_a_compiled_model_trains_like_an_eager_one(on_device, tmp_path, mode):
    on_device(*SMOOTH, "hydra.run.dir=eager")
    on_device(*SMOOTH, f"train.compile={mode}", "hydra.run.dir=compiled")
    assert_same_training(tmp_path / "compiled", tmp_path / "eager")


def test_a_full_gpu_is_named(on_device):
    output = on_device(*TINY, "+loss.planted._target_=on_devices.term_too_large", status=1)
    assert "ran out of memory" in output


@pytest.mark.parametrize("task", TINIES)
def test_a_run_is_analysed(on_device, tmp_path, task):
    on_device(*TINIES[task], "train.precision=bf16", "hydra.run.dir=run")
    on_device("analyze", "run", "--out", "analysis")
    assert list((tmp_path / "analysis").glob("*.html"))


def test_the_jobs_of_a_sweep_share_a_gpu(on_device, tmp_path):
    words = [*TINY, "train.exact=true", "launch.jobs=2", "hydra.sweep.dir=sweep"]
    on_device("-m", *words, "train.workers=0,1")
    assert outcome_of(tmp_path / "sweep/0") == outcome_of(tmp_path / "sweep/1")
