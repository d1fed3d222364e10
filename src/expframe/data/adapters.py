"""Albumentations and torchvision's v2 transforms, on a sample's image, boxes, masks and depth."""

import itertools
import os
import re
import warnings
from abc import abstractmethod
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from expframe.data import fields
from expframe.data.fields import Array
from expframe.data.geometry import View
from expframe.data.pixels import LazyImage, channels_first, is_lazy, pixels_of, size_of
from expframe.errors import InputError
from expframe.interfaces.task import Sample
from expframe.interfaces.transform import SampleTransform

os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")  # importing it would ask the internet

_ROUNDING = 0.01  # in pixels: what may be left of a box that was cropped away
_V2 = "torchvision.transforms.v2"
_MOVING = re.compile("Affine|Augment|AugMix|Crop|Elastic|Flip|Pad|Perspective|Rotation|ZoomOut")
_RESIZING = re.compile("(Resize|MaxSize|ShortestSize|ScaleJitter|BoundingBoxes)$")


def moves_pixels(step: Any) -> bool:
    """Whether a step of one of these libraries does more to the geometry than a resize."""
    for part in _parts_of(step):
        names = [kind.__name__ for kind in type(part).__mro__]
        if "DualTransform" in names and not _RESIZING.search(names[0]):  # Albumentations' geometry
            return True
        if _is_from(part, "torchvision.") and _MOVING.search(names[0]):
            return True
    return False


def _needs_labels(step: Any) -> bool:
    """Unless it only changes colours, which a user's subclass of v2's `Transform` may not."""
    kinds = [type(part) for part in _parts_of(step) if _is_from(part, (_V2, "albumentations."))]
    is_known = all(kind.__module__.startswith((_V2, "albumentations.")) for kind in kinds)
    return moves_pixels(step) or not is_known or any(_RESIZING.search(k.__name__) for k in kinds)


def _parts_of(step: Any) -> list[Any]:
    inner = getattr(step, "transforms", None)
    parts = map(_parts_of, inner) if isinstance(inner, Iterable) else []
    return [step, *itertools.chain(*parts)]


def adapted(step: Any, moves_depth: bool) -> Any:
    if _is_from(step, "albumentations."):
        return Albumentations(step, moves_depth)
    return TorchvisionV2(step, moves_depth) if _is_from(step, _V2) else step


def _is_from(step: Any, package: str | tuple[str, ...]) -> bool:
    return any(kind.__module__.startswith(package) for kind in type(step).__mro__)


class Adapter(SampleTransform):
    def __init__(self, step: Any, moves_depth: bool) -> None:
        self.transforms, self._moves_depth = [step], moves_depth
        self._needs_labels = _needs_labels(step)

    @abstractmethod
    def run(self, image: Any, planes: Array, boxes: Array | None) -> tuple[Any, Array, Array]:
        """The maps come as `planes` (P, H, W). A box's fifth column says which one it is."""

    def __call__(self, sample: Sample) -> Sample:
        if "image" not in sample or (sample.keys() & {"K", "keypoints"} and self._needs_labels):
            raise InputError(
                f"{type(self.transforms[0]).__name__} moves one 'image' with its boxes, masks and "
                f"depth, and the sample has {', '.join(sample)}. Use expframe's transforms."
            )
        if not self._needs_labels:
            return sample | {"image": self.run(sample["image"], np.empty(0), None)[0]}
        whole = View(*(size := size_of(sample["image"])))
        maps = fields.maps_of(sample, "")
        if not self._moves_depth:  # in evaluation, it is scored at its own size
            maps.pop("depth", None)
        stacks = [fields.move_map(m, whole, size).reshape(-1, *size[::-1]) for m in maps.values()]
        planes = np.concatenate([np.empty((0, *size[::-1])), *stacks], dtype=np.float32)
        boxes = np.asarray(sample.get("boxes", []), np.float64).reshape(-1, 4)
        if len(broken := boxes[~(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]):
            raise InputError(f"The box {broken[0].tolist()} has no area. Give its corners.")
        numbered = np.column_stack([boxes, np.arange(len(boxes))]) if "boxes" in sample else None
        image, planes, boxes = self.run(sample["image"], planes, numbered)

        sample = sample | {"image": image}
        if maps or numbered is not None or "frame" in sample:
            sample = fields.with_frame(sample, "", whole.resize(*size_of(image)), size)
        for (key, values), stack in zip(maps.items(), stacks, strict=True):
            moved, planes = planes[: len(stack)].astype(values.dtype), planes[len(stack) :]
            shape = values.shape[:-2] + moved.shape[1:]
            sample[key] = fields.like(sample[key], moved.reshape(shape))
        if numbered is not None:
            boxes = boxes[(boxes[:, 2:4] - boxes[:, :2] > _ROUNDING).all(axis=1)]
            sample = fields.select_objects(sample, "", boxes[:, 4].astype(int))
            sample["boxes"] = fields.like(sample["boxes"], boxes[:, :4].copy())
        return sample


class Albumentations(Adapter):
    def __init__(self, step: Any, moves_depth: bool) -> None:
        import albumentations

        super().__init__(step, moves_depth)
        if getattr(step, "processors", None):
            raise InputError(
                "Drop Compose's bbox_params and keypoint_params: expframe sets its own."
            )
        with warnings.catch_warnings(action="ignore"):  # of boxes that a step leaves alone
            boxes = albumentations.BboxParams("pascal_voc", clip=True)
            self._compose = albumentations.Compose([step], boxes)

    def run(self, image: Any, planes: Array, boxes: Array | None) -> tuple[Any, Array, Array]:
        pixels, masks = pixels_of(image).copy(), {"masks": planes} if len(planes) else {}
        out = self._compose(image=pixels, bboxes=[] if boxes is None else boxes, **masks)
        is_picture = isinstance(image := out["image"], np.ndarray) and image.dtype == pixels.dtype
        image = LazyImage.of(pixels_of(image)) if is_picture else channels_first(image)
        return image, np.asarray(out.get("masks", planes)), np.reshape(out["bboxes"], (-1, 5))


class TorchvisionV2(Adapter):
    def run(self, image: Any, planes: Array, boxes: Array | None) -> tuple[Any, Array, Array]:
        from torchvision import tv_tensors

        if is_lazy(image) and (image.channels > 3 or pixels_of(image).dtype != np.uint8):
            image = channels_first(image)  # as PIL, it would lose its depth
        if boxes is None and not len(planes):
            return self.transforms[0](image), planes, np.empty((0, 5))
        parts = {"image": image, "masks": [tv_tensors.Mask(plane) for plane in planes]}
        if boxes is not None:
            corners = {"format": "XYXY", "canvas_size": size_of(image)[::-1]}
            parts["boxes"] = tv_tensors.BoundingBoxes(boxes[:, :4], **corners)
            parts["labels"] = torch.from_numpy(boxes[:, 4])
        out = self.transforms[0](parts)
        moved = np.column_stack([out.get("boxes", []), out.get("labels", [])])
        shape = (len(planes), *size_of(out["image"])[::-1])
        return out["image"], np.reshape([mask.numpy() for mask in out["masks"]], shape), moved
