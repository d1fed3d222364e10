"""The detection task.

A sample has an `image`, `boxes` (n, 4) as left, top, right and bottom in pixels, and `labels` (n,)
counted from 0. It may have `crowd`, `difficult` and `areas` (n,), `image_id` and `category_ids`.

The loss terms get `model(images)`, or `model(images, boxes, labels)` if the model sets
`needs_targets = True`. For evaluation, it must be a `Detector`.
"""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn
from torchvision.ops import box_area, box_convert, clip_boxes_to_image

from expframe import Batch, ExportSpec, Findings, InputError, Sample, Terms
from expframe.data.dataset import class_facts
from expframe.data.io.images import single_images
from expframe.data.io.predictions import write_predictions_file
from expframe.data.pixels import ByteImageTask, size_of, stack_images
from expframe.interfaces.published import PublishedWeights
from expframe.interfaces.task import Term
from expframe.tasks.detection.analysis import analyze_records
from expframe.tasks.detection.hub import HubDetector
from expframe.tasks.detection.losses import MultiBox
from expframe.tasks.detection.metrics import METRICS, Record, as_coco, coco_metrics
from expframe.tasks.detection.pictures import draw_boxes
from expframe.tasks.detection.published import recognise_detector
from expframe.tasks.detection.samples import boxes_of, flags_of, in_frame
from expframe.tasks.detection.ssd import SSD300, SingleShot
from expframe.tasks.detection.suppression import Detections
from expframe.utils.constraints import Probability
from expframe.utils.files import write_atomically


@runtime_checkable
class Detector(Protocol):
    """What the detection task asks of a model."""

    def detect(self, images: Tensor | list[Tensor]) -> Sequence[Detections]:
        """For each image, `boxes` (n, 4) as corners in its pixels, `scores` and `labels` (n,)."""


class Detection(ByteImageTask):
    """A prediction is `Detections` in the pixels of the image as it was read."""

    metrics: Mapping[str, Literal["higher", "lower"]] = dict.fromkeys(METRICS, "higher")
    has_spatial_labels = True
    read_facts = staticmethod(class_facts)

    def __init__(self, classes: list[str], min_drawn_score: Probability = 0.4) -> None:
        self.classes, self.min_drawn_score = classes, min_drawn_score

    def check_sample(self, sample: Sample) -> None:
        if "boxes" not in sample or "labels" not in sample:
            raise InputError(f"A sample needs 'boxes' and 'labels', and has {', '.join(sample)}.")
        boxes, labels = (
            np.asarray(sample["boxes"], np.float64).reshape(-1, 4),
            np.asarray(sample["labels"]),
        )
        if labels.shape != boxes.shape[:1]:
            raise InputError(f"There are {len(boxes)} boxes and {labels.size} labels.")
        if not all(0 <= label < len(self.classes) for label in labels.tolist()):
            raise InputError(
                f"A label among {labels.tolist()} is outside 0..{len(self.classes) - 1}. Count "
                "from 0, without a background class."
            )
        if not (np.isfinite(boxes).all() and (boxes[:, 2:] > boxes[:, :2]).all()):
            is_valid = np.isfinite(boxes).all(1) & (boxes[:, 2:] > boxes[:, :2]).all(1)
            raise InputError(
                f"The box {boxes[~is_valid][0].tolist()} has no area. "
                "Give left, top, right and bottom in pixels."
            )

    def classes_in(self, sample: Sample) -> Sequence[str]:
        return [self.classes[label] for label in np.asarray(sample["labels"], int).tolist()]

    def collate_bytes(self, samples: Sequence[Sample]) -> Batch:
        """`image` is one tensor, or a list if the sizes differ. `boxes` and `labels` hold each
        image's training targets: without crowds, and clipped to the image."""
        batch: Batch = {
            "image": stack_images([sample["image"] for sample in samples]),
            "from_frame": [sample.get("from_frame") for sample in samples],
        }
        if "boxes" in samples[0] or "labels" in samples[0]:
            batch["boxes"], batch["labels"] = zip(*map(self._targets, samples), strict=True)
        return batch

    def loss(self, model: nn.Module, batch: Batch, step: int, terms: Terms) -> dict[str, Tensor]:
        if "boxes" not in batch:
            raise InputError("A sample needs 'boxes' and 'labels'. Return them from the data set.")
        if getattr(model, "needs_targets", False):
            return terms(model(batch["image"], batch["boxes"], batch["labels"]), batch, step)
        return terms(model(batch["image"]), batch, step)

    def default_terms(self) -> Mapping[str, Term]:
        return {"multibox": MultiBox()}

    def predict(self, model: nn.Module, batch: Batch) -> Sequence[Detections]:
        if not isinstance(model, Detector):
            raise InputError(f"{type(model).__name__} needs a method detect(images). Add one.")
        outputs = zip(model.detect(batch["image"]), batch["from_frame"], strict=True)
        return [{**found, "boxes": in_frame(found["boxes"].float(), way)} for found, way in outputs]

    def measure(self, prediction: Detections, sample: Sample) -> Record:
        boxes = in_frame(boxes_of(sample), sample.get("from_frame"))
        return Record(
            image_id=sample.get("image_id"),
            category_ids=sample.get("category_ids"),
            frame=sample.get("frame") or size_of(sample["image"]),
            boxes=box_convert(boxes, "xyxy", "xywh").numpy(),
            labels=torch.as_tensor(sample["labels"], dtype=torch.long).numpy(),
            areas=torch.as_tensor(sample.get("areas", box_area(boxes))).numpy(),
            crowd=flags_of(sample, "crowd").numpy(),
            difficult=flags_of(sample, "difficult").numpy(),
            predicted_boxes=box_convert(prediction["boxes"].double(), "xyxy", "xywh").numpy(),
            predicted_labels=prediction["labels"].numpy(),
            predicted_scores=prediction["scores"].double().numpy(),
        )

    def metric_inputs(self, prediction: Detections, sample: Sample) -> tuple[Any, Any]:
        """As torchmetrics' `MeanAveragePrecision` takes them."""
        return prediction, {
            "boxes": in_frame(boxes_of(sample), sample.get("from_frame")),
            "labels": torch.as_tensor(sample["labels"], dtype=torch.long),
            "iscrowd": flags_of(sample, "crowd").long(),
        }

    def summarize(self, records: Sequence[Record]) -> dict[str, float]:
        return coco_metrics(records, self.classes)[0]

    def final_report(self, records: Sequence[Record], folder: Path) -> dict[str, Any]:
        truth, results = as_coco(records, self.classes, dataset_ids=True)
        folder.mkdir(parents=True, exist_ok=True)
        write_atomically(folder / "coco_results.json", json.dumps(results))
        write_atomically(folder / "coco_truth.json", json.dumps(truth))
        return {"by_class": coco_metrics(records, self.classes)[1]}

    def analyze(self, records: Sequence[Record], details: Sequence[None]) -> Findings:
        return analyze_records(records, self.classes, self.min_drawn_score)

    def draw(self, prediction: Detections | None, sample: Sample) -> Image.Image:
        lowest = (prediction or {}).get("threshold", self.min_drawn_score)
        return draw_boxes(sample, prediction, self.classes, float(lowest))

    def export_spec(self, model: nn.Module, batch: Batch) -> ExportSpec:
        if isinstance(model, HubDetector):
            return _export_spec_of_hub_model(model, batch["image"][0])
        if not isinstance(model, SingleShot):
            raise InputError(
                f"{type(model).__name__} cannot be exported or quantised: the size of its output "
                "depends on what it finds. Use model=ssd, ssd300 or hf_detector."
            )
        if not isinstance(images := batch["image"], Tensor):
            raise InputError("An exported SSD takes images of one size. Drop keep_aspect.")
        way_back = (
            "Multiply x by the image's width over the input's, and y by their heights' ratio."
        )
        metadata = {"suppression": asdict(model.suppression), "way_back": way_back}
        is_free = not isinstance(model, SSD300)  # its default boxes are laid out for one size
        return ExportSpec(
            {"image": images},
            ["boxes", "scores"],
            "candidates",
            metadata=metadata,
            free_size=is_free,
        )

    def recognise_weights(
        self, weights: Mapping[str, Tensor], file_name: str
    ) -> PublishedWeights | None:
        return recognise_detector(weights)

    def read_inputs(self, paths: Sequence[Path]) -> Mapping[str, Sample]:
        return single_images(paths)

    def write_predictions(self, predictions: Mapping[str, Detections], folder: Path) -> None:
        rows = [{"input": name, **self.as_row(found)} for name, found in predictions.items()]
        write_predictions_file(folder, rows)

    def as_row(self, prediction: Detections) -> dict[str, Any]:
        columns = (prediction[key].tolist() for key in ("labels", "scores", "boxes"))
        objects = [
            {"class": self.classes[label], "score": score, "box": box}
            for label, score, box in zip(*columns, strict=True)
        ]
        return {"objects": objects}

    def thresholded(self, prediction: Detections, threshold: float) -> Detections:
        is_kept = prediction["scores"].double() >= threshold
        kept = {key: prediction[key][is_kept] for key in ("boxes", "scores", "labels")}
        return kept | {"threshold": torch.tensor(threshold, dtype=torch.float64)}

    def _targets(self, sample: Sample) -> tuple[Tensor, Tensor]:
        self.check_sample(sample)
        boxes = clip_boxes_to_image(boxes_of(sample).float(), size_of(sample["image"])[::-1])
        kept = ~flags_of(sample, "crowd") & (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        return boxes[kept], torch.as_tensor(sample["labels"], dtype=torch.long)[kept]


def _export_spec_of_hub_model(model: HubDetector, image: Tensor) -> ExportSpec:
    way_back = (
        "boxes are centres and sizes in shares of the image, and logits are for logit_classes. "
        f"post_process_object_detection of {type(model.processor).__name__} takes both."
    )
    return ExportSpec(
        {"image": torch.stack([image, image.flip(-1), image.flip(-2)])},
        ["logits", "boxes"],
        "candidates",
        metadata={"way_back": way_back, "logit_classes": model.published_classes},
        not_quantizable="its attention needs more than eight bits",
        free_size=True,
    )
