"""Evaluation sets of real pairs, with a known homography or relative pose."""

import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from expframe import InputError, Sample
from expframe.data.io.arrays import open_hdf5
from expframe.data.io.decoding import read_image
from expframe.data.io.image_pairs import read_sequences
from expframe.data.io.paths import FileDataset, fingerprint_files, require_file
from expframe.data.io.tables import read_rows
from expframe.tasks.sparse_matching.features import stored_features
from expframe.tasks.sparse_matching.geometry import Array
from expframe.utils.problems import reading_on

_POSE_FIELDS = 38


class _RealPairs(FileDataset):
    """`features_file` is HDF5 with a group for each image, named by its path below the root."""

    def __init__(
        self,
        root: Path,
        split: str,
        files: Sequence[tuple[Path, Path]],
        truths: Sequence[dict[str, Array]],
        features_file: Path | None,
    ) -> None:
        if split == "train":
            raise InputError(
                f"{type(self).__name__} is for scoring, and has no training split. Train on "
                "dataset=homographies, then name this data set to `expframe eval RUN`."
            )
        if features_file and not features_file.is_file():
            raise InputError(f"There is no {features_file}. Check dataset.features_file.")
        self._root, self._files, self._truths = root, files, truths
        self._features_file = features_file
        numbers = b"".join(matrix.tobytes() for truth in truths for matrix in truth.values())
        paths = [path for pair in [*files, [features_file]] for path in pair if path]
        self.fingerprint = fingerprint_files(paths, hashlib.sha256(numbers).hexdigest())

    def __getitem__(self, index: int) -> Sample:
        sample: Sample = dict(self._truths[index])
        for side, path in enumerate(self._files[index]):
            sample[f"image{side}"] = image = read_image(path)
            if self._features_file:
                name = os.path.relpath(path, self._root)
                with open_hdf5(self._features_file) as file:
                    where = f"{self._features_file}, {name}"
                    sample[f"features{side}"] = stored_features(file[name], image.size, where)
        return sample

    def describe(self, index: int) -> str:
        return " with ".join(map(str, self._files[index]))


class HPatches(_RealPairs):
    """HPatches (Balntas et al., CVPR 2017) or Oxford's affine set (Mikolajczyk et al., IJCV 2005).
    Only the sequences whose names begin with `prefix` are read."""

    def __init__(
        self, root: Path, split: str = "val", prefix: str = "", features_file: Path | None = None
    ) -> None:
        pairs = read_sequences(root, prefix)
        truths = [{"homography": pair.homography} for pair in pairs]
        super().__init__(root, split, [(p.first, p.second) for p in pairs], truths, features_file)


class PosePairs(_RealPairs):
    """SuperGlue's list, with "name0 name1 turns0 turns1 K0 K1 T_0to1" on each line. An image is
    turned anticlockwise by its number of quarter turns, unless its features are given."""

    def __init__(
        self,
        root: Path,
        split: str = "val",
        pairs_file: Path | None = None,
        features_file: Path | None = None,
    ) -> None:
        file = pairs_file or root / "pairs_with_gt.txt"
        files, truths = [], []
        for number, fields in read_rows(file):
            where = f"{file}, line {number}"
            with reading_on():
                truth = _read_truth(fields, where)
                first, second = (require_file([root], name, where) for name in fields[:2])
                truths.append(truth)
                files.append((first, second))
        super().__init__(root, split, files, truths, features_file)

    def __getitem__(self, index: int) -> Sample:
        sample = super().__getitem__(index)
        quarter_turns = sample.pop("turns")
        if self._features_file:
            return sample
        for side, turns in enumerate(quarter_turns):
            for _ in range(int(turns)):
                image = sample[f"image{side}"]
                turn = np.array([[0, 1, 0], [-1, 0, image.width - 1], [0, 0, 1]])
                sample[f"K{side}"] = turn @ sample[f"K{side}"]
                sample[f"image{side}"] = image.transpose(Image.Transpose.ROTATE_90)
        return sample


def _read_truth(fields: Sequence[str], where: str) -> dict[str, Array]:
    if len(fields) != _POSE_FIELDS:
        raise InputError(
            f"{where} has {len(fields)} fields, not {_POSE_FIELDS}. Write two names, two numbers "
            "of quarter turns, K0, K1 and T_0to1 row by row. Quote a name that has spaces."
        )
    try:
        numbers = np.array([field.replace(",", ".") for field in fields[2:]], np.float64)
    except ValueError as error:
        raise InputError(f"{where}: {error}. Correct it.") from None
    first, second = numbers[2:20].reshape(2, 3, 3)
    pose = numbers[20:].reshape(4, 4)
    is_valid = (
        np.isfinite(numbers).all()
        and set(numbers[:2]) <= {0, 1, 2, 3}
        and all(k[0, 0] and k[1, 1] and k[2].tolist() == [0, 0, 1] for k in (first, second))
        and np.allclose(pose[:3, :3] @ pose[:3, :3].T, np.eye(3), atol=0.01)
        and pose[:3, 3].any()
    )
    if not is_valid:
        raise InputError(
            f"{where} needs turns of 0 to 3, camera matrices whose last row is 0 0 1, and a "
            "rotation with a translation that is not 0. Are the matrices written row by row?"
        )
    return {"turns": numbers[:2], "K0": first, "K1": second, "pose": pose}
