"""Sequences of images with homographies, in the layout of HPatches or of Oxford's affine set."""

import re
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from expframe.data.io.accounting import FileDataset
from expframe.data.io.arrays import read_matrix
from expframe.data.io.paths import is_image, walk
from expframe.errors import InputError
from expframe.utils.problems import read_each

_HOMOGRAPHY = re.compile(r"(?:H_1_(\d+)|H1to(\d+)p)(?:\.txt)?", re.IGNORECASE)
_IMAGE = re.compile(r"(?:img)?(\d+)\.\w+", re.IGNORECASE)


@dataclass(frozen=True)
class HomographyPair:
    first: Path
    second: Path
    homography: NDArray[np.float64]  # from the first image's pixels to the second's


@dataclass(eq=False, kw_only=True)
class SequenceDataset(FileDataset):
    """Folders at any depth with `1.ppm` and `H_1_2`, or with `img1.ppm` and `H1to2p`."""

    prefix: str = ""  # of the folders to read

    @property
    def is_test_split(self) -> bool:
        return True

    def _read_sequences(self) -> list[HomographyPair]:
        triples, strays, unlabelled, others = [], list[Path](), list[Path](), list[Path]()
        for folder, names in sorted(walk(self.root)):
            parts = folder.relative_to(self.root).parts
            if parts and not any(part.startswith(self.prefix) for part in parts):
                continue
            files = [folder / name for name in sorted(names)]
            matrices = _numbered(files, _HOMOGRAPHY)
            images = _numbered(list(filter(is_image, files)), _IMAGE)
            for number, matrix in sorted(matrices.items()):
                if {1, number} <= images.keys():
                    triples.append((images[1], images[number], matrix))
                else:
                    strays.append(matrix)
            unlabelled += [images[number] for number in images.keys() - {1, *matrices}]
            others += sorted(set(files).difference(matrices.values(), images.values()))
        if not triples and not strays:
            raise InputError(
                f"No folder {self.root / self.prefix}* holds a homography named H_1_2 or H1to2p. "
                "Set the root to the folder of the sequences."
            )
        self._refuse_strays(strays)
        self._refuse_unlabelled(sorted(unlabelled))
        self._drop("files that are no part of a sequence", others)
        return read_each(lambda t: HomographyPair(t[0], t[1], _read_homography(t[2])), triples)


def _numbered(files: list[Path], pattern: re.Pattern[str]) -> dict[int, Path]:
    matches = ((pattern.fullmatch(file.name), file) for file in files)
    return {int("".join(match.groups(""))): file for match, file in matches if match}


def _read_homography(file: Path) -> NDArray[np.float64]:
    with suppress(InputError, ValueError), np.errstate(all="ignore"):
        matrix = read_matrix(file, [3])
        # Rounding hides that a matrix is singular. This condition number ignores the pixels' size.
        condition = abs(np.linalg.eigvals(abs(np.linalg.inv(matrix)) @ abs(matrix))).max()
        if condition < 1e4 and np.linalg.cond(matrix) < 1e11 and matrix[2, 2]:
            return np.asarray(matrix / matrix[2, 2])
    raise InputError(f"{file} is not a homography. Write an invertible matrix as nine numbers.")
