"""The sparse matching task.

A sample has `image0` and `image1`, or ready `features0` and `features1`. Its truth is a
`homography` from the first image to the second, or a `pose` (4, 4) with the intrinsics `K0` and
`K1`. Training under a pose also needs `depth0` and `depth1`, or `labels0` and `labels1`.
`keypoints` optionally limits their number, and `is_transient` keeps images that will not come again
out of the feature cache.

The loss terms get `model(batch)`. For evaluation, the model must be a `Matcher` or, under
`features=none`, a `DetectorFreeMatcher`.
"""

from collections.abc import Mapping, Sequence
from dataclasses import astuple
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn

from expframe import Batch, ExportSpec, Findings, InputError, Sample, Task, Terms
from expframe.data.io.predictions import write_predictions_file
from expframe.data.pixels import image_tensor, stack_images
from expframe.interfaces.published import PublishedWeights
from expframe.interfaces.task import Term
from expframe.matching.analysis import MATCHES_BY_DISPLACEMENT, displacement_sums
from expframe.matching.estimators import Estimator
from expframe.matching.geometry import PairMatches, answer_size, view_size
from expframe.matching.hloc_files import write_hloc_files
from expframe.matching.inputs import are_listed, image_pairs
from expframe.matching.metrics import report_scores
from expframe.matching.pictures import draw_matches, picture_of
from expframe.matching.scoring import Scorer, Thresholds
from expframe.matching.stored import Features
from expframe.tasks.sparse_matching.assignment import Matches
from expframe.tasks.sparse_matching.batches import pad_pairs
from expframe.tasks.sparse_matching.features import (
    CONTRAST_THRESHOLD,
    Kind,
    build_extractor,
    strongest,
)
from expframe.tasks.sparse_matching.given_matches import GivenMatches
from expframe.tasks.sparse_matching.lightglue import LightGlue
from expframe.tasks.sparse_matching.losses import Assignment
from expframe.tasks.sparse_matching.metrics import DIRECTIONS, Record, measure_pair, summarize_pairs
from expframe.tasks.sparse_matching.published import recognise_matcher

Prediction = dict[str, Tensor]
"""`keypoints0` and `keypoints1` in pixels, `matches` (n, 2) as indices, and their `confidence`."""

_TRUTH = ("homography", "pose", "K0", "K1", "labels0")
_PREPROCESSING = {
    "image": "Upright. For OpenCV, Pillow's convert('L'). Beyond max_side, shrink by INTER_AREA.",
    "keypoints": "The detector's, from the best response down, in the image's own pixels.",
    "scores": "The keypoints' responses.",
    "positions": "(keypoints - ([width, height] - 1) / 2) / max(width, height)",
    "descriptors": "Their square roots for rootsift, and bits as -1 or 1 for orb. Then length 1.",
    "scales": "OpenCV's size of each keypoint, where the model takes it.",
    "orientations": "OpenCV's angle in radians, where the model takes it.",
    "mask": "False where the image with fewer keypoints is padded with zeros.",
}


@runtime_checkable
class Matcher(Protocol):
    """What the sparse matching task asks of a model that matches keypoints."""

    def match(self, batch: Batch) -> Matches:
        """Two tensors (pairs, N): for each keypoint of the first image, its partner in the second
        or -1, and the confidence."""


class DetectorFreeMatcher(Protocol):
    """What it asks of one that gets the images, under `task.features=none`."""

    def match(self, batch: Batch) -> Sequence[tuple[Tensor, Tensor, Tensor]]:
        """For each pair: points (n, 2) in the batch's `image0`, their partners in `image1`, and
        the confidence (n,)."""


class SparseMatching(Task):
    """A prediction has both images' keypoints, their `matches` and each one's `confidence`."""

    metrics = DIRECTIONS
    has_spatial_labels = True
    images_per_sample = 2

    def __init__(
        self,
        features: Kind | nn.Module = "rootsift",
        keypoints: PositiveInt = 2048,
        contrast_threshold: NonNegativeFloat = CONTRAST_THRESHOLD,
        max_side: PositiveInt | None = None,
        cache: bool = True,
        pixel_tolerance: PositiveFloat = 3,
        epipolar_tolerance: PositiveFloat = 0.005,
        pose_ransac_pixels: Thresholds | None = None,
        homography_ransac_pixels: Thresholds | None = None,
        protocol: str | None = None,
        estimator: Estimator = "opencv",
        orders: PositiveInt = 1,
        features_weights: str | None = None,
        dataset_config: Mapping[str, Any] | None = None,
    ) -> None:
        self._has_features_file = bool((dataset_config or {}).get("features_file"))
        is_built_in = isinstance(features, str) and not self._has_features_file
        self._built_in_features = str(features) if is_built_in else None
        self.extractor = build_extractor(features, features_weights, contrast_threshold, max_side)
        self.keypoints, self.cache = keypoints, cache
        ransac = pose_ransac_pixels, homography_ransac_pixels
        self.scorer = Scorer(
            pixel_tolerance, epipolar_tolerance, protocol, estimator, *ransac, orders
        )

    def check_sample(self, sample: Sample) -> None:
        has_views = all(f"image{n}" in sample or f"features{n}" in sample for n in (0, 1))
        if not has_views or not self.scorer.protocol_of(sample):
            raise InputError(
                "A sample needs 'image0' and 'image1', and a 'homography' or a 'pose' with 'K0' "
                f"and 'K1'. This one has {', '.join(sample)}."
            )

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """`to_sample` has the factors from the batch's pixels to those of each sample."""
        if "matches" in samples[0]:
            return {"matches": [tuple(map(torch.tensor, astuple(s["matches"]))) for s in samples]}
        max_side = self.extractor.max_side if self.extractor else None
        shown = [s if "features0" in s else self.scorer.resized(s, max_side) for s in samples]
        if self.extractor:
            features = [[self._features(sample, side) for side in (0, 1)] for sample in shown]
            batch = pad_pairs(shown, features, self.scorer)
        elif "features0" in samples[0]:
            raise InputError("task.features=none would leave the data's features unused. Drop one.")
        else:
            keys = ("image0", "image1")
            batch = {key: stack_images([image_tensor(s[key]) for s in shown]) for key in keys}
            batch["geometry"] = list(map(self.scorer.geometry_of, shown))
        before = [[answer_size(sample, side) for side in (0, 1)] for sample in samples]
        after = [[view_size(sample, side) for side in (0, 1)] for sample in shown]
        if before != after:
            batch["to_sample"] = torch.from_numpy(np.divide(before, after)).float()
        return batch

    def loss(self, model: nn.Module, batch: Batch, step: int, terms: Terms) -> dict[str, Tensor]:
        if self.extractor and "labels" not in batch:
            raise InputError(
                "A pose without depth does not say which keypoints match. Train on homographies or "
                "on posed images with depth, and score on this data with `expframe eval`."
            )
        return terms(model(batch | {"step": step}), batch, step)

    def default_terms(self) -> Mapping[str, Term]:
        return {"assignment": Assignment()} if self.extractor else {}

    def predict(self, model: nn.Module, batch: Batch) -> Sequence[Prediction]:
        if not isinstance(model, Matcher):
            raise InputError(f"{type(model).__name__} needs a method match(batch). Add one.")
        if "matches" in batch and not isinstance(model, GivenMatches):
            raise InputError("dataset.matches_file is for model=given_matches. Drop one of them.")
        found: Any = model.match(batch)
        if "keypoints" in batch:
            pairs = zip(batch["keypoints"], batch["mask"], *found, strict=True)
            predictions = [_of_keypoints(*pair) for pair in pairs]
        else:
            predictions = [_of_points(*pair) for pair in found]
        for prediction, factors in zip(predictions, batch.get("to_sample", ()), strict=False):
            for side, key in enumerate(("keypoints0", "keypoints1")):
                prediction[key] = (prediction[key] + 0.5) * factors[side] - 0.5
        return predictions

    def measure(self, prediction: Prediction, sample: Sample) -> Record:
        self.check_sample(sample)
        matches = _arrays(prediction)
        if self.extractor is None:
            return Record(self.scorer.score(matches.points, sample))
        return measure_pair(self.scorer, sample, matches)

    def metric_inputs(self, prediction: Prediction, sample: Sample) -> tuple[Any, Any]:
        return prediction, {key: sample[key] for key in _TRUTH if key in sample}

    def summarize(self, records: Sequence[Record]) -> dict[str, float]:
        return summarize_pairs(records)

    def final_report(self, records: Sequence[Record], folder: Path) -> dict[str, Any]:
        report = report_scores([record.score for record in records], self.scorer)
        protocol = self._describe_features(records[0].has_given_features) | report["protocol"]
        if any(record.possible == 0 for record in records):
            protocol["corrections"] = {"pairs_without_true_matches_count_in_recall": True}
        return report | {"protocol": protocol}

    def examine(self, prediction: Prediction, sample: Sample) -> Any:
        return displacement_sums(self.scorer, _arrays(prediction).points, sample)

    def analyze(self, records: Sequence[Record], details: Sequence[Any]) -> Findings:
        return Findings(sections=MATCHES_BY_DISPLACEMENT.table(details))

    def draw(self, prediction: Prediction | None, sample: Sample) -> Image.Image:
        matches = _arrays(prediction or self._labelled_matches(sample))
        keypoints = matches.keypoints if self.extractor else None
        is_right = self.scorer.is_right(matches.points, sample)
        return draw_matches(sample, matches.points, is_right, keypoints)

    def export_spec(self, model: nn.Module, batch: Batch) -> ExportSpec:
        if self.extractor is None:
            raise InputError("Only a matcher of keypoints can be exported. Set task.features.")
        inputs = ["keypoints", "positions", "descriptors", "scores", "mask"]
        inputs += model.extra_inputs if isinstance(model, LightGlue) else ()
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

    def recognise_weights(
        self, weights: Mapping[str, Tensor], file_name: str
    ) -> PublishedWeights | None:
        return recognise_matcher(dict(weights), file_name, self._built_in_features)

    def read_inputs(self, paths: Sequence[Path]) -> Mapping[str, Sample]:
        if self._has_features_file:
            raise InputError(
                "This run took its features from dataset.features_file, and new images have none "
                "there. To go on with task.features instead, make a run of it with `expframe eval "
                "RUN dataset.features_file=null`, and predict with that."
            )
        return image_pairs(paths)

    def write_predictions(self, predictions: Mapping[str, Prediction], folder: Path) -> None:
        if are_listed(predictions):
            counts = write_hloc_files(folder, ((n, _arrays(p)) for n, p in predictions.items()))
            rows = [{"input": n, "count": c} for n, c in zip(predictions, counts, strict=True)]
        else:
            rows = [{"input": name, **self.as_row(found)} for name, found in predictions.items()]
        write_predictions_file(folder, rows)

    def as_row(self, prediction: Prediction) -> dict[str, Any]:
        return {key: values.tolist() for key, values in prediction.items()}

    def thresholded(self, prediction: Prediction, threshold: float) -> Prediction:
        is_kept = prediction["confidence"].double() >= threshold
        return prediction | {key: prediction[key][is_kept] for key in ("matches", "confidence")}

    def _describe_features(self, are_given: bool) -> dict[str, Any]:
        if self.extractor is None:
            return {"features": "none"}
        source = {"features": "given"} if are_given else self.extractor.settings
        return source | {"keypoints": self.keypoints}

    def _features(self, sample: Sample, side: int) -> Features:
        assert self.extractor is not None
        limit = min(sample.get("keypoints", self.keypoints), self.keypoints)
        if (given := sample.get(f"features{side}")) is None:
            use_cache = self.cache and not sample.get("is_transient", False)
            return self.extractor(picture_of(sample, side), limit, use_cache)
        if f"labels{side}" in sample:  # labels index the keypoints, so none may be dropped
            return dict(given)
        return strongest(given, limit)

    def _labelled_matches(self, sample: Sample) -> Prediction:
        if self.extractor is None:
            return _of_points(torch.zeros(0, 2), torch.zeros(0, 2), torch.zeros(0))
        features = [self._features(sample, side) for side in (0, 1)]
        batch = pad_pairs([sample], [features], self.scorer)
        (points,), (mask,) = batch["keypoints"], batch["mask"]
        partners = batch["labels"][0, 0] if "labels" in batch else torch.full(mask[0].shape, -1)
        return _of_keypoints(points, mask, partners, torch.ones(len(partners)))


def _of_keypoints(points: Tensor, mask: Tensor, partners: Tensor, confidence: Tensor) -> Prediction:
    # A NaN matches nothing. It is kept, so that it is reported.
    (rows,) = torch.nonzero((partners >= 0) | confidence.isnan(), as_tuple=True)
    return {
        "keypoints0": points[0, mask[0]],
        "keypoints1": points[1, mask[1]],
        "matches": torch.stack([rows, partners[rows]], dim=1),
        "confidence": confidence[rows].float(),
    }


def _of_points(points0: Tensor, points1: Tensor, confidence: Tensor) -> Prediction:
    if not points0.shape == points1.shape == (*confidence.shape, 2):
        shapes = ", ".join(str(tuple(part.shape)) for part in (points0, points1, confidence))
        raise InputError(f"match() gave {shapes} for a pair. Return (n, 2), (n, 2) and (n,).")
    return {
        "keypoints0": points0.float(),
        "keypoints1": points1.float(),
        "matches": torch.arange(len(confidence))[:, None].repeat(1, 2),
        "confidence": confidence.float(),
    }


def _arrays(prediction: Prediction) -> PairMatches:
    first, second, indices, confidence = (
        prediction[key].numpy() for key in ("keypoints0", "keypoints1", "matches", "confidence")
    )
    return PairMatches((first, second), indices, confidence)
