"""The COCO figures of 5,000 made-up images with 80 classes and 100 detections each."""

import contextlib
import io
import time

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from expframe.tasks.detection.metrics import METRICS, Record, as_coco, coco_metrics

rng, classes = np.random.default_rng(0), [f"class {n}" for n in range(80)]


def record(number: int) -> Record:
    boxes = np.hstack([rng.uniform(0, 400, (7, 2)), np.exp(rng.uniform(2, 5.5, (7, 2)))])
    labels, near = rng.integers(80, size=7), rng.integers(7, size=100)
    found = boxes[near] * rng.uniform(0.9, 1.1, (100, 4))
    guesses = np.where(rng.random(100) < 0.5, labels[near], rng.integers(80, size=100))
    truth = (boxes, labels, boxes[:, 2:].prod(1), rng.random(7) < 0.01, np.zeros(7, bool))
    return Record(number, None, (640, 640), *truth, found, guesses, rng.random(100))


records = [record(number) for number in range(5000)]
began = time.perf_counter()
own = coco_metrics(records, classes)[0]
own_seconds = time.perf_counter() - began

truth, results = as_coco(records, classes, dataset_ids=False)
began = time.perf_counter()
with contextlib.redirect_stdout(io.StringIO()):
    (objects := COCO()).dataset = truth
    objects.createIndex()
    evaluation = COCOeval(objects, objects.loadRes(results), "bbox")
    for stage in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        stage()
seconds = time.perf_counter() - began
worst = max(abs(own[name] - value) for name, value in zip(METRICS, evaluation.stats, strict=True))
print(
    f"expframe {own_seconds:.1f} s, pycocotools {seconds:.1f} s: {seconds / own_seconds:.1f} times."
)
print(f"The figures differ by {worst:.1e} at most.")
