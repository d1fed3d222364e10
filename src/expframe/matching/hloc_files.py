"""Writing the matches of many pairs in the layout of hloc (Sarlin et al., CVPR 2019)."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from expframe.data.io.decoding import open_image
from expframe.data.posed.cameras import Array
from expframe.matching.geometry import PairMatches
from expframe.matching.inputs import Image


@dataclass
class _Keypoints:
    """One image's. A detector gives the same in every pair, and they are kept once. A matcher
    without one gives new points in each pair, which are appended."""

    blocks: list[Array] = field(default_factory=list)
    offsets: dict[bytes, int] = field(default_factory=dict)

    def offset_of(self, points: Array) -> int:
        if (key := hashlib.sha256(points.tobytes()).digest()) not in self.offsets:
            self.offsets[key] = sum(map(len, self.blocks))
            self.blocks.append(points)
        return self.offsets[key]


def write_hloc_files(folder: Path, pairs: Iterable[tuple[Any, PairMatches]]) -> list[int]:
    """`features.h5`, `matches.h5` and `pairs.txt`, from each `ListedPair` and its matches. Returns
    how many each has."""
    import h5py

    keypoints: dict[Image, _Keypoints] = {}
    lines, counts = [], []
    with h5py.File(folder / "matches.h5", "w", locking=False) as file:
        for pair, matches in pairs:
            sides = zip(pair.images, matches.keypoints, strict=True)
            offsets = [keypoints.setdefault(i, _Keypoints()).offset_of(p) for i, p in sides]
            group = file.create_group("/".join(i.name.replace("/", "-") for i in pair.images))
            _write_matches(group, matches, offsets)
            lines.append(" ".join(image.name for image in pair.images) + "\n")
            counts.append(len(matches.indices))
    with h5py.File(folder / "features.h5", "w", locking=False) as file:
        for image, points in keypoints.items():
            group = file.create_group(image.name)
            group["keypoints"] = np.concatenate(points.blocks, dtype=np.float32)
            group["image_size"] = open_image(image.file).size
    (folder / "pairs.txt").write_text("".join(lines), "utf-8")
    return counts


def _write_matches(group: Any, matches: PairMatches, offsets: list[int]) -> None:
    length, (rows, columns) = offsets[0] + len(matches.keypoints[0]), (matches.indices + offsets).T
    partners, scores = np.full(length, -1, np.int32), np.zeros(length, np.float32)
    partners[rows], scores[rows] = columns, matches.confidence
    for name, values in {"matches0": partners, "matching_scores0": scores}.items():
        group.create_dataset(name, data=values, compression="gzip")
