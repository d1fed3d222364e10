"""The depth task.

A sample has an `image` and its `depth` (H, W) in metres, in which 0, NaN and infinity mean missing.
It may have the `max_depth` and `crop` under which its data set is scored.
"""

import logging
import statistics
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.utils.data import default_collate

from expframe import Batch, ExportSpec, Findings, InputError, Sample, Terms
from expframe.data.drawing import to_picture
from expframe.data.io.decoding import read_image
from expframe.data.io.images import single_images
from expframe.data.io.predictions import output_paths, write_predictions_file
from expframe.data.pixels import ByteImageTask, image_keys, size_of, stack_images
from expframe.data.posed.cameras import Array, Intrinsics, camera_matrix, size_defect
from expframe.data.posed.reprojection import DepthMap
from expframe.data.transforms import Size, height_and_width
from expframe.interfaces.findings import Bins
from expframe.models.layers import resize_map
from expframe.tasks.depth.losses import depth_of
from expframe.tasks.depth.metrics import DIRECTIONS, Alignment, Crop, EvalProtocol, inverse
from expframe.tasks.depth.pictures import Colormap, draw_depth
from expframe.tasks.depth.point_cloud import as_ply
from expframe.tasks.depth.samples import LabelFormat, sample_depth
from expframe.utils.files import write_atomically

log = logging.getLogger(__name__)

Prediction = dict[str, Any]
"""`depth` at the model's size, and the `frame` (width, height) of the image as it was read."""
Record = tuple[EvalProtocol, dict[str, float] | None]

_MAX_LEVEL = 2**16 - 2  # of a PNG, in which 0 and the largest value mean missing
_DEFAULT_FORMAT = LabelFormat(units_per_metre=256, is_whole=True)  # for data that has no files
_BY_DISTANCE = Bins(
    "Error by distance",
    "Over the scored pixels of all images.",
    "metres",
    "pixels",
    (0, 1, 2, 3, 4, 6, 8, 10, 20, 40, 80),
    ["abs_rel", "delta1", "mean error"],
)


class DepthEstimator(Protocol):
    """What the depth task asks of a model."""

    def forward(self, images: Tensor) -> Tensor | Mapping[str, Tensor]:
        """Metres (N, H, W), at any resolution, or a dict with them as `depth`."""


class Depth(ByteImageTask):
    """A prediction is a map of depths in metres."""

    metrics = DIRECTIONS
    has_spatial_labels = True

    def __init__(
        self,
        min_depth: PositiveFloat = 0.001,
        max_depth: PositiveFloat | None = None,
        crop: Crop | None = None,
        median_scaling: bool = False,
        size: Size | None = None,
        colormap: Colormap = "plasma",
        png_scale: PositiveFloat | None = None,
        label_format: LabelFormat = _DEFAULT_FORMAT,
        align: Alignment | None = None,
        flip: bool = False,
        intrinsics: Intrinsics | None = None,
    ) -> None:
        if align and median_scaling:
            raise InputError("task.align finds the scale itself. Set task.median_scaling=false.")
        self.align, self.flip, self.intrinsics = align, flip, intrinsics
        self.min_depth, self.max_depth, self.crop = min_depth, max_depth, crop
        self.median_scaling, self.size = median_scaling, height_and_width(size) if size else None
        self.colormap, self.label_format = colormap, label_format
        if png_scale:
            self.label_format = LabelFormat(units_per_metre=png_scale, is_whole=True)

    @staticmethod
    def read_facts(dataset: Any) -> dict[str, Any]:
        return {"label_format": dataset.label_format} if hasattr(dataset, "label_format") else {}

    def check_sample(self, sample: Sample) -> None:
        sample_depth(sample)

    def collate_bytes(self, samples: Sequence[Sample]) -> Batch:
        """Tensors are stacked where their shapes agree, and all else is left as lists."""
        converted = [
            {"frame": size_of(s["image"]), **s}
            | ({"depth": sample_depth(s)} if "depth" in s else {})
            for s in samples
        ]
        shared = [key for key in converted[0] if all(key in sample for sample in converted)]
        batch: Batch = {key: [sample[key] for sample in converted] for key in shared}
        for key, values in batch.items():
            if key in image_keys(batch):
                batch[key] = stack_images(values)
            elif all(isinstance(v, Tensor) and v.shape == values[0].shape for v in values):
                batch[key] = default_collate(values)
        if not isinstance(batch["image"], Tensor):
            raise InputError("The images of a batch differ in size. Resize them in transforms.")
        return batch

    def loss(self, model: nn.Module, batch: Batch, step: int, terms: Terms) -> dict[str, Tensor]:
        if not isinstance(batch.get("depth"), Tensor):
            raise InputError(
                "Training needs each sample's 'depth', all in one size. In transforms.train, use "
                "RandomScale, or Resize with with_depth=true."
            )
        return terms(model(batch["image"]), batch, step)

    def predict(self, model: nn.Module, batch: Batch) -> Sequence[Prediction]:
        if getattr(model, "is_relative", False) and not self.align:
            raise InputError(
                "This model gives depth only up to a scale and a shift. Add task.align=disparity "
                "to use it so, or model.output=disparity to train it to give metres."
            )
        depths = depth_of(model(batch["image"]))
        if self.flip:
            both = torch.stack([depths, depth_of(model(batch["image"].flip(-1))).flip(-1)])
            depths = inverse(inverse(both).mean(0)) if self.align == "disparity" else both.mean(0)
        maps = zip(depths, batch["frame"], strict=True)
        return [{"depth": depth, "frame": frame} for depth, frame in maps]

    def metric_inputs(self, prediction: Prediction, sample: Sample) -> tuple[Any, Any] | None:
        pixels = self._protocol(sample).scored_pixels(prediction["depth"], sample_depth(sample))
        return pixels and (pixels[0].float(), pixels[1].float())

    def measure(self, prediction: Prediction, sample: Sample) -> Record:
        protocol = self._protocol(sample)
        return protocol, protocol.errors(prediction["depth"], sample_depth(sample))

    def summarize(self, records: Sequence[Record]) -> dict[str, float]:
        scored = [errors for _, errors in records if errors is not None]
        if not scored:
            protocol = records[0][0]
            raise InputError(
                f"None of the {len(records)} images has a depth between {protocol.min_depth} and "
                f"{protocol.max_depth} m inside the crop '{protocol.crop}'. Check dataset.scale, "
                "task.max_depth and task.crop."
            )
        return {name: statistics.fmean(errors[name] for errors in scored) for name in DIRECTIONS}

    def final_report(self, records: Sequence[Record], folder: Path) -> dict[str, Any]:
        if left_out := sum(errors is None for _, errors in records):
            log.warning(
                "%d of %d images have no valid depth and are left out.", left_out, len(records)
            )
        protocol = asdict(records[0][0])
        if self.align is None:  # as baselines hold it
            del protocol["align"]
        return {"protocol": protocol, "images_left_out": left_out}

    def examine(self, prediction: Prediction, sample: Sample) -> Array | None:
        pixels = self._protocol(sample).scored_pixels(prediction["depth"], sample_depth(sample))
        if pixels is None:
            return None
        found, true = pixels
        is_close = torch.maximum(found / true, true / found) < 1.25
        return np.asarray(
            _BY_DISTANCE.sums(true, (found - true).abs() / true, is_close, found - true)
        )

    def analyze(self, records: Sequence[Record], details: Sequence[Array | None]) -> Findings:
        return Findings(sections=_BY_DISTANCE.table(details))

    def draw(self, prediction: Prediction | None, sample: Sample) -> Image.Image:
        return draw_depth(
            sample["image"],
            sample_depth(sample) if "depth" in sample else None,
            None if prediction is None else prediction["depth"],
            self.colormap,
            self.max_depth or sample.get("max_depth"),
        )

    def export_spec(self, model: nn.Module, batch: Batch) -> ExportSpec:
        way_back = "Resize depth to the image's size, as OpenCV's INTER_LINEAR does."
        if self.flip:
            way_back += " Average it with the mirrored depth of the mirrored image."
        metadata = {"unit": "metre", "way_back": way_back}
        return ExportSpec({"image": batch["image"]}, ["depth"], metadata=metadata, free_size=True)

    def read_inputs(self, paths: Sequence[Path]) -> Mapping[str, Sample]:
        return single_images(paths)

    def write_predictions(self, predictions: Mapping[str, Prediction], folder: Path) -> None:
        """As the data set stores depth, which is 16-bit PNG if all depths fit, and in metres."""
        scale = self.label_format["units_per_metre"]
        fits = all(p["depth"].max() * scale <= _MAX_LEVEL for p in predictions.values())
        is_png = self.label_format["is_whole"] and fits
        endings = {"depth": "depth.png" if is_png else "depth.npy"}
        endings["metres"] = "metres.npy" if is_png or scale != 1 else "depth.npy"
        endings |= {"points": "points.ply"} if self.intrinsics else {}
        paths = {key: output_paths(predictions, folder, ending) for key, ending in endings.items()}
        for name, prediction in predictions.items():
            metres = self.in_input_pixels(prediction)["depth"].numpy()
            np.save(paths["metres"][name], metres)
            if self.intrinsics:
                cloud = _point_cloud(name, metres, camera_matrix(*self.intrinsics))
                write_atomically(paths["points"][name], cloud)
            # In place where that spares the caller's, as these are 400 MB for a large photo.
            is_callers = np.may_share_memory(metres, prediction["depth"].numpy())
            levels = np.multiply(metres, scale, out=None if is_callers else metres)
            if is_png:
                levels = levels.round(out=levels).clip(1, out=levels).astype(np.uint16)
                Image.fromarray(levels).save(paths["depth"][name])
            else:
                np.save(paths["depth"][name], levels)
        rows = [{"input": n, **{key: paths[key][n].name for key in paths}} for n in predictions]
        write_predictions_file(folder, rows, units_per_metre=scale)

    def as_row(self, prediction: Prediction) -> dict[str, Any]:
        depth = prediction["depth"]
        figures = {"nearest": depth.min(), "median": depth.median(), "farthest": depth.max()}
        return {name: float(metres) for name, metres in figures.items()}

    def in_input_pixels(self, prediction: Prediction) -> Prediction:
        return prediction | {"depth": resize_map(prediction["depth"], prediction["frame"][::-1])}

    def _protocol(self, sample: Sample) -> EvalProtocol:
        return EvalProtocol(
            self.min_depth,
            self.max_depth or sample.get("max_depth", 80.0),
            self.crop or sample.get("crop", "none"),
            self.median_scaling,
            self.size,
            self.align,
        )


def _point_cloud(name: str, metres: Array, camera: Array) -> bytes:
    image = to_picture(read_image(Path(name)))
    if defect := size_defect(image.size, camera):
        raise InputError(f"task.intrinsics does not fit {name}: {defect}")
    return as_ply(DepthMap(metres, camera), image)
