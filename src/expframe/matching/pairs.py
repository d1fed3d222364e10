"""Evaluation sets of real pairs, with a known homography or relative pose."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np
from PIL import Image

from expframe.data.io.accounting import FileDataset, unused_beside
from expframe.data.io.arrays import open_hdf5
from expframe.data.io.decoding import open_image, read_image
from expframe.data.io.paths import Split, fingerprint_files, is_file
from expframe.data.io.sequences import SequenceDataset
from expframe.data.io.tables import Separator
from expframe.data.posed.cameras import Array, size_defect
from expframe.errors import InputError
from expframe.interfaces.task import Sample
from expframe.matching.pose_lists import ListedPair, read_pose_list
from expframe.matching.stored import stored_features, stored_matches
from expframe.utils.digests import digest_of, file_digests
from expframe.utils.problems import read_each

Pair = tuple[Sequence[Path], dict[str, Array]]  # two images, and their truth

_HALVES = {"v_": "viewpoint", "i_": "illumination"}


@dataclass(eq=False)
class _RealPairs(FileDataset):
    """`features_file` is HDF5 with a group for each image, named by its path below the root or by
    the end of that. `matches_file` has matches between those keypoints."""

    split: Split = "val"
    _: KW_ONLY
    features_file: Path | None = None
    matches_file: Path | None = None

    benchmark: ClassVar[str | None] = None

    def _find_pairs(self) -> list[Pair]:
        raise NotImplementedError

    def _read(self) -> None:
        if self.split == "train":
            raise InputError(
                f"{type(self).__name__} is for scoring, and has no training split. Train on "
                "dataset=homographies, then name this data set to `expframe eval RUN`."
            )
        given = {"features_file": self.features_file, "matches_file": self.matches_file}
        for key, file in given.items():
            if file and not is_file(file):
                raise InputError(f"There is no {file}. Check dataset.{key}.")
        if self.matches_file and not self.features_file:
            raise InputError("dataset.matches_file needs its keypoints. Set dataset.features_file.")
        pairs = self._find_pairs()
        self._files, self._truths = [files for files, _ in pairs], [truth for _, truth in pairs]
        numbers = b"".join(map(_bytes_of, self._truths))
        self.shared_files = list(filter(None, given.values()))
        paths = [*(path for pair in self._files for path in pair), *self.shared_files]
        self.fingerprint = fingerprint_files(paths, hashlib.sha256(numbers).hexdigest())
        self._digests = file_digests(path for pair in self._files for path in pair)

    def __getitem__(self, index: int) -> Sample:
        paths, truth = self._files[index], self._truths[index]
        pair_id = digest_of([self._digests[str(path)] for path in paths], _bytes_of(truth).hex())
        sample: Sample = {**truth, "benchmark": self.benchmark, "pair_id": pair_id}
        sample |= {f"image{side}": read_image(path) for side, path in enumerate(paths)}
        if self.features_file:
            sample |= self._stored(self.features_file, paths, sample)
        return sample

    def describe(self, index: int) -> str:
        return " with ".join(map(str, self._files[index]))

    def _stored(self, features_file: Path, paths: Sequence[Path], sample: Sample) -> Sample:
        names, keypoints, found = [], [], {}
        with open_hdf5(features_file) as file:
            for side, path in enumerate(paths):
                parts, size = (
                    Path(os.path.relpath(path, self.root)).parts,
                    sample[f"image{side}"].size,
                )
                ends = ["/".join(parts[start:]) for start in range(len(parts))]
                names.append(name := next((end for end in ends if end in file), ends[0]))
                where = f"{features_file}, {name}"
                if not self.matches_file:
                    found[f"features{side}"] = stored_features(file[name], size, where)
                keypoints.append(np.asarray(file[name]["keypoints"], np.float32)[:, :2])
                if defect := size_defect(size, None, keypoints[side]):
                    self._require_accepted("odd_geometry", f"{where}: {defect}")
        if self.matches_file:
            return {"matches": stored_matches(self.matches_file, names, keypoints)}
        return found


@dataclass(eq=False)
class HPatches(_RealPairs, SequenceDataset):
    """HPatches (Balntas et al., CVPR 2017) or Oxford's affine set (Mikolajczyk et al., 2005)."""

    def _find_pairs(self) -> list[Pair]:
        return [((p.first, p.second), {"homography": p.homography}) for p in self._read_sequences()]

    def __getitem__(self, index: int) -> Sample:
        half = _HALVES.get(self._files[index][0].parent.name[:2])
        return super().__getitem__(index) | {"half": half}


@dataclass(eq=False, kw_only=True)
class PosePairs(_RealPairs):
    """A list of pairs with their cameras. An image is turned anticlockwise by its number of quarter
    turns, unless its features are given."""

    pairs_file: Path | None = None
    separator: Separator | None = None

    def _read_list(self) -> list[ListedPair]:
        file = self.pairs_file or self.root / "pairs_with_gt.txt"
        return read_pose_list(file, self.root, self.separator)

    def _find_pairs(self) -> list[Pair]:
        listed = {pair.row.where: pair for pair in self._read_list()}
        rows = [pair.row for pair in listed.values()]
        if not self.benchmark:  # which is a few pairs of a vast set
            self._drop_unlisted(unused_beside(self.root, {f for row in rows for f in row.files}))
        whole = self._with_files(rows, images=2)
        return read_each(self._checked, (listed[row.where] for row in whole))

    def _checked(self, pair: ListedPair) -> Pair:
        truth = dict(pair.truth)
        for side, path in enumerate(pair.row.files):
            size = open_image(path).size
            if pair.size:
                truth[f"K{side}"] = np.diag([*np.divide(size, pair.size), 1]) @ truth[f"K{side}"]
            if defect := size_defect(size, truth[f"K{side}"]):
                self._require_accepted("odd_geometry", f"{pair.row.where}, {path.name}: {defect}")
        return pair.row.files, truth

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


def _bytes_of(truth: dict[str, Array]) -> bytes:
    return b"".join(matrix.tobytes() for matrix in truth.values())
