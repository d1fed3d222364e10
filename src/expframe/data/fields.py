"""What a sample's fields are, going by their keys, and how each moves with its image. A key's
number names the image: `depth1` belongs to `image1`, and `depth` to `image`."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image

from expframe.data.geometry import Matrix, View, between_centres
from expframe.errors import InputError
from expframe.interfaces.task import Sample

Array = NDArray[Any]
Size = tuple[int, int]

MAPS = ("mask", "masks", "depth")
"""(..., H, W), of any resolution. Their values are copied, and never blended."""
_MOVING = {*MAPS, "boxes", "keypoints", "K", "flow", "homography"}
_OF_EACH_BOX = ("boxes", "labels", "crowd", "difficult", "areas", "masks")


def has_labels_to_move(sample: Sample) -> bool:
    return any(str(key).rstrip("0123456789") in _MOVING for key in sample)


def move_labels(sample: Sample, views: Mapping[str, View], sizes: Mapping[str, Size]) -> Sample:
    """`views` and the `sizes` that the images had are by the keys' numbers."""
    sample = dict(sample)
    for number, view in views.items():
        for key, values in maps_of(sample, number).items():
            moved = move_map(values, view, sizes[number])
            if key.startswith("depth") and view.depth_factor != 1:
                moved = moved * np.float32(view.depth_factor)
            sample[key] = like(sample[key], moved)
        sample = move_points(sample, number, view, sizes[number])
    if {"0", "1"} <= views.keys():
        first, second = (between_centres(views[number].matrix) for number in "01")
        if "homography" in sample:
            sample["homography"] = second @ np.asarray(sample["homography"]) @ np.linalg.inv(first)
        if "flow" in sample:
            sample |= _move_flow(sample, views["0"], sizes["0"], first, second)
    return sample


def move_points(sample: Sample, number: str, view: View, size: Size) -> Sample:
    """Boxes count from a pixel's corner, and keypoints and the intrinsics `K` from its centre."""
    sample, matrix = with_frame(sample, number, view, size), between_centres(view.matrix)
    if (intrinsics := sample.get(f"K{number}")) is not None and np.shape(intrinsics) == (3, 3):
        sample[f"K{number}"] = like(intrinsics, matrix @ np.asarray(intrinsics))
    if (keypoints := sample.get(f"keypoints{number}")) is not None and np.ndim(keypoints) >= 2:
        points = np.asarray(keypoints).astype(np.float64)
        points[..., :2] = points[..., :2] @ matrix[:2, :2].T + matrix[:2, 2]
        sample[f"keypoints{number}"] = like(keypoints, points)
    if (key := f"boxes{number}") not in sample:
        return sample
    boxes, whole = np.asarray(sample[key], np.float64).reshape(-1, 4), np.array([[0, 0, *size]])
    is_sound = (boxes[:, 2:3] > boxes[:, :1]) & (
        boxes[:, 3:] > boxes[:, 1:2]
    )  # others are refused later
    moved, limits = move_boxes(boxes, view.matrix), np.tile(view.size, 2)
    sample[key] = like(sample[key], np.where(is_sound, moved, boxes))
    if np.allclose(move_boxes(whole, view.matrix), (0, 0, *view.size)):
        return sample
    # A crop keeps the objects whose centres it holds, and clips them.
    centres = (
        move_boxes(boxes.clip(0, np.tile(size, 2)), view.matrix).reshape(-1, 2, 2).mean(axis=1)
    )
    sample[key] = like(sample[key], np.where(is_sound, moved.clip(0, limits), boxes))
    return select_objects(
        sample, number, ((centres > 0) & (centres < view.size)).all(1) | ~is_sound[:, 0]
    )


def with_frame(sample: Sample, number: str, view: View, size: Size) -> Sample:
    """`frame` is the size of the image as it was read, and `from_frame` leads from its pixels."""
    earlier = sample.get(f"from_frame{number}")
    from_frame = view.matrix if earlier is None else view.matrix @ earlier
    return {f"frame{number}": size, **sample, f"from_frame{number}": from_frame}


def move_boxes(boxes: Array, matrix: Matrix) -> Array:
    corners = boxes[:, [[0, 1], [2, 1], [2, 3], [0, 3]]] @ matrix[:2, :2].T + matrix[:2, 2]
    return np.hstack([corners.min(axis=1), corners.max(axis=1)])


def select_objects(sample: Sample, number: str, kept: Array) -> Sample:
    keys = [name + number for name in _OF_EACH_BOX if name + number in sample]
    keys += [key for key in [f"keypoints{number}"] if np.ndim(sample.get(key, 0)) == 3]
    for key in keys:
        if len(sample[key]) != len(sample[keys[0]]):
            raise InputError(
                f"There are {len(sample[keys[0]])} boxes and {len(sample[key])} {key}."
            )
    return sample | {key: like(sample[key], np.asarray(sample[key])[kept]) for key in keys}


def maps_of(sample: Sample, number: str) -> dict[str, Array]:
    maps = {key: np.asarray(sample[key]) for name in MAPS if (key := name + number) in sample}
    return {k: m[..., 0] if m.shape[2:] == (1,) else m for k, m in maps.items() if m.ndim >= 2}


def move_map(values: Array, view: View, size: Size) -> Array:
    """What lies outside is 0."""
    height, width = values.shape[-2:]
    if values.ndim == 3 and values.shape[1::-1] == size != (width, height):
        raise InputError(f"A mask is {values.shape}. Put its channels first.")
    matrix = between_centres(view.matrix * (size[0] / width, size[1] / height, 1))[:2]
    planes = values.reshape(-1, height, width).astype(
        np.result_type(values, np.float32), copy=False
    )
    moved = [cv2.warpAffine(plane, matrix, view.size, flags=cv2.INTER_NEAREST) for plane in planes]
    return np.array(moved, values.dtype).reshape(*values.shape[:-2], *view.size[::-1])


def like(original: Any, values: Array) -> Any:
    """`values` in the container and with the precision that the data set chose."""
    if isinstance(original, Image.Image):
        return Image.fromarray(values)
    if values.dtype.kind == "f" and (dtype := np.asarray(original).dtype).kind == "f":
        values = values.astype(dtype, copy=False)
    return torch.from_numpy(values) if isinstance(original, torch.Tensor) else values


def _move_flow(sample: Sample, view: View, size: Size, first: Matrix, second: Matrix) -> Sample:
    if (flow := np.asarray(sample["flow"], np.float32)).shape != (2, *size[::-1]):
        raise InputError(f"The flow is {flow.shape}, and its first image is {size[0]}x{size[1]}.")
    valid = move_map(np.broadcast_to(np.asarray(sample.get("valid", True)), size[::-1]), view, size)
    grid = np.indices(view.size[::-1], np.float32)[::-1]
    drift = (second @ np.linalg.inv(first) - np.eye(3))[:2]  # of the two images against each other
    terms = np.concatenate([move_map(flow, view, size), grid, np.ones_like(grid[:1])])
    moved = np.einsum("ij,jhw->ihw", np.hstack([second[:2, :2], drift]).astype(np.float32), terms)
    return {"flow": torch.from_numpy(moved), "valid": torch.from_numpy(valid)}
