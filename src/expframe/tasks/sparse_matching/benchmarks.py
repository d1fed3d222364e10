"""Evaluation sets of real pairs, with a known homography or relative pose."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from expframe import InputError, Sample
from expframe.data.io.accounting import FileDataset, unused_beside
from expframe.data.io.arrays import open_hdf5
from expframe.data.io.decoding import open_image, read_image
from expframe.data.io.paths import Split, fingerprint_files
from expframe.data.io.sequences import SequenceDataset
from expframe.data.io.tables import Columns, Row, Separator, read_table
from expframe.tasks.sparse_matching.cameras import pose_defect, size_defect
from expframe.tasks.sparse_matching.features import stored_features
from expframe.tasks.sparse_matching.geometry import Array
from expframe.utils.problems import read_each

Pair = tuple[Sequence[Path], dict[str, Array]]  # two images, and their truth

_POSE_FIELDS = 38


@dataclass(eq=False)
class _RealPairs(FileDataset):
    """`features_file` is HDF5 with a group for each image, named by its path below the root."""

    split: Split = "val"
    _: KW_ONLY
    features_file: Path | None = None

    def _find_pairs(self) -> list[Pair]:
        raise NotImplementedError

    def _read(self) -> None:
        if self.split == "train":
            raise InputError(
                f"{type(self).__name__} is for scoring, and has no training split. Train on "
                "dataset=homographies, then name this data set to `expframe eval RUN`."
            )
        if self.features_file and not self.features_file.is_file():
            raise InputError(f"There is no {self.features_file}. Check dataset.features_file.")
        pairs = self._find_pairs()
        self._files, self._truths = [files for files, _ in pairs], [truth for _, truth in pairs]
        numbers = b"".join(matrix.tobytes() for truth in self._truths for matrix in truth.values())
        paths = filter(None, [*(path for pair in self._files for path in pair), self.features_file])
        self.shared_files = [self.features_file] if self.features_file else []
        self.fingerprint = fingerprint_files(paths, hashlib.sha256(numbers).hexdigest())

    def __getitem__(self, index: int) -> Sample:
        sample: Sample = dict(self._truths[index])
        for side, path in enumerate(self._files[index]):
            sample[f"image{side}"] = image = read_image(path)
            if self.features_file:
                name = os.path.relpath(path, self.root)
                with open_hdf5(self.features_file) as file:
                    where = f"{self.features_file}, {name}"
                    features = stored_features(file[name], image.size, where)
                if defect := size_defect(image.size, None, features["keypoints"]):
                    self._require_accepted("odd_geometry", f"{where}: {defect}")
                sample[f"features{side}"] = features
        return sample

    def describe(self, index: int) -> str:
        return " with ".join(map(str, self._files[index]))


@dataclass(eq=False)
class HPatches(_RealPairs, SequenceDataset):
    """HPatches (Balntas et al., CVPR 2017) or Oxford's affine set (Mikolajczyk et al., 2005)."""

    def _find_pairs(self) -> list[Pair]:
        return [((p.first, p.second), {"homography": p.homography}) for p in self._read_sequences()]


@dataclass(eq=False, kw_only=True)
class PosePairs(_RealPairs):
    """SuperGlue's list, with "name0 name1 turns0 turns1 K0 K1 T_0to1" on each line. An image is
    turned anticlockwise by its number of quarter turns, unless its features are given."""

    pairs_file: Path | None = None
    separator: Separator | None = None

    def _find_pairs(self) -> list[Pair]:
        file = self.pairs_file or self.root / "pairs_with_gt.txt"
        rows = read_table(file, self.root, Columns({"name0": (), "name1": ()}, 2), self.separator)
        self._drop_unlisted(unused_beside(self.root, {file for row in rows for file in row.files}))
        return read_each(self._read_pair, self._with_files(rows, images=2))

    def _read_pair(self, row: Row) -> Pair:
        truth = _read_truth(row.extra, row.where)
        for side, path in enumerate(row.files):
            if defect := size_defect(open_image(path).size, truth[f"K{side}"]):
                self._require_accepted("odd_geometry", f"{row.where}, {path.name}: {defect}")
        return row.files, truth

    def __getitem__(self, index: int) -> Sample:
        sample = super().__getitem__(index)
        quarter_turns = sample.pop("turns")
        if self.features_file:
            return sample
        for side, turns in enumerate(quarter_turns):
            for _ in range(int(turns)):
                image = sample[f"image{side}"]
                turn = np.array([[0, 1, 0], [-1, 0, image.width - 1], [0, 0, 1]])
                sample[f"K{side}"] = turn @ sample[f"K{side}"]
                sample[f"image{side}"] = image.transpose(Image.Transpose.ROTATE_90)
        return sample


def _read_truth(fields: Sequence[str], where: str) -> dict[str, Array]:
    if 2 + len(fields) != _POSE_FIELDS:
        raise InputError(
            f"{where} has {2 + len(fields)} fields, not {_POSE_FIELDS}. Write two names, two "
            "numbers of quarter turns, and K0, K1 and T_0to1 row by row."
        )
    try:
        numbers = np.array([field.replace(",", ".") for field in fields], np.float64)
    except ValueError as error:
        raise InputError(f"{where}: {error}. Correct it.") from None
    (first, second), pose = numbers[2:20].reshape(2, 3, 3), numbers[20:].reshape(4, 4)
    is_valid = (
        np.isfinite(numbers).all()
        and set(numbers[:2]) <= {0, 1, 2, 3}
        and all(k[0, 0] and k[1, 1] and k[2].tolist() == [0, 0, 1] for k in (first, second))
    )
    usual = "turns must be 0 to 3, and a camera matrix must end with 0 0 1"
    if defect := pose_defect(pose) if is_valid else usual:
        raise InputError(f"{where}: {defect}. Are the matrices written row by row?")
    return {"turns": numbers[:2], "K0": first, "K1": second, "pose": pose}
