"""The published benchmarks. Each finds its list under the user's root."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

import numpy as np

from expframe.data.io.paths import list_folder
from expframe.data.posed.cameras import pose_matrix
from expframe.errors import InputError
from expframe.matching.pairs import HPatches, Pair, PosePairs
from expframe.matching.pose_lists import (
    ListedPair,
    read_megadepth_pairs,
    read_pose_list,
    read_scannet_pairs,
)

_LIST_DEPTH = 3  # folders below the root. Deeper down lie only images, by the million.
_SCAN = re.compile(r"scene\d{4}_\d\d")
_LARGE_SEQUENCES = {"i_contruction", "i_crownnight", "i_dc", "i_pencils", "i_whitebuilding"}
_LARGE_SEQUENCES |= {"v_artisans", "v_astronautis", "v_talent"}


@dataclass(eq=False)
class _PublishedPairs(PosePairs):
    _usual_lists: ClassVar[tuple[str, ...]]  # where the root holds several, the first counts

    @property
    def is_test_split(self) -> bool:
        return True

    def _read_list(self) -> list[ListedPair]:
        if (file := self.pairs_file or self._find_list()).is_dir() or file.suffix == ".npz":
            return self._read_arrays(file)
        pairs = read_pose_list(file, self.root, self.separator)
        # glue-factory's lists of MegaDepth and of ScanNet have one name and one length.
        for row in (pair.row for pair in pairs[:1]):
            if bool(_SCAN.search(row.cells[0])) != isinstance(self, ScanNet1500):
                raise InputError(
                    f"{row.where} names {row.cells[0]}, so it is not the list of {self.benchmark}. "
                    "Name that as dataset.pairs_file."
                )
        return pairs

    def _checked(self, pair: ListedPair) -> Pair:
        """ScanNet's rotations have five decimals, which alone would read as an error of 0.1°."""
        files, truth = super()._checked(pair)
        left, _, right = np.linalg.svd((pose := truth["pose"])[:3, :3])
        return files, truth | {"pose": pose_matrix(left @ right, pose[:3, 3])}

    def _read_arrays(self, path: Path) -> list[ListedPair]:
        raise InputError(f"{self.benchmark} has its list as text. Name that as dataset.pairs_file.")

    def _find_list(self) -> Path:
        level = [self.root]
        for _ in range(_LIST_DEPTH):
            level = [child for folder in level for child in list_folder(folder)]
            for name in self._usual_lists:
                if len(found := [path for path in level if path.name == name]) > 1:
                    choice = f"{found[0]} or {found[1]}"
                    raise InputError(f"The list could be {choice}. Name one as dataset.pairs_file.")
                if found:
                    return found[0].with_name("pairs.txt") if name == "views.txt" else found[0]
        raise InputError(
            f"{self.root} holds no list of {self.benchmark}: {', '.join(self._usual_lists)}. "
            "Put one there, or name it as dataset.pairs_file."
        )


class MegaDepth1500(_PublishedPairs):
    """Sun et al. (CVPR 2021), from MegaDepth."""

    benchmark = "megadepth1500"
    _usual_lists = ("megadepth_test_1500_scene_info", "views.txt", "pairs_calibrated.txt")

    def _read_arrays(self, path: Path) -> list[ListedPair]:
        files = [file for file in list_folder(path) if file.suffix == ".npz"]
        return read_megadepth_pairs(files or [path], self.root)


class ScanNet1500(_PublishedPairs):
    """Sarlin et al. (CVPR 2020), from ScanNet."""

    benchmark = "scannet1500"
    _usual_lists = ("scannet_test_pairs_with_gt.txt", "pairs_calibrated.txt", "test.npz")

    def _read_arrays(self, path: Path) -> list[ListedPair]:
        return read_scannet_pairs(path / "test.npz" if path.is_dir() else path, self.root)


class Yfcc4000(_PublishedPairs):
    """Zhang et al. (ICCV 2019), from YFCC100M, with the list of Sarlin et al."""

    benchmark = "yfcc4000"
    _usual_lists = ("yfcc_test_pairs_with_gt.txt",)


class HPatches540(HPatches):
    """Without the eight sequences of large images, as since D2-Net (Dusmanu et al., CVPR 2019)."""

    benchmark = "hpatches540"

    def _find_pairs(self) -> list[Pair]:
        pairs = super()._find_pairs()
        names = [files[0].parent.name for files, _ in pairs]
        if foreign := [name for name in names if not name.startswith(("i_", "v_"))]:
            raise InputError(f"'{foreign[0]}' is no sequence of HPatches. Use dataset=hpatches.")
        self._drop("sequences of large images", sorted(_LARGE_SEQUENCES.intersection(names)))
        return [
            pair for pair, name in zip(pairs, names, strict=True) if name not in _LARGE_SEQUENCES
        ]
