"""The dense matching task.

A sample has the target `image0`, the source `image1`, and the `flow` (2, H, W) as flow.py defines
it. It may have a mask `valid` (H, W). In place of the flow it may have a `pose` with `K0`, `K1`,
`depth0` and `depth1`. Under a pose or a `homography`, the flow's confident matches are scored too.

The loss terms get `model(target, source)`. For evaluation, the model must be a `FlowEstimator`.
It always gets the source resized to the target's size.
"""

import io
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from expframe import Batch, ExportSpec, Findings, InputError, Sample, Terms
from expframe.data.io.decoding import open_image
from expframe.data.io.predictions import output_paths, write_predictions_file
from expframe.data.pixels import ByteImageTask, size_of, stack_images
from expframe.data.transforms import Resize
from expframe.matching import metrics as matching
from expframe.matching.analysis import MATCHES_BY_DISPLACEMENT, displacement_sums
from expframe.matching.estimators import Estimator
from expframe.matching.geometry import MatchedPoints, PairMatches, answer_size
from expframe.matching.hloc_files import write_hloc_files
from expframe.matching.inputs import are_listed, image_pairs
from expframe.matching.pictures import draw_matches
from expframe.matching.scoring import PairScore, Scorer, Thresholds
from expframe.models.layers import resize_map
from expframe.tasks.dense_matching.analysis import FLOW_BY_DISPLACEMENT, flow_sums
from expframe.tasks.dense_matching.dis import Dis
from expframe.tasks.dense_matching.flow import flow_to_resized_source, resize_flow
from expframe.tasks.dense_matching.flow_files import write_flo
from expframe.tasks.dense_matching.matches import confident_matches
from expframe.tasks.dense_matching.metrics import (
    DIRECTIONS,
    FlowRecord,
    measure_flow,
    summarize_flows,
)
from expframe.tasks.dense_matching.networks import PdcNet
from expframe.tasks.dense_matching.pictures import draw_flow
from expframe.tasks.dense_matching.samples import flow_of, has_flow, require_pair
from expframe.utils.constraints import Probability
from expframe.utils.files import write_atomically

log = logging.getLogger(__name__)

Prediction = dict[str, Tensor]
"""`flow` (2, H, W) into the source at its original size, and optionally `confidence` (H, W)."""

_WAY_BACK = (
    "target(x) = source(x + flow(x)), with pixel centres at whole numbers. In the source's own "
    "pixels that point is (x + flow(x) + 0.5) * its size / the input's size - 0.5."
)


@dataclass(frozen=True)
class Record:
    flow: FlowRecord | None
    score: PairScore | None
    is_left_out: bool  # for want of a pixel whose flow is known


@runtime_checkable
class FlowEstimator(Protocol):
    """What the dense matching task asks of a model."""

    def estimate(self, target: Tensor, source: Tensor) -> dict[str, Tensor]:
        """`flow` (N, 2, H, W), and optionally `confidence` (N, H, W)."""


class DenseMatching(ByteImageTask):
    """A prediction is the `flow` from the first image into the second, and maybe a `confidence`."""

    metrics = DIRECTIONS | matching.DIRECTIONS
    has_spatial_labels = True
    images_per_sample = 2

    def __init__(
        self,
        matches: PositiveInt = 5000,
        min_confidence: Probability = 0.1,
        pixel_tolerance: PositiveFloat = 3,
        epipolar_tolerance: PositiveFloat = 0.005,
        pose_ransac_pixels: Thresholds | None = None,
        homography_ransac_pixels: Thresholds | None = None,
        protocol: str | None = None,
        estimator: Estimator = "opencv",
        orders: PositiveInt = 1,
    ) -> None:
        self.matches, self.min_confidence = matches, min_confidence
        ransac = pose_ransac_pixels, homography_ransac_pixels
        self.scorer = Scorer(
            pixel_tolerance, epipolar_tolerance, protocol, estimator, *ransac, orders
        )

    def check_sample(self, sample: Sample) -> None:
        self._require_scorable(sample)
        if not self._scores_matches(sample):
            flow_of(sample)

    def collate_bytes(self, samples: Sequence[Sample]) -> Batch:
        """Each key is one tensor, or a list if the pairs differ in size."""
        pairs = [self._resize_source(sample) for sample in samples]
        batch: Batch = {
            key: stack_images([p.pop(key) for p in pairs]) for key in ("image0", "image1")
        }
        combine = list if isinstance(batch["image0"], list) else torch.stack
        return batch | {key: combine([pair[key] for pair in pairs]) for key in pairs[0]}

    def loss(self, model: nn.Module, batch: Batch, step: int, terms: Terms) -> dict[str, Tensor]:
        if not isinstance(batch.get("flow"), Tensor):
            raise InputError(
                "Training needs each pair's 'flow', or its pose and depth, all in one size. "
                "Use transforms=flow_cropped or transforms=flow_resized."
            )
        batch = batch | {"target": batch["image0"], "source": batch["image1"]}
        return terms(model(batch["target"], batch["source"]), batch, step)

    def predict(self, model: nn.Module, batch: Batch) -> Sequence[Prediction]:
        if not isinstance(model, FlowEstimator):
            raise InputError(f"{type(model).__name__} needs estimate(target, source). Add it.")
        predictions = []
        for target, source, sizes in zip(
            batch["image0"], batch["image1"], batch["sizes"], strict=True
        ):
            found = {k: v[0].float() for k, v in model.estimate(target[None], source[None]).items()}
            predictions.append(_at_sizes(found, *sizes.tolist()))
        return predictions

    def measure(self, prediction: Prediction, sample: Sample) -> Record:
        self._require_scorable(sample)
        flow = score = None
        if has_flow(sample) or not self._scores_matches(sample):
            flow = measure_flow(prediction["flow"], prediction.get("confidence"), *flow_of(sample))
        if self._scores_matches(sample):
            score = self.scorer.score(self._matches(prediction, sample), sample)
        return Record(flow, score, is_left_out=has_flow(sample) and flow is None)

    def metric_inputs(self, prediction: Prediction, sample: Sample) -> tuple[Any, Any] | None:
        """The flows (pixels, 2) where the truth is known."""
        if not has_flow(sample):
            raise InputError(
                "The config's metrics need a true flow. Set each to null for this data."
            )
        flow, valid = flow_of(sample)
        predicted = prediction["flow"]
        return (
            (predicted[:, valid].T.contiguous(), flow[:, valid].T.contiguous())
            if valid.any()
            else None
        )

    def summarize(self, records: Sequence[Record]) -> dict[str, float]:
        if all(record.is_left_out for record in records):
            raise InputError(f"None of the {len(records)} pairs has a known flow. Check the data.")
        flows, scores = [r.flow for r in records if r.flow], [r.score for r in records if r.score]
        metrics = summarize_flows(flows) if flows else {}
        return metrics | (matching.summarize_scores(scores) if scores else {})

    def final_report(self, records: Sequence[Record], folder: Path) -> dict[str, Any]:
        if left_out := sum(record.is_left_out for record in records):
            log.warning(
                "%d of %d pairs have no known flow and are left out.", left_out, len(records)
            )
        scores = [record.score for record in records if record.score]
        report = matching.report_scores(scores, self.scorer) if scores else {}
        return report | {"pairs_left_out": left_out}

    def examine(self, prediction: Prediction, sample: Sample) -> tuple[Any, Any]:
        of_flow = flow_sums(prediction["flow"], *flow_of(sample)) if has_flow(sample) else None
        if not self._scores_matches(sample):
            return of_flow, None
        return of_flow, displacement_sums(self.scorer, self._matches(prediction, sample), sample)

    def analyze(self, records: Sequence[Record], details: Sequence[tuple[Any, Any]]) -> Findings:
        flows, matches = zip(*details, strict=True)
        return Findings(
            sections=FLOW_BY_DISPLACEMENT.table(flows) + MATCHES_BY_DISPLACEMENT.table(matches)
        )

    def draw(self, prediction: Prediction | None, sample: Sample) -> Image.Image:
        if prediction is not None and not has_flow(sample) and self._scores_matches(sample):
            matches = self._matches(prediction, sample)
            return draw_matches(sample, matches, self.scorer.is_right(matches, sample))
        truth = flow_of(sample) if has_flow(sample) else None
        return draw_flow(sample["image0"], sample["image1"], truth, prediction)

    def export_spec(self, model: nn.Module, batch: Batch) -> ExportSpec:
        refusal = f"{type(model).__name__} cannot be exported or quantised"
        if isinstance(model, Dis):
            raise InputError(f"{refusal}: it is OpenCV's code, and no network.")
        if isinstance(model, PdcNet) and model.inference != "direct":
            raise InputError(f"{refusal}: OpenCV fits its homography. Add model.inference=direct.")
        shapes = [target.shape for target in batch["image0"]]
        alike = [n for n, shape in enumerate(shapes) if shape == shapes[0]]
        return ExportSpec(
            {
                "target": torch.stack([batch["image0"][n] for n in alike]),
                "source": torch.stack([batch["image1"][n] for n in alike]),
            },
            method="estimate",
            metadata={"way_back": _WAY_BACK},
            not_quantizable="correlations and sub-pixel warps need more than eight bits",
        )

    def read_inputs(self, paths: Sequence[Path]) -> Mapping[str, Sample]:
        return image_pairs(paths)

    def write_predictions(self, predictions: Mapping[str, Prediction], folder: Path) -> None:
        flows = output_paths(predictions, folder, "flow.flo")
        confidences = output_paths(predictions, folder, "confidence.npy")
        rows = []
        for name, prediction in predictions.items():
            write_flo(flows[name], prediction["flow"])
            rows.append({"input": name, "flow": flows[name].name})
            if "confidence" in prediction:
                np.save(buffer := io.BytesIO(), prediction["confidence"].numpy())
                write_atomically(confidences[name], buffer.getvalue())
                rows[-1]["confidence"] = confidences[name].name
        if are_listed(predictions):
            write_hloc_files(
                folder, ((n, self._listed_matches(n, p)) for n, p in predictions.items())
            )
        write_predictions_file(folder, rows)

    def as_row(self, prediction: Prediction) -> dict[str, Any]:
        flow = prediction["flow"].flatten(1)
        return {
            "median_flow": flow.median(1).values.tolist(),
            "longest": float(flow.norm(dim=0).max()),
        }

    def _listed_matches(self, pair: Any, prediction: Prediction) -> PairMatches:
        found = self._matches(prediction, {"image1": open_image(pair.images[1].file)})
        indices = np.arange(len(found))[:, None].repeat(2, axis=1)
        return PairMatches((found.points0, found.points1), indices, found.confidence)

    def _require_scorable(self, sample: Sample) -> None:
        require_pair(sample)
        if sample.keys() & {"features0", "matches"}:
            raise InputError("A dense matcher takes no features. Drop dataset.features_file.")
        if self.scorer.protocol and not self._scores_matches(sample):
            raise InputError("task.protocol is for a pose or a homography, not a flow. Drop it.")

    def _scores_matches(self, sample: Sample) -> bool:
        return "flow" not in sample and self.scorer.protocol_of(sample) is not None

    def _matches(self, prediction: Prediction, sample: Sample) -> MatchedPoints:
        flow, confidence = prediction["flow"], prediction.get("confidence")
        size = size_of(sample["image1"])
        return confident_matches(flow, confidence, size, self.min_confidence, self.matches)

    def _resize_source(self, sample: Sample) -> Sample:
        """`sizes` has the (height, width) of the target and the source for the prediction."""
        require_pair(sample)
        sizes = [size_of(sample[key])[::-1] for key in ("image0", "image1")]
        pair = {"image0": sample["image0"], "image1": sample["image1"]}
        if has_flow(sample):
            flow, pair["valid"] = flow_of(sample)
            pair["flow"] = flow_to_resized_source(flow, sizes[1], sizes[0])
        else:
            target_alone = {key: value for key, value in sample.items() if key != "image1"}
            pair["image0"] = self.scorer.resized(target_alone)["image0"]
        if (size := size_of(pair["image0"])[::-1]) != sizes[1]:
            pair["image1"] = Resize(size)({"image": sample["image1"]})["image"]
        return pair | {"sizes": torch.tensor([answer_size(sample, n)[::-1] for n in (0, 1)])}


def _at_sizes(found: Prediction, target: Sequence[int], source: Sequence[int]) -> Prediction:
    """From a prediction for two images of one size, to one for them at these."""
    if found["flow"].shape[1:] != tuple(target):
        others = {key: resize_map(value, target) for key, value in found.items() if key != "flow"}
        found = {"flow": resize_flow(found["flow"][None], target)[0], **others}
    return found | {"flow": flow_to_resized_source(found["flow"], target, source)}
