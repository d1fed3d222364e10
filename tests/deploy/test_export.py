"""ONNX files, run by ONNX Runtime alone and set against the run's own predictions."""

import json

import numpy as np
import onnx
import onnxruntime
import pytest
from harness import TINY, TINY_DENSE, TINY_DEPTH, TINY_DETECTION, TINY_SPARSE
from PIL import Image

pytestmark = pytest.mark.long

_SMALL = ["model.width=32", "model.layers=2"]
RECIPES = {
    "ssd": (TINY_DETECTION, ["boxes", "scores"]),
    "depth": (TINY_DEPTH, ["depth"]),
    "sgm": ([*TINY_SPARSE, "model.sinkhorn_iterations=8"], ["partners", "confidence"]),
    "superglue": (
        [*TINY_SPARSE, "model=superglue", *_SMALL, "model.sinkhorn_iterations=8"],
        ["partners", "confidence"],
    ),
    "lightglue": ([*TINY_SPARSE, "model=lightglue", *_SMALL], ["partners", "confidence"]),
    "nearest_neighbour": ([*TINY_SPARSE, "model=nearest_neighbour"], ["partners", "confidence"]),
    "glunet": (TINY_DENSE, ["flow"]),
    "pdcnet": ([*TINY_DENSE, "model=pdcnet"], ["flow", "confidence"]),
}


def test_the_metadata_is_enough_to_repeat_predict(cli, train, tmp_path):
    run = train("run")
    cli("export", run)
    pixels = np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)
    Image.fromarray(pixels).save(tmp_path / "a.png")
    cli("predict", run, "a.png", "--out", "out")
    (row,) = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]

    session = onnxruntime.InferenceSession(run / "model.onnx")
    metadata = {k: json.loads(v) for k, v in session.get_modelmeta().custom_metadata_map.items()}
    norm = metadata["preprocessing"]["transforms"][-1]
    image = ((pixels / 255 - norm["mean"]) / norm["std"]).transpose(2, 0, 1).astype(np.float32)
    (logits,) = session.run(["logits"], {"image": np.stack(5 * [image])})
    shares = dict(
        zip(metadata["classes"], np.exp(logits[4]) / np.exp(logits[4]).sum(), strict=True)
    )
    assert {name: shares[name] for name in row["top5"]} == pytest.approx(row["top5"], abs=1e-5)
    assert b"site-packages" not in (run / "model.onnx").read_bytes()

    file = onnx.load(run / "model.onnx")
    (head,) = (tensor for tensor in file.graph.initializer if tensor.name.endswith("head.weight"))
    head.raw_data = (1.1 * onnx.numpy_helper.to_array(head)).tobytes()
    onnx.save(file, run / "model.onnx")
    assert "'logits' is off by" in cli("export", run, "--check", status=1)
    (run / "model.onnx").write_bytes(b"cut off")
    assert "cannot run it" in cli("export", run, "--check", status=1)


@pytest.mark.parametrize("name", RECIPES)
def test_every_task_exports_with_free_sizes(cli, tmp_path, name):
    recipe, outputs = RECIPES[name]
    cli(*recipe, "hydra.run.dir=run")
    assert "matches the model" in cli("export", "run")
    session = onnxruntime.InferenceSession(tmp_path / "run/model.onnx")
    assert [output.name for output in session.get_outputs()] == outputs
    for own in session.get_inputs():
        free = [size for size in own.shape if isinstance(size, str)]
        assert free == (["batch", "keypoints"] if "partners" in outputs else ["batch"])


@pytest.mark.parametrize(
    ("recipe", "told"),
    [
        (TINY_SPARSE, "differences between descriptors"),
        (TINY_DENSE, "more than eight bits"),
        ([*TINY_DENSE, "model=dis"], "OpenCV's code"),
        ([*TINY_DETECTION, "model=faster_rcnn", "model.pretrained=false"], "only SSD's outputs"),
        ([*TINY, "model._target_=faults.BranchingNet"], "torch.export cannot trace it"),
    ],
)
def test_other_models_are_refused_before_training(cli, tmp_path, recipe, told):
    assert told in cli(*recipe, "quantize=qat", "hydra.run.dir=run", status=2)
    assert not (tmp_path / "run/checkpoints").exists()
