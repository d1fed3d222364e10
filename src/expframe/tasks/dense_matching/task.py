"""The dense matching task.

A sample has the target `image0`, the source `image1`, and the `flow` (2, H, W) as flow.py defines
it. It may have a mask `valid` (H, W).

The loss terms get `model(target, source)`. For evaluation, the model must be a `FlowEstimator`.
It always gets the source resized to the target's size.
"""

import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from expframe import Batch, ExportSpec, InputError, Sample, Terms
from expframe.data.io.image_pairs import image_pairs
from expframe.data.io.predictions import output_paths, write_predictions_file
from expframe.data.pixels import ByteImageTask, size_of, stack_images
from expframe.data.transforms import Resize
from expframe.models.layers import resize_map
from expframe.tasks.dense_matching.dis import Dis
from expframe.tasks.dense_matching.flow import flow_to_resized_source, resize_flow
from expframe.tasks.dense_matching.flow_files import write_flo
from expframe.tasks.dense_matching.metrics import DIRECTIONS, Record, measure_flow, summarize_flows
from expframe.tasks.dense_matching.networks import PdcNet
from expframe.tasks.dense_matching.pictures import draw_flow
from expframe.tasks.dense_matching.samples import flow_of, images_of, require_pair
from expframe.utils.files import write_atomically

log = logging.getLogger(__name__)

Prediction = dict[str, Tensor]
"""`flow` (2, H, W) into the source at its original size, and optionally `confidence` (H, W)."""

_WAY_BACK = (
    "target(x) = source(x + flow(x)), with pixel centres at whole numbers. In the source's own "
    "pixels that point is (x + flow(x) + 0.5) * its size / the input's size - 0.5."
)


@runtime_checkable
class FlowEstimator(Protocol):
    def estimate(self, target: Tensor, source: Tensor) -> dict[str, Tensor]:
        """`flow` (N, 2, H, W), and optionally `confidence` (N, H, W)."""


class DenseMatching(ByteImageTask):
    metrics = DIRECTIONS
    has_spatial_labels = True

    def check_sample(self, sample: Sample) -> None:
        require_pair(sample)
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
                "Training needs each pair's 'flow', all in one size. "
                "Use transforms=flow_cropped or transforms=flow_resized."
            )
        batch = batch | {"target": batch["image0"], "source": batch["image1"]}
        return terms(model(batch["target"], batch["source"]), batch, step)

    def predict(self, model: nn.Module, batch: Batch) -> Sequence[Prediction]:
        if not isinstance(model, FlowEstimator):
            raise InputError(f"{type(model).__name__} needs estimate(target, source). Add it.")
        predictions = []
        pairs = zip(batch["image0"], batch["image1"], batch["source_size"], strict=True)
        for target, source, size in pairs:
            found = {k: v[0].float() for k, v in model.estimate(target[None], source[None]).items()}
            flow = flow_to_resized_source(found["flow"], target.shape[1:], size.tolist())
            predictions.append(found | {"flow": flow})
        return predictions

    def measure(self, prediction: Prediction, sample: Sample) -> Record | None:
        return measure_flow(prediction["flow"], prediction.get("confidence"), *flow_of(sample))

    def metric_inputs(self, prediction: Prediction, sample: Sample) -> tuple[Any, Any] | None:
        """The flows (pixels, 2) where the truth is known."""
        flow, valid = flow_of(sample)
        predicted = prediction["flow"]
        return (
            (predicted[:, valid].T.contiguous(), flow[:, valid].T.contiguous())
            if valid.any()
            else None
        )

    def summarize(self, records: Sequence[Record | None]) -> dict[str, float]:
        if not any(records):
            raise InputError(f"None of the {len(records)} pairs has a known flow. Check the data.")
        return summarize_flows([record for record in records if record])

    def final_report(self, records: Sequence[Record | None], folder: Path) -> dict[str, Any]:
        if left_out := records.count(None):
            log.warning(
                "%d of %d pairs have no known flow and are left out.", left_out, len(records)
            )
        return {"pairs_left_out": left_out}

    def draw(self, prediction: Prediction | None, sample: Sample) -> Image.Image:
        target, source = images_of(sample)
        if prediction is not None and prediction["flow"].shape[1:] != target.shape[1:]:
            # The pipeline has resized both images, and the sample is as it was read.
            size = target.shape[1:]
            flow = resize_flow(prediction["flow"][None], size)[0]
            prediction = {k: resize_map(v, size) for k, v in prediction.items() if k != "flow"}
            prediction["flow"] = flow_to_resized_source(flow, size, source.shape[1:])
        return draw_flow(target, source, flow_of(sample) if "flow" in sample else None, prediction)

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
        write_predictions_file(folder, rows)

    def _resize_source(self, sample: Sample) -> Sample:
        require_pair(sample)
        size, source_size = (size_of(sample[key])[::-1] for key in ("image0", "image1"))
        pair = {"image0": sample["image0"], "image1": sample["image1"]}
        if source_size != size:
            pair["image1"] = Resize(size)({"image": sample["image1"]})["image"]
        if "flow" in sample:
            flow, pair["valid"] = flow_of(sample)
            pair["flow"] = flow_to_resized_source(flow, source_size, size)
        return pair | {"source_size": torch.tensor(source_size)}
