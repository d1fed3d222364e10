"""The COCO figures against pycocotools, and the files that eval and predict write."""

import json

import numpy as np
import pytest
import torch
from harness import TINY_DETECTION, result_of
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torchvision.ops import box_convert

from expframe import InputError
from expframe.tasks.detection.task import Detection

NOTHING = {"boxes": torch.zeros(0, 4), "scores": torch.zeros(0), "labels": torch.zeros(0).long()}


def pycocotools_figures(truth_file, results_file):
    truth = COCO(truth_file)
    truth.dataset.setdefault("info", {})
    evaluation = COCOeval(truth, truth.loadRes(str(results_file)), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    pairs = zip(Detection.metrics, evaluation.stats, strict=True)
    return {name: value for name, value in pairs if value >= 0}


@pytest.fixture(scope="module")
def example(real_data):
    folder = real_data / "detection/coco_eval_example"
    return (
        folder / "instances_val2014_100.json",
        folder / "instances_val2014_fakebbox100_results.json",
    )


def score(truth_file, results):
    truth = json.loads(truth_file.read_text())
    ids = [category["id"] for category in truth["categories"]]
    task = Detection([category["name"] for category in truth["categories"]])

    def table(rows, image):
        own = [row for row in rows if row["image_id"] == image["id"]]
        boxes = torch.tensor([row["bbox"] for row in own], dtype=torch.float64).reshape(-1, 4)
        return {
            "boxes": box_convert(boxes, "xywh", "xyxy"),
            "labels": torch.tensor([ids.index(row["category_id"]) for row in own]).long(),
            "scores": torch.tensor([row.get("score", 1.0) for row in own]),
            "areas": [row.get("area") for row in own],
            "crowd": [row.get("iscrowd") for row in own],
            "image_id": image["id"],
            "frame": (image["width"], image["height"]),
        }

    pairs = [(table(results, i), table(truth["annotations"], i)) for i in truth["images"]]
    return task.summarize([task.measure(*pair) for pair in pairs])


def test_all_twelve_figures_equal_pycocotools(example):
    figures = score(example[0], json.loads(example[1].read_text()))
    assert len(figures) == 12
    assert figures == pytest.approx(pycocotools_figures(*example), abs=1e-6)
    assert figures["ap"] == pytest.approx(0.504581, abs=1e-6)


def test_the_truth_scores_one_and_nothing_scores_zero(example):
    perfect = score(example[0], json.loads(example[0].read_text())["annotations"])
    del perfect["ar1"], perfect["ar10"]  # some images have more objects than that
    assert list(perfect.values()) == pytest.approx([1] * 10)
    assert list(score(example[0], []).values()) == [0] * 12


def test_a_difficult_object_is_neither_missed_nor_a_false_alarm():
    task, boxes = Detection(["a"]), torch.tensor([[0.0, 0, 10, 10], [50, 50, 90, 90]])
    sample = {"boxes": boxes, "labels": [0, 0], "difficult": [False, True], "frame": (99, 99)}

    def ap(found):
        scores, labels = torch.linspace(1, 0.5, len(found)), torch.zeros(len(found)).long()
        prediction = {"boxes": torch.stack(found), "scores": scores, "labels": labels}
        return task.summarize([task.measure(prediction, sample)])["ap"]

    assert ap([boxes[0]]) == ap([boxes[1], boxes[0]]) == pytest.approx(1)
    assert ap([torch.tensor([60.0, 60, 70, 70]), boxes[0]]) == pytest.approx(
        0.5
    )  # as no crowd does


def test_a_split_without_objects_cannot_be_scored():
    task = Detection(["a"])
    with pytest.raises(InputError, match="None of the 1 images"):
        task.summarize([task.measure(NOTHING, {"boxes": [], "labels": [], "frame": (9, 9)})])


@pytest.mark.long
def test_eval_writes_results_that_pycocotools_scores_alike(cli, tmp_path, real_data):
    root = real_data / "detection/tiny_coco"
    words = ["experiment=demo_detection", "dataset=coco", f"dataset.root={root}", "device=cpu"]
    words += ["sampler=aspect_ratio", "train.threads=1", "eval.at_start=false", "log.pictures=1"]
    cli(*words, "eval.every_epochs=null", "model.min_score=0.005", "hydra.run.dir=run")
    cli("eval", "run", "eval.batch_size=7", "hydra.run.dir=scored")
    result, reports = result_of(tmp_path / "scored"), tmp_path / "scored/reports/val"
    assert result["eval_samples"] == 50
    assert result["metrics"]["ar100"] > 0
    for truth in (root / "annotations/instances_val2017.json", reports / "coco_truth.json"):
        expected = pycocotools_figures(truth, reports / "coco_results.json")
        assert result["metrics"] == pytest.approx(expected, abs=1e-9)
    by_class = result["reports"]["val"]["by_class"]
    assert len(by_class) == 48
    assert np.mean([own["ap"] for own in by_class.values()]) == pytest.approx(expected["ap"])


def test_predict_answers_in_the_original_pixels(cli, tmp_path):
    cli(*TINY_DETECTION, "hydra.run.dir=run")
    Image.new("RGB", (64, 64), "teal").save(tmp_path / "small.png")
    Image.new("RGB", (320, 128), "teal").save(tmp_path / "large.png")
    cli("predict", "run", "small.png", "large.png", "--out", "out")
    rows = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    small, large = (np.array([found["box"] for found in row["objects"]]) for row in rows)
    assert len(small) > 0
    np.testing.assert_allclose(large, small * [5, 2, 5, 2], atol=1e-3)
    assert Image.open(tmp_path / "out/large.prediction.png").size == (320, 128)
