"""Pairs as one padded batch. Every tensor is (pairs, 2 images, N keypoints, ...):

`keypoints` in pixels; `positions`, which are those from the centre in units of the longer side,
perhaps augmented; `descriptors` of length 1; `scores`; `mask`, false on padding; and `labels`.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from expframe import Batch, InputError, Sample
from expframe.data.image_pairs import project
from expframe.tasks.sparse_matching.features import Features
from expframe.tasks.sparse_matching.geometry import Homography, Tolerances, geometry_of
from expframe.tasks.sparse_matching.labels import UNKNOWN, label_by_homography

_LEAST_SLOTS = 2
"""So that every model finds a nearest and a second nearest slot."""


def pad_pairs(
    samples: Sequence[Sample], features: Sequence[Sequence[Features]], tolerances: Tolerances
) -> Batch:
    if len(widths := {own["descriptors"].shape[1] for pair in features for own in pair}) > 1:
        raise InputError(f"The descriptors differ in length: {sorted(widths)}. Use one kind.")
    geometries, images = [], []
    for sample, (first, second) in zip(samples, features, strict=True):
        geometries.append(geometry := geometry_of(sample, first["size"], tolerances))
        one, other = _tensors(sample, first, 0), _tensors(sample, second, 1)
        if isinstance(geometry, Homography) and "labels0" not in sample:
            one["labels"], other["labels"] = label_by_homography(
                geometry,
                (one["keypoints"], other["keypoints"]),
                (one["descriptors"], other["descriptors"]),
            )
        images += [one, other]
    slots = max(_LEAST_SLOTS, *(len(image["mask"]) for image in images))
    batch: Batch = {
        key: _stacked([image[key] for image in images], slots, UNKNOWN if key == "labels" else 0)
        for key in images[0]
        if all(key in image for image in images)
    }
    return batch | {"geometry": geometries}


def _tensors(sample: Sample, features: Features, side: int) -> dict[str, Tensor]:
    points, size = np.asarray(features["keypoints"]), np.asarray(features["size"])
    positions = (points - (size - 1) / 2) / size.max()
    if f"position_warp{side}" in sample:
        positions = project(positions, sample[f"position_warp{side}"])
    tensors = {
        "keypoints": torch.tensor(points, dtype=torch.float32),
        "positions": torch.tensor(positions, dtype=torch.float32),
        "descriptors": F.normalize(torch.as_tensor(features["descriptors"]).float(), dim=1),
        "scores": torch.as_tensor(features["scores"]).float(),
        "mask": torch.ones(len(points), dtype=torch.bool),
    }
    if f"labels{side}" in sample:
        tensors["labels"] = torch.as_tensor(sample[f"labels{side}"]).long()
    return tensors


def _stacked(tensors: Sequence[Tensor], slots: int, filler: int) -> Tensor:
    padded = tensors[0].new_full((len(tensors), slots, *tensors[0].shape[1:]), filler)
    for row, tensor in zip(padded, tensors, strict=True):
        row[: len(tensor)] = tensor
    return torch.unflatten(padded, 0, (-1, 2))
