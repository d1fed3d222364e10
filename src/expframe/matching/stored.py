"""Features and matches that another program has stored in HDF5, in the layout of hloc."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from expframe.data.io.arrays import open_hdf5
from expframe.data.posed.cameras import Array
from expframe.errors import InputError
from expframe.matching.geometry import MatchedPoints

Features = dict[str, Array]
"""`keypoints` (n, 2) in pixels, `descriptors` (n, C), `scores` (n,) from the best down, and the
image's `size` as (width, height). Some have `scales` (n,) in pixels and `orientations` (n,) in
radians."""

OF_EACH_KEYPOINT = ("keypoints", "descriptors", "scores", "scales", "orientations")


def stored_features(group: Any, size: Any, where: Path | str) -> Features:
    """From an HDF5 group with `keypoints` (n, 2), or (n, 3) with their scores, and `descriptors`
    (n, C), or (C, n) as hloc writes them."""
    points = np.asarray(group["keypoints"], np.float32)
    descriptors = np.asarray(group["descriptors"], np.float32)
    if points.ndim != 2 or points.shape[1] < 2 or descriptors.ndim != 2:
        raise InputError(f"{where}: store keypoints as (n, 2), and descriptors as (n, C).")
    fallback = points[:, 2] if points.shape[1] > 2 else np.ones(len(points))
    stored_scores = group.get("scores", group.get("keypoint_scores", fallback))
    scores = np.asarray(stored_scores, np.float32).ravel()
    layouts = [rows for rows in (descriptors, descriptors.T) if len(rows) == len(points)]
    if not layouts or len(scores) != len(points):
        raise InputError(
            f"{where} has {len(points)} keypoints, {len(scores)} scores and descriptors of "
            f"{descriptors.shape}. Store one of each a keypoint."
        )
    if len(layouts) == 2 and len(points):  # square: pick the layout whose rows have equal norms
        layouts.sort(key=lambda rows: float(np.linalg.norm(rows, axis=1).std()))
    return {
        "keypoints": points[:, :2],
        "descriptors": layouts[0],
        "scores": scores,
        "size": np.asarray(size).reshape(2),
    } | _scales_and_orientations(group, len(points), where)


def _scales_and_orientations(group: Any, count: int, where: Path | str) -> Features:
    if "scales" not in group or "oris" not in group:
        return {}
    scales, degrees = (np.asarray(group[key], np.float32).ravel() for key in ("scales", "oris"))
    if not len(scales) == len(degrees) == count:
        raise InputError(f"{where}: store one of scales and of oris for each keypoint.")
    return {"scales": scales, "orientations": np.radians(degrees)}


def stored_matches(path: Path, names: Sequence[str], keypoints: Sequence[Array]) -> MatchedPoints:
    """The pair's group may have its images in either order, joined by a slash or an underscore."""
    flat = [name.replace("/", "-") for name in names]
    sides_by_key = {flat[a] + mark + flat[b]: (a, b) for mark in "/_" for a, b in ((0, 1), (1, 0))}
    with open_hdf5(path) as file:
        if (key := next((key for key in sides_by_key if key in file), None)) is None:
            raise InputError(f"{path} has no group {'/'.join(flat)}. Match that pair too.")
        partners = np.ravel(file[key]["matches0"]).astype(np.int64)
        scores = np.ravel(file[key].get("matching_scores0", np.ones(len(partners))))
    own, other = (keypoints[side] for side in sides_by_key[key])
    # hloc's dense matchers end the list at the last keypoint that has a match.
    if not len(partners) == len(scores) <= len(own) or partners.max(initial=-1) >= len(other):
        raise InputError(
            f"{path}, {key} was made from other keypoints. Name its own as dataset.features_file."
        )
    rows = np.flatnonzero(partners >= 0)
    ends = own[rows], other[partners[rows]]
    first, second = (ends[side] for side in sides_by_key[key])
    return MatchedPoints(first, second, scores[rows].astype(np.float32))
