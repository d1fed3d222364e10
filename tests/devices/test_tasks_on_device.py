"""Every task on the GPU, or on the stand-in if there is none. `make gpu-test` runs these."""

import signal
import socket

import pytest
import torch
from device_at_hand import DEVICE_PRELUDE, HAS_GPU
from harness import TINY, logged, outcome_of, result_of, strike
from safetensors.torch import load_file
from tiny_models import TINIES

pytestmark = pytest.mark.gpu
needs_gpu = pytest.mark.skipif(not HAS_GPU, reason="the stand-in cannot do this")

EXACT = ["train.exact=true", "train.shards=2", "checkpoint.every_steps=2", "train.workers=0"]


def losses_of(folder):
    return [line["loss"] for line in logged(folder) if "loss" in line]


@pytest.mark.parametrize("precision", ["fp32", "bf16", "fp16"])
@pytest.mark.parametrize("task", TINIES)
def test_a_task_trains(on_device, tmp_path, task, precision):
    """A GPU runs the whole demo. The stand-in is too slow for more than a few steps."""
    recipe = [f"experiment=demo_{task}", "train.threads=2"] if HAS_GPU else TINIES[task]
    on_device(*recipe, f"train.precision={precision}", "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    assert result["exact"] is False
    assert result["skipped_steps"] < result["steps"] or (precision == "fp16" and not HAS_GPU)
    if HAS_GPU:
        assert result["history"][-1]["loss"] < 0.9 * result["history"][0]["loss"]
        print("metrics:", result["monitor"], result["metrics"][result["monitor"]])


@pytest.mark.parametrize("task", TINIES)
def test_an_exact_task_has_one_hash_twice_and_across_a_kill(
    on_device, cli, make_photos, tmp_path, task
):
    words = [*TINIES[task], *EXACT, "log.every_steps=1", "cuda.tf32=false"]
    words += ["model.dropout=0"] if task in ("classification", "depth") else []
    on_device(*words, "hydra.run.dir=first")
    assert result_of(tmp_path / "first")["exact"] is True
    again = [*words, "ranks=2", "parallel.backend=gloo", "train.workers=1", "hydra.run.dir=again"]
    on_device(*again, *strike(3, "kill_run"), status=-signal.SIGKILL)
    assert "Resuming after step 2" in on_device(*again, *strike(3, "kill_run"))
    assert outcome_of(tmp_path / "again") == outcome_of(tmp_path / "first")

    cli(*words, "hydra.run.dir=cpu")
    assert losses_of(tmp_path / "first")[0] == pytest.approx(losses_of(tmp_path / "cpu")[0], 1e-3)
    photos = sorted(make_photos().glob("val/cat/*"))[:2]
    on_device("predict", "cpu", *photos, "--out", "found")
    assert (tmp_path / "found/predictions.json").exists()
    on_device("eval", "cpu", "hydra.run.dir=scored")
    expected = pytest.approx(result_of(tmp_path / "cpu")["metrics"], rel=0.01, abs=0.01)
    assert result_of(tmp_path / "scored")["metrics"] == expected


@pytest.mark.parametrize(
    ("task", "mode"), [("classification", "ptq"), ("detection", "qat"), ("depth", "qat")]
)
def test_an_exact_task_is_quantised_and_shipped_for_the_cpu(on_device, tmp_path, task, mode):
    """The detector and the depth network resize their feature maps."""
    length = "quantize.calibration_batches=3" if mode == "ptq" else "quantize.epochs=1"
    words = [*TINIES[task], "train.exact=true", "train.workers=0", f"quantize={mode}", length]
    on_device(*words, "hydra.run.dir=run")
    stages, monitor = (result_of(tmp_path / "run")[key] for key in ("stages", "monitor"))
    simulated, shipped = (stages[name]["metrics"][monitor] for name in ("quantized", "onnx"))
    assert shipped == pytest.approx(simulated, abs=0.04)


@pytest.mark.parametrize("task", ["sparse", "dense"])
def test_a_matcher_is_not_quantised(on_device, task):
    assert "cannot be quantised" in on_device(*TINIES[task], "quantize=ptq", status=2)


@pytest.fixture
def on_two_nodes(start):
    """Two ranks on the device's own backend. NCCL refuses two ranks on one GPU of one host, so
    each poses as a host of its own."""

    def on_two_nodes(*words):
        with socket.create_server(("127.0.0.1", 0)) as server:
            port, loopback = server.getsockname()[1], socket.if_indextoname(1)
        shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        shared |= {"NCCL_SOCKET_IFNAME": loopback, "GLOO_SOCKET_IFNAME": loopback}
        nodes = []
        for rank in "01":
            own = {"RANK": rank, "LOCAL_RANK": rank}
            if torch.accelerator.device_count() < 2:
                own |= {"LOCAL_RANK": "0", "NCCL_HOSTID": f"node{rank}"}
            nodes.append(start(*words, "device=auto", env=shared | own, prelude=DEVICE_PRELUDE))
        return [node.wait(timeout=100).output for node in nodes]

    return on_two_nodes


def test_two_ranks_on_nccl_have_the_hash_of_one(on_device, on_two_nodes, tmp_path):
    on_device(*TINY, *EXACT, "hydra.run.dir=one")
    on_two_nodes(*TINY, *EXACT, "hydra.run.dir=two")
    assert outcome_of(tmp_path / "two") == outcome_of(tmp_path / "one")


@needs_gpu
@pytest.mark.parametrize("layout", ["parallel=ddp", "parallel=fsdp", "parallel.tensor.size=2"])
def test_two_ranks_on_nccl_train_like_one(on_device, on_two_nodes, tmp_path, layout):
    words = ["model=vit", "model.width=16", "model.depth=2", "train.max_steps=8", "train.shards=2"]
    words += ["optimizer=sgd", "train.threads=1", "cuda.tf32=false", "log.every_steps=1"]
    on_device(*words, "hydra.run.dir=one")
    on_two_nodes(*words, layout, "hydra.run.dir=two")
    assert losses_of(tmp_path / "two") == pytest.approx(losses_of(tmp_path / "one"), abs=1e-4)
    weights = [load_file(tmp_path / name / "model.safetensors") for name in ("one", "two")]
    torch.testing.assert_close(*weights, atol=1e-4, rtol=0)


@needs_gpu
def test_synchronised_batch_norm_sees_the_whole_batch(on_device, on_two_nodes, tmp_path):
    words = [*TINY, "model.dropout=0", "train.max_steps=3", "cuda.tf32=false"]
    on_device(*words, "hydra.run.dir=one")
    on_two_nodes(*words, "parallel.sync_batch_norm=true", "hydra.run.dir=two")
    assert losses_of(tmp_path / "two") == pytest.approx(losses_of(tmp_path / "one"), abs=1e-3)
