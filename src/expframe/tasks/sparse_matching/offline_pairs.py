"""Labelled pairs in the HDF5 layout of SGMNet's training data."""

import random
from bisect import bisect_right
from dataclasses import dataclass
from itertools import accumulate, filterfalse
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from expframe import InputError, Sample, SampleTransform
from expframe.data.io.accounting import FileDataset
from expframe.data.io.arrays import open_hdf5
from expframe.data.io.image_pairs import SQUARE_CORNERS
from expframe.data.io.paths import Split, fingerprint_files, is_file, list_folder, split_folder
from expframe.data.io.tables import read_rows
from expframe.data.posed.cameras import pose_defect, pose_matrix, size_defect
from expframe.matching.stored import Features, stored_features
from expframe.tasks.sparse_matching.labels import UNKNOWN, UNMATCHABLE

_KEYS = ("dR", "dt", "K1", "K2", "size1", "size2", "corr", "incorr1", "incorr2")
_PATH_KEYS = ("img_path1", "img_path2")


@dataclass(eq=False, kw_only=True)
class OfflinePairs(FileDataset):
    """`root/{train,valid}/pair_num.txt` and `root/SEQUENCE/info.h5py`. An image's features are in
    `descriptors/SEQUENCE/IMAGE + suffix`, where `descriptors` may be relative to the root."""

    descriptors: Path = Path("../desc")
    suffix: str = "_root_1000.hdf5"
    keypoints: PositiveInt = 1000

    def _read(self) -> None:
        self.descriptors = (self.root / self.descriptors.expanduser()).resolve()
        counts, files = self._read_split(self.split)
        if not self.descriptors.is_dir():
            raise InputError(f"There is no {self.descriptors}. Check dataset.descriptors.")
        self._sequences, self._starts = list(counts), [0, *accumulate(counts.values())]
        if missing := next(filterfalse(is_file, files), None):
            raise InputError(f"The {self.split} split's pair_num.txt needs {missing}. Restore it.")
        unused = set(self.root.glob("*/info.h5py")).difference(files)
        self._drop_unlisted(unused, lambda split: self._read_split(split)[1])
        self.fingerprint = fingerprint_files(files, counts, self.suffix, self.keypoints)
        self._files = [(file,) for file in files]
        self._probe(lambda index: bool((self[index]["labels0"] != UNKNOWN).any()) or None)

    def _read_split(self, split: Split) -> tuple[dict[str, int], list[Path]]:
        if (folder := split_folder(self.root, split)) is None:
            raise InputError(f"{self.root} has no {split} folder. Check dataset.root.")
        counts = _read_counts(folder / "pair_num.txt")
        return counts, [self.root / sequence / "info.h5py" for sequence in counts]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: int) -> Sample:
        sequence, number = self._locate(index)
        with open_hdf5(self.root / sequence / "info.h5py") as file:
            info = {key: file[key][str(number)][()] for key in (*_KEYS, *_PATH_KEYS)}
        first, second = (self._features(sequence, info, n) for n in (1, 2))
        labels0, labels1 = (np.full(len(view["scores"]), UNKNOWN) for view in (first, second))
        for labels, unmatchable in ((labels0, info["incorr1"]), (labels1, info["incorr2"])):
            labels[unmatchable[unmatchable < len(labels)].astype(int)] = UNMATCHABLE
        matches = info["corr"].reshape(-1, 2).astype(int)
        rows, columns = matches[(matches < (len(labels0), len(labels1))).all(axis=1)].T
        labels0[rows], labels1[columns] = columns, rows
        pose = pose_matrix(info["dR"], info["dt"])
        if defect := pose_defect(pose):
            raise InputError(f"{self.describe(index)}: {defect}. Correct dR and dt.")
        for view, camera in ((first, info["K1"]), (second, info["K2"])):
            if defect := size_defect(view["size"], camera, view["keypoints"]):
                self._require_accepted("odd_geometry", f"{self.describe(index)}: {defect}")
        views = {"features0": first, "features1": second, "labels0": labels0, "labels1": labels1}
        return views | {"K0": info["K1"], "K1": info["K2"], "pose": pose}

    def files_of(self, index: int) -> list[Path]:
        return [self.root / self._locate(index)[0] / "info.h5py"]

    @property
    def shared_files(self) -> list[Path]:
        folders = (self.descriptors / sequence for sequence in self._sequences)
        return [
            f for folder in folders for f in list_folder(folder) if f.name.endswith(self.suffix)
        ]

    @property
    def holdout_groups(self) -> list[str]:
        return [self._locate(index)[0] for index in range(len(self))]

    def describe(self, index: int) -> str:
        sequence, number = self._locate(index)
        return f"pair {number} of {self.root / sequence / 'info.h5py'}"

    def _locate(self, index: int) -> tuple[str, int]:
        index = range(len(self))[index]
        position = bisect_right(self._starts, index) - 1
        return self._sequences[position], index - self._starts[position]

    def _features(self, sequence: str, info: dict[str, Any], side: int) -> Features:
        name = np.ravel(info[f"img_path{side}"])[0].decode().replace("\\", "/").rpartition("/")[2]
        path = self.descriptors / sequence / (name + self.suffix)
        with open_hdf5(path) as file:
            features = stored_features(file, info[f"size{side}"], path)
        return {k: v if k == "size" else v[: self.keypoints] for k, v in features.items()}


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
