"""The dense matching task.

A sample has the target `image0`, the source `image1`, and the `flow` (2, H, W) as flow.py defines
it. It may have a mask `valid` (H, W).

A model gives its loss terms `model(target, source)`, and `model.estimate(target, source)` gives a
dict with `flow` and perhaps `confidence`. It always gets the source in the target's size.
"""

import io
import logging
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from expframe import Batch, ExportSpec, InputError, Sample, Task, Terms
from expframe.data.image_pairs import ImagePairs
from expframe.data.outputs import output_paths, write_predictions_file
from expframe.files import write_atomically
from expframe.models.layers import resize
from expframe.tasks.dense_matching.flow import into_resized_source, resize_flow, resize_images
from expframe.tasks.dense_matching.flow_files import write_flo
from expframe.tasks.dense_matching.metrics import DIRECTIONS, Record, measure_flow, summarize_flows
from expframe.tasks.dense_matching.pictures import draw_flow
from expframe.tasks.dense_matching.samples import images_of, truth_of

log = logging.getLogger(__name__)

Prediction = dict[str, Tensor]
"""`flow` (2, H, W) into the source's own pixels, and perhaps `confidence` (H, W)."""


class DenseMatching(Task):
    metrics: Mapping[str, Literal["higher", "lower"]] = DIRECTIONS
    has_spatial_labels = True

    def check_sample(self, sample: Sample) -> None:
        images_of(sample)
        truth_of(sample)

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """Each key is one tensor, or a list if the pairs differ in size."""
        pairs = [self._in_one_size(sample) for sample in samples]
        is_one_size = len({pair["target"].shape for pair in pairs}) == 1
        lists = {key: [pair[key] for pair in pairs] for key in pairs[0]}
        return {
            key: torch.stack(values) if is_one_size else values for key, values in lists.items()
        }

    def loss(self, model: nn.Module, batch: Batch, step: int, terms: Terms) -> dict[str, Tensor]:
        if not isinstance(batch.get("flow"), Tensor):
            raise InputError(
                "Training needs each pair's 'flow', all in one size. "
                "Use transforms=flow_cropped or transforms=flow_resized."
            )
        return terms(model(batch["target"], batch["source"]), batch, step)

    def predict(self, model: nn.Module, batch: Batch) -> Sequence[Prediction]:
        if not callable(estimate := getattr(model, "estimate", None)):
            raise InputError(f"{type(model).__name__} needs estimate(target, source). Add it.")
        predictions = []
        pairs = zip(batch["target"], batch["source"], batch["source_size"], strict=True)
        for target, source, size in pairs:
            found = {k: v[0].float() for k, v in estimate(target[None], source[None]).items()}
            flow = into_resized_source(found["flow"], target.shape[1:], size.tolist())
            predictions.append(found | {"flow": flow})
        return predictions

    def measure(self, prediction: Prediction, sample: Sample) -> Record | None:
        return measure_flow(prediction["flow"], prediction.get("confidence"), *truth_of(sample))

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
            flow = into_resized_source(
                resize_flow(prediction["flow"][None], size)[0], size, source.shape[1:]
            )
            others = {
                k: resize(v[None, None], size)[0, 0] for k, v in prediction.items() if k != "flow"
            }
            prediction = others | {"flow": flow}
        return draw_flow(target, source, truth_of(sample) if "flow" in sample else None, prediction)

    def export_spec(self, model: nn.Module, batch: Batch) -> ExportSpec:
        if reason := getattr(model, "not_exportable", None):
            raise InputError(f"{type(model).__name__} cannot be exported or quantised: {reason}.")
        alike = [
            n for n, own in enumerate(batch["target"]) if own.shape == batch["target"][0].shape
        ]
        return ExportSpec(
            {key: torch.stack([batch[key][n] for n in alike]) for key in ("target", "source")},
            method="estimate",
            not_quantizable="correlations and sub-pixel warps need more than eight bits",
        )

    def read_inputs(self, paths: Sequence[Path]) -> Mapping[str, Sample]:
        return ImagePairs(paths)

    def write_predictions(self, predictions: Mapping[str, Prediction], folder: Path) -> None:
        flows, confidences = (
            output_paths(predictions, folder, e) for e in ("flow.flo", "confidence.npy")
        )
        rows = []
        for name, prediction in predictions.items():
            write_flo(flows[name], prediction["flow"])
            rows.append({"input": name, "flow": flows[name].name})
            if "confidence" in prediction:
                np.save(buffer := io.BytesIO(), prediction["confidence"].numpy())
                write_atomically(confidences[name], buffer.getvalue())
                rows[-1]["confidence"] = confidences[name].name
        write_predictions_file(folder, rows)

    def _in_one_size(self, sample: Sample) -> dict[str, Tensor]:
        target, source = images_of(sample)
        size, source_size = target.shape[1:], source.shape[1:]
        pair = {"target": target, "source": resize_images(source[None], size)[0]}
        if "flow" in sample:
            flow, pair["valid"] = truth_of(sample)
            pair["flow"] = into_resized_source(flow, source_size, size)
        return pair | {"source_size": torch.tensor(source_size)}
