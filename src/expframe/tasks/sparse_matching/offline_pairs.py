"""Labelled pairs in the HDF5 layout of SGMNet's training data."""

import random
from bisect import bisect_right
from itertools import accumulate
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from expframe import InputError, Sample, SampleTransform
from expframe.data.io.arrays import open_hdf5
from expframe.data.io.image_pairs import SQUARE_CORNERS
from expframe.data.io.paths import Split, fingerprint_files, split_folder
from expframe.data.io.tables import read_rows
from expframe.tasks.sparse_matching.features import Features, stored_features
from expframe.tasks.sparse_matching.geometry import UNKNOWN, UNMATCHABLE

_KEYS = ("dR", "dt", "K1", "K2", "size1", "size2", "corr", "incorr1", "incorr2")
_PATH_KEYS = ("img_path1", "img_path2")


class OfflinePairs:
    """`root/{train,valid}/pair_num.txt` and `root/SEQUENCE/info.h5py`. An image's features are in
    `descriptors/SEQUENCE/IMAGE + suffix`, where `descriptors` may be relative to the root."""

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        descriptors: Path = Path("../desc"),
        suffix: str = "_root_1000.hdf5",
        keypoints: PositiveInt = 1000,
    ) -> None:
        self._root, self._descriptors = root, (root / descriptors.expanduser()).resolve()
        self._suffix, self._keypoints = suffix, keypoints
        if (folder := split_folder(root, split)) is None:
            raise InputError(f"{root} has no folder for the {split} split. Check dataset.root.")
        if not self._descriptors.is_dir():
            raise InputError(f"There is no {self._descriptors}. Check dataset.descriptors.")
        counts = _read_counts(folder / "pair_num.txt")
        self._sequences, self._starts = list(counts), [0, *accumulate(counts.values())]
        files = [root / sequence / "info.h5py" for sequence in counts]
        if missing := next((file for file in files if not file.is_file()), None):
            raise InputError(f"{folder / 'pair_num.txt'} needs {missing}. Restore it.")
        self.fingerprint = fingerprint_files(files, counts, suffix, keypoints)

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        sequence, number = self._locate(index)
        with open_hdf5(self._root / sequence / "info.h5py") as file:
            info = {key: file[key][str(number)][()] for key in (*_KEYS, *_PATH_KEYS)}
        first, second = (self._features(sequence, info, n) for n in (1, 2))
        labels0, labels1 = (np.full(len(view["scores"]), UNKNOWN) for view in (first, second))
        for labels, unmatchable in ((labels0, info["incorr1"]), (labels1, info["incorr2"])):
            labels[unmatchable[unmatchable < len(labels)].astype(int)] = UNMATCHABLE
        matches = info["corr"].reshape(-1, 2).astype(int)
        rows, columns = matches[(matches < (len(labels0), len(labels1))).all(axis=1)].T
        labels0[rows], labels1[columns] = columns, rows
        pose = np.eye(4)
        pose[:3, :3], pose[:3, 3] = info["dR"], info["dt"].ravel()
        views = {"features0": first, "features1": second, "labels0": labels0, "labels1": labels1}
        return views | {"K0": info["K1"], "K1": info["K2"], "pose": pose}

    def describe(self, index: int) -> str:
        sequence, number = self._locate(index)
        return f"pair {number} of {self._root / sequence / 'info.h5py'}"

    def _locate(self, index: int) -> tuple[str, int]:
        index = range(len(self))[index]
        position = bisect_right(self._starts, index) - 1
        return self._sequences[position], index - self._starts[position]

    def _features(self, sequence: str, info: dict[str, Any], side: int) -> Features:
        name = np.ravel(info[f"img_path{side}"])[0].decode().replace("\\", "/").rpartition("/")[2]
        path = self._descriptors / sequence / (name + self._suffix)
        with open_hdf5(path) as file:
            features = stored_features(file, info[f"size{side}"], path)
        return {k: v if k == "size" else v[: self._keypoints] for k, v in features.items()}


def _read_counts(file: Path) -> dict[str, int]:
    rows = read_rows(file)
    for number, fields in rows:
        if len(fields) != 2 or not fields[1].isdecimal():
            raise InputError(f"{file}, line {number}: write a sequence and its number of pairs.")
    counts = {name: int(count) for _, (name, count) in rows}
    if (total := counts.pop("total", None)) != sum(counts.values()):
        raise InputError(
            f"{file} has the total {total}, and its sequences have {sum(counts.values())} pairs. "
            "Begin it with 'total' and their sum."
        )
    return counts


class WarpPositions(SampleTransform):
    """SGMNet's augmentation: the network sees one image's keypoints under a homography that moves
    the corners (±1, ±1) by up to `shift`. Seeds and labels use the true positions."""

    def __init__(self, shift: NonNegativeFloat = 0.5) -> None:
        self.shift = shift

    def __call__(self, sample: Sample) -> Sample:
        shifts = np.random.uniform(-self.shift, self.shift, (4, 2)).astype(np.float32)
        warp = cv2.getPerspectiveTransform(SQUARE_CORNERS, SQUARE_CORNERS + shifts)
        return sample | {f"position_warp{random.randrange(2)}": warp}
