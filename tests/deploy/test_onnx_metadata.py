"""An ONNX file's metadata is enough to repeat `expframe predict` without expframe."""

import json

import cv2
import numpy as np
import pytest
from harness import TINY, TINY_DENSE, TINY_DEPTH, TINY_DETECTION, TINY_SPARSE, from_manual
from PIL import Image
from user_code import onnx_clients

from expframe.data import draw_scene, generator

pytestmark = pytest.mark.long


@pytest.fixture
def predict(cli, tmp_path):
    """Trains, exports, and predicts on photos that have another size than any in training."""

    def predict(recipe, *sizes):
        paths = [tmp_path / f"{number}.jpg" for number in range(len(sizes))]
        for path, size in zip(paths, sizes, strict=True):
            Image.fromarray(draw_scene(generator(1), 200, shapes=8).image).resize(size).save(path)
        cli(*recipe, "hydra.run.dir=run")
        cli("export", "run")
        cli("predict", "run", *paths, "--out", "out")
        (row,) = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
        return row, tmp_path / "run/model.onnx", *paths

    return predict


def assert_within_a_thousandth(found, expected):
    error = np.linalg.norm(np.subtract(found, expected)) / np.linalg.norm(expected)
    print(f"relative error {error:.1e}")
    assert error < 1e-3


def test_classification(predict, monkeypatch, tmp_path):
    row, file, path = predict(TINY, (181, 123))
    logits, classes = onnx_clients.classify(file, path), onnx_clients.load(file)[1]["classes"]
    shares = dict(zip(classes, np.exp(logits) / np.exp(logits).sum(), strict=True))
    assert_within_a_thousandth([shares[name] for name in row["top5"]], [*row["top5"].values()])
    monkeypatch.chdir(tmp_path)
    path.rename("photo.jpg")
    exec(from_manual("onnx-client").replace("RUN/", "run/"), names := {})
    assert_within_a_thousandth(names["logits"][0], logits)


def test_detection(predict):
    row, file, path = predict([*TINY_DETECTION, "++model.vote_iou=null"], (181, 123))
    boxes, scores = onnx_clients.detect(file, path)
    classes, objects = onnx_clients.load(file)[1]["classes"], row["objects"][:20]
    nearest = [np.abs(boxes - found["box"]).sum(axis=1).argmin() for found in objects]
    assert len(objects) == 20
    assert_within_a_thousandth(boxes[nearest], [found["box"] for found in objects])
    labels = [classes.index(found["class"]) for found in objects]
    assert_within_a_thousandth(scores[labels, nearest], [found["score"] for found in objects])


def test_depth(predict, tmp_path):
    row, file, path = predict([*TINY_DEPTH, "task.png_scale=2000"], (181, 123))
    written = cv2.imread(tmp_path / "out" / row["depth"], cv2.IMREAD_UNCHANGED) / 2000
    assert_within_a_thousandth(onnx_clients.estimate_depth(file, path), written)


def test_dense_matching(predict, tmp_path):
    """The network branches on the size, so the file has the validation images' own."""
    row, file, *paths = predict(TINY_DENSE, (64, 64), (90, 77))
    assert onnx_clients.load(file)[1]["preprocessing"]["size"] == [64, 64]
    written = cv2.readOpticalFlow(str(tmp_path / "out" / row["flow"]))
    assert_within_a_thousandth(onnx_clients.estimate_flow(file, *paths), written)


@pytest.mark.slow
def test_sparse_matching(predict):
    row, file, *paths = predict(
        [*TINY_SPARSE, "model.sinkhorn_iterations=8"], (181, 160), (170, 165)
    )
    partners, confidence = onnx_clients.match(file, *paths)
    (rows,) = np.nonzero(partners >= 0)
    assert len(rows) > 5
    assert np.column_stack([rows, partners[rows]]).tolist() == row["matches"]
    assert_within_a_thousandth(confidence[rows], row["confidence"])
    assert "size" not in onnx_clients.load(file)[1]["preprocessing"]
