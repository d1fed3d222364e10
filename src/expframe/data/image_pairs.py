"""Files for tasks on two images. Pixel centres lie at whole numbers."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expframe.data.images import is_image, list_images, read_image
from expframe.data.listings import SPLIT_NAMES, list_folder, split_folder
from expframe.errors import InputError
from expframe.files import read_text
from expframe.problems import reading_on

_HOMOGRAPHY = re.compile(r"(H_1_(?P<hpatches>\d+)|H1to(?P<oxford>\d+)p)(\.txt)?", re.IGNORECASE)
_NUMBERED_IMAGE = re.compile(r"(img)?(?P<number>\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class HomographyPair:
    first: Path
    second: Path
    homography: NDArray[np.float64]
    """From the first image's pixels to the second's."""


def project(points: NDArray[Any], homography: NDArray[Any]) -> NDArray[np.float64]:
    """(..., 2) points under a 3 x 3 matrix. One that lands on the horizon is infinite or NaN."""
    mapped = np.asarray(points, np.float64) @ homography[:, :2].T + homography[:, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(mapped[..., :2] / mapped[..., 2:])


def read_sequences(root: Path, prefix: str = "") -> list[HomographyPair]:
    """The pairs of HPatches (`1.ppm`, `H_1_2`) or of Oxford's affine set (`img1.ppm`, `H1to2p`), in
    `root` or in those of its folders whose names begin with `prefix`."""
    folders = [root, *(f for f in list_folder(root) if f.is_dir() and f.name.startswith(prefix))]
    pairs = [pair for folder in folders for pair in _read_sequence(folder)]
    if not pairs:
        raise InputError(
            f"No folder {root / prefix}* holds a homography named H_1_2 or H1to2p. "
            "Set the root to the folder of the sequences."
        )
    return pairs


def _read_sequence(folder: Path) -> Iterator[HomographyPair]:
    files = list_folder(folder)
    matrices = {
        int(match["hpatches"] or match["oxford"]): file
        for file in files
        if (match := _HOMOGRAPHY.fullmatch(file.name))
    }
    images = {
        int(m["number"]): file
        for file in filter(is_image, files)
        if (m := _NUMBERED_IMAGE.fullmatch(file.stem))
    }
    for number, file in sorted(matrices.items()):
        with reading_on():
            if missing := {1, number} - images.keys():
                raise InputError(
                    f"{folder} has {file.name} and no image {min(missing)}. Restore it."
                )
            yield HomographyPair(images[1], images[number], _read_homography(file))
    if matrices and (unpaired := images.keys() - matrices.keys() - {1}):
        raise InputError(
            f"{images[min(unpaired)]} has no homography. Restore it, or remove the image."
        )


def _read_homography(file: Path) -> NDArray[np.float64]:
    text = re.sub(r"[\[\];]", " ", re.sub(r"#.*", "", read_text(file)))
    fields = text.replace(",", " ").split()
    if len(fields) != 9:  # the commas are decimal
        fields = text.replace(",", ".").split()
    try:
        matrix = np.array(fields, np.float64).reshape(3, 3)
        if np.isfinite(np.linalg.inv(matrix)).all() and matrix[2, 2]:
            return np.asarray(matrix / matrix[2, 2])
    except ValueError:
        pass
    raise InputError(f"{file} is not a homography. Write an invertible matrix as nine numbers.")


def list_photos(root: Path, split: str) -> list[Path]:
    """Those of `root/SPLIT/`. In a folder without splits, every tenth photo is for validation."""
    if folder := split_folder(root, split):
        return list_images(folder)
    if split == "test" or any(split_folder(root, other) for other in SPLIT_NAMES):
        raise InputError(f"{root} has no '{split}' folder. Add one, or set the root to the photos.")
    photos = list_images(root)
    return [photo for n, photo in enumerate(photos) if (n % 10 == 1) == (split == "val")]


class ImagePairs(Mapping[str, dict[str, Any]]):
    """For `predict`: each two files in a row are `image0` and `image1` of an unlabelled sample."""

    def __init__(self, paths: Sequence[Path]) -> None:
        if len(paths) % 2:
            raise InputError("This task compares two images. Name them in pairs.")
        if missing := next((path for path in paths if not path.is_file()), None):
            raise InputError(f"{missing} is not a file. Name two images.")
        self._pairs: dict[str, tuple[Path, Path]] = {}
        for first, second in zip(paths[::2], paths[1::2], strict=True):
            name = str(first.with_stem(f"{first.stem}-{second.stem}"))
            if self._pairs.setdefault(name, (first, second)) != (first, second):
                raise InputError(f"Two pairs would be named {name}. Predict them one by one.")

    def __getitem__(self, name: str) -> dict[str, Any]:
        first, second = self._pairs[name]
        return {"image0": read_image(first), "image1": read_image(second)}

    def __iter__(self) -> Iterator[str]:
        return iter(self._pairs)

    def __len__(self) -> int:
        return len(self._pairs)
