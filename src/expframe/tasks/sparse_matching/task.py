"""The sparse matching task.

A sample has `image0` and `image1`, or ready `features0` and `features1`. Its truth is a
`homography` from the first image to the second, or a `pose` (4, 4) with the intrinsics `K0` and
`K1`. Training under a pose also needs `labels0` and `labels1`. `keypoints` optionally limits their
number, and `is_transient` keeps images that will not come again out of the feature cache.

The loss terms get `model(batch)`. For evaluation, the model must be a `Matcher`.
"""

import math
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from expframe import Batch, ExportSpec, InputError, Sample, Task, Terms
from expframe.data.drawing import to_picture
from expframe.data.io.image_pairs import image_pairs
from expframe.data.io.predictions import write_predictions_file
from expframe.interfaces.task import Term
from expframe.tasks.sparse_matching.assignment import Matches
from expframe.tasks.sparse_matching.batches import pad_pairs
from expframe.tasks.sparse_matching.features import Extractor, Features, Kind
from expframe.tasks.sparse_matching.geometry import Array, Tolerances, geometry_of
from expframe.tasks.sparse_matching.losses import Assignment
from expframe.tasks.sparse_matching.metrics import DIRECTIONS, Record, measure_pair, summarize_pairs
from expframe.tasks.sparse_matching.pictures import draw_matches

Prediction = dict[str, Tensor]
"""`keypoints0` and `keypoints1` in pixels, `matches` (n, 2) as indices, and their `confidence`."""

_TRUTH = ("homography", "pose", "K0", "K1", "labels0")
_PREPROCESSING = {
    "image": "Upright and grey, by Pillow's convert('L'). Beyond max_side, shrink by INTER_AREA.",
    "keypoints": "OpenCV's, from the best response down, in the image's own pixels.",
    "scores": "The keypoints' responses.",
    "positions": "(keypoints - ([width, height] - 1) / 2) / max(width, height)",
    "descriptors": "Their square roots for rootsift, and bits as -1 or 1 for orb. Then length 1.",
    "mask": "False where the image with fewer keypoints is padded with zeros.",
}


@runtime_checkable
class Matcher(Protocol):
    def match(self, batch: Batch) -> Matches:
        """Two tensors (pairs, N): for each keypoint of the first image, its partner in the second
        or -1, and the confidence."""


class SparseMatching(Task):
    metrics = DIRECTIONS
    has_spatial_labels = True

    def __init__(
        self,
        features: Kind = "rootsift",
        keypoints: PositiveInt = 2048,
        contrast_threshold: NonNegativeFloat = 0.04,
        max_side: PositiveInt | None = None,
        cache: bool = True,
        pixel_tolerance: PositiveFloat = 3,
        epipolar_tolerance: PositiveFloat = 0.005,
        pose_ransac_pixels: PositiveFloat = 1,
        dataset_config: Mapping[str, Any] | None = None,
    ) -> None:
        self._has_features_file = bool((dataset_config or {}).get("features_file"))
        self.extractor = Extractor(features, float(contrast_threshold), max_side)
        self.keypoints, self.cache = keypoints, cache
        self.tolerances = Tolerances(pixel_tolerance, epipolar_tolerance, pose_ransac_pixels)

    def check_sample(self, sample: Sample) -> None:
        has_views = all(f"image{n}" in sample or f"features{n}" in sample for n in (0, 1))
        if not has_views or not ("homography" in sample or {"pose", "K0", "K1"} <= sample.keys()):
            raise InputError(
                "A sample needs 'image0' and 'image1', and a 'homography' or a 'pose' with 'K0' "
                f"and 'K1'. This one has {', '.join(sample)}."
            )

    def collate(self, samples: Sequence[Sample]) -> Batch:
        features = [[self._features(sample, side) for side in (0, 1)] for sample in samples]
        return pad_pairs(samples, features, self.tolerances)

    def loss(self, model: nn.Module, batch: Batch, step: int, terms: Terms) -> dict[str, Tensor]:
        if "labels" not in batch:
            raise InputError(
                "A pose alone does not say which keypoints match. Train on dataset=homographies or "
                "offline_pairs, and score on this data with `expframe eval`."
            )
        return terms(model(batch | {"step": step}), batch, step)

    def default_terms(self) -> Mapping[str, Term]:
        return {"assignment": Assignment()}

    def predict(self, model: nn.Module, batch: Batch) -> Sequence[Prediction]:
        if not isinstance(model, Matcher):
            raise InputError(f"{type(model).__name__} needs a method match(batch). Add one.")
        predictions = []
        pairs = zip(batch["keypoints"], batch["mask"], *model.match(batch), strict=True)
        for points, mask, partners, confidence in pairs:
            # A NaN matches nothing. It is kept, so that it is reported.
            (rows,) = torch.nonzero((partners >= 0) | confidence.isnan(), as_tuple=True)
            predictions.append(
                {
                    "keypoints0": points[0, mask[0]],
                    "keypoints1": points[1, mask[1]],
                    "matches": torch.stack([rows, partners[rows]], dim=1),
                    "confidence": confidence[rows].float(),
                }
            )
        return predictions

    def measure(self, prediction: Prediction, sample: Sample) -> Record:
        self.check_sample(sample)
        geometry = geometry_of(sample, _size(sample, 0), self.tolerances)
        assert geometry is not None
        labels = np.asarray(sample["labels0"]) if "labels0" in sample else None
        record = measure_pair(geometry, *_arrays(prediction), labels)
        return replace(record, has_given_features="features0" in sample)

    def metric_inputs(self, prediction: Prediction, sample: Sample) -> tuple[Any, Any]:
        return prediction, {key: sample[key] for key in _TRUTH if key in sample}

    def summarize(self, records: Sequence[Record]) -> dict[str, float]:
        return summarize_pairs(records)

    def final_report(self, records: Sequence[Record], folder: Path) -> dict[str, Any]:
        protocol = self._describe_features(records[0].has_given_features) | asdict(self.tolerances)
        if any(record.recall == 0 and not record.has_true_matches for record in records):
            protocol["corrections"] = {"pairs_without_true_matches_count_in_recall": True}
        return {
            "protocol": protocol,
            "mean_matches": statistics.fmean(record.matches for record in records),
            "failed_pairs": sum(math.isinf(record.error) for record in records),
        }

    def draw(self, prediction: Prediction | None, sample: Sample) -> Image.Image:
        if prediction is None:
            points0, points1 = (self._features(sample, side)["keypoints"] for side in (0, 1))
            labels = self.collate([sample]).get("labels")  # none under a pose
            partners = np.zeros(0, int) if labels is None else labels[0, 0].numpy()
            matches = np.stack([rows := np.flatnonzero(partners >= 0), partners[rows]], axis=1)
        else:
            points0, points1, matches = _arrays(prediction)
        geometry = geometry_of(sample, _size(sample, 0), self.tolerances)
        ends = torch.tensor(points0[matches[:, 0]]), torch.tensor(points1[matches[:, 1]])
        is_inlier = None if geometry is None else geometry.is_inlier(*ends).numpy()
        images = _picture(sample, 0), _picture(sample, 1)
        return draw_matches(images, (points0, points1), matches, is_inlier)

    def export_spec(self, model: nn.Module, batch: Batch) -> ExportSpec:
        inputs = ("keypoints", "positions", "descriptors", "scores", "mask")
        return ExportSpec(
            {key: batch[key] for key in inputs},
            ["partners", "confidence"],
            "match",
            takes_dict=True,
            free_axes={2: "keypoints"},
            metadata={
                "features": self._describe_features(self._has_features_file),
                "preprocessing": _PREPROCESSING,
                "way_back": "partners holds indices into the second image's keypoints, or -1.",
            },
            not_quantizable="its matches depend on small differences between descriptors",
        )

    def read_inputs(self, paths: Sequence[Path]) -> Mapping[str, Sample]:
        if self._has_features_file:
            raise InputError(
                "This run took its features from dataset.features_file, and new images have none "
                "there. To go on with task.features instead, make a run of it with `expframe eval "
                "RUN dataset.features_file=null`, and predict with that."
            )
        return image_pairs(paths)

    def write_predictions(self, predictions: Mapping[str, Prediction], folder: Path) -> None:
        rows = [
            {"input": name, **{key: values.tolist() for key, values in prediction.items()}}
            for name, prediction in predictions.items()
        ]
        write_predictions_file(folder, rows)

    def _describe_features(self, are_given: bool) -> dict[str, Any]:
        source = {"features": "given"} if are_given else asdict(self.extractor)
        return source | {"keypoints": self.keypoints}

    def _features(self, sample: Sample, side: int) -> Features:
        limit = min(sample.get("keypoints", self.keypoints), self.keypoints)
        if (given := sample.get(f"features{side}")) is None:
            use_cache = self.cache and not sample.get("is_transient", False)
            return self.extractor(_picture(sample, side), limit, use_cache)
        if f"labels{side}" in sample:  # labels index the keypoints, so none may be dropped
            return dict(given)
        best = np.argsort(-np.asarray(given["scores"]), kind="stable")[:limit]
        kept = {key: given[key][best] for key in ("keypoints", "descriptors", "scores")}
        return {**given, **kept}


def _arrays(prediction: Prediction) -> tuple[Array, Array, Array]:
    first, second, matches = (prediction[key] for key in ("keypoints0", "keypoints1", "matches"))
    return first.numpy(), second.numpy(), matches.numpy()


def _size(sample: Sample, side: int) -> Array:
    features = sample.get(f"features{side}")
    return np.asarray(features["size"] if features else _picture(sample, side).size)


def _picture(sample: Sample, side: int) -> Image.Image:
    if (image := sample.get(f"image{side}")) is not None:
        is_plain = isinstance(image, Image.Image) and getattr(image, "channels", 3) in (1, 3)
        return image if is_plain else to_picture(image)
    if f"features{side}" not in sample:
        raise InputError(f"A sample needs 'image{side}', and this one has {', '.join(sample)}.")
    width, height = map(int, sample[f"features{side}"]["size"])
    return Image.new("RGB", (width, height), "dimgray")
