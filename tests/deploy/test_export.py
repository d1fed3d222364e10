"""ONNX files, run by ONNX Runtime alone and set against the run's own predictions."""

import onnx
import onnxruntime
import pytest
from harness import TINY, TINY_DENSE, TINY_DEPTH, TINY_DETECTION, TINY_SPARSE

pytestmark = pytest.mark.long

_SMALL = ["model.width=32", "model.layers=2"]
RECIPES = {
    "ssd": (TINY_DETECTION, ["boxes", "scores"]),
    "depth": (TINY_DEPTH, ["depth"]),
    "superglue": (
        [*TINY_SPARSE, "model=superglue", *_SMALL, "model.sinkhorn_iterations=8"],
        ["partners", "confidence"],
    ),
    "lightglue": ([*TINY_SPARSE, "model=lightglue", *_SMALL], ["partners", "confidence"]),
    "nearest_neighbour": ([*TINY_SPARSE, "model=nearest_neighbour"], ["partners", "confidence"]),
    "pdcnet": ([*TINY_DENSE, "model=pdcnet"], ["flow", "confidence"]),
}


def test_a_changed_file_fails_its_check(cli, train):
    run = train("run")
    cli("export", run)
    assert b"site-packages" not in (run / "model.onnx").read_bytes()

    file = onnx.load(run / "model.onnx")
    (head,) = (tensor for tensor in file.graph.initializer if tensor.name.endswith("head.weight"))
    head.raw_data = (1.1 * onnx.numpy_helper.to_array(head)).tobytes()
    onnx.save(file, run / "model.onnx")
    assert "'logits' is off by" in cli("export", run, "--check", status=1)
    (run / "model.onnx").write_bytes(b"cut off")
    assert "cannot run it" in cli("export", run, "--check", status=1)


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(
            name, marks=[pytest.mark.slow] * (name in ("superglue", "lightglue", "pdcnet"))
        )
        for name in RECIPES
    ],
)
def test_every_task_exports_with_free_sizes(cli, tmp_path, name):
    recipe, outputs = RECIPES[name]
    cli(*recipe, "hydra.run.dir=run")
    assert "matches the model" in cli("export", "run")
    session = onnxruntime.InferenceSession(tmp_path / "run/model.onnx")
    assert [output.name for output in session.get_outputs()] == outputs
    for own in session.get_inputs():
        free = [size for size in own.shape if isinstance(size, str)]
        axes = {"partners": ["keypoints"], "flow": []}.get(outputs[0], ["height", "width"])
        assert free == ["batch", *axes]


@pytest.mark.parametrize("model", ["expframe.tasks.classification.models.MLP", "faults.SizeWary"])
def test_a_model_that_goes_by_the_size_gets_a_fixed_one(cli, train, model):
    run = train("run", "~model.width", f"model._target_={model}")
    cli("export", run)
    (image,) = onnxruntime.InferenceSession(run / "model.onnx").get_inputs()
    assert image.shape == ["batch", 3, 32, 32]


@pytest.mark.parametrize(
    ("recipe", "told"),
    [
        (TINY_SPARSE, "differences between descriptors"),
        (TINY_DENSE, "more than eight bits"),
        ([*TINY_DENSE, "model=dis"], "OpenCV's code"),
        ([*TINY_DETECTION, "model=faster_rcnn", "model.pretrained=false"], "what it finds"),
        ([*TINY, "model._target_=faults.BranchingNet"], "torch.export cannot trace it"),
    ],
)
def test_other_models_are_refused_before_training(cli, tmp_path, recipe, told):
    assert told in cli(*recipe, "quantize=qat", "hydra.run.dir=run", status=2)
    assert not (tmp_path / "run/checkpoints").exists()


def test_onnx_runtime_keeps_no_telemetry(cli, unbroken, tmp_path, monkeypatch):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    cli("export", unbroken, "--out", "model.onnx", env={"XDG_CACHE_HOME": str(tmp_path / "cache")})
    assert (tmp_path / "model.onnx").exists()
    assert not list(tmp_path.rglob(".onnxruntime"))
