"""Pairs as one padded batch. Every tensor is (pairs, 2 images, N keypoints, ...).

The keys are `keypoints` in pixels; `positions`, which are the keypoints centred, divided by the
longer side and optionally augmented; unit-length `descriptors`; `scores`; `mask`, which is false on
padding; and `labels`. There are `scales` and `orientations` if the features have them.
"""

from collections.abc import Sequence

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from expframe import Batch, InputError, Sample
from expframe.data.io.image_pairs import project
from expframe.matching.scoring import Scorer
from expframe.matching.stored import Features
from expframe.tasks.sparse_matching.labels import UNKNOWN, Transfer

_MIN_KEYPOINTS = 2
"""Padding included, so that a ratio test always has a second nearest neighbour."""


def pad_pairs(
    samples: Sequence[Sample], features: Sequence[Sequence[Features]], scorer: Scorer
) -> Batch:
    if len(widths := {view["descriptors"].shape[1] for pair in features for view in pair}) > 1:
        raise InputError(f"The descriptors differ in length: {sorted(widths)}. Use one kind.")
    geometries, images = [], []
    for sample, (first, second) in zip(samples, features, strict=True):
        geometries.append(geometry := scorer.geometry_of(sample))
        one, other = _tensors(sample, first, 0), _tensors(sample, second, 1)
        keypoints = one["keypoints"].numpy(), other["keypoints"].numpy()
        if "labels0" not in sample and (transfer := Transfer.of(sample, geometry, *keypoints)):
            descriptors = one["descriptors"], other["descriptors"]
            one["labels"], other["labels"] = transfer.labels(scorer.pixel_tolerance, descriptors)
        images += [one, other]
    length = max(_MIN_KEYPOINTS, *(len(image["mask"]) for image in images))
    batch: Batch = {
        key: _pad_and_stack([i[key] for i in images], length, UNKNOWN if key == "labels" else 0)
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
    for key in features.keys() & {"scales", "orientations"}:
        tensors[key] = torch.as_tensor(features[key]).float()
    if f"labels{side}" in sample:
        tensors["labels"] = torch.as_tensor(sample[f"labels{side}"]).long()
    return tensors


def _pad_and_stack(tensors: Sequence[Tensor], length: int, padding: int) -> Tensor:
    padded = tensors[0].new_full((len(tensors), length, *tensors[0].shape[1:]), padding)
    for row, tensor in zip(padded, tensors, strict=True):
        row[: len(tensor)] = tensor
    return torch.unflatten(padded, 0, (-1, 2))
