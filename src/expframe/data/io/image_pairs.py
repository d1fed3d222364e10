"""Files and geometry for tasks on two images. Pixel centres lie at whole numbers."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expframe.data.io.images import UnlabelledImages, is_image, list_images
from expframe.data.io.paths import has_split_folders, list_folder, split_folder
from expframe.errors import InputError
from expframe.utils.files import read_text
from expframe.utils.problems import reading_on

_HOMOGRAPHY = re.compile(r"(H_1_(?P<hpatches>\d+)|H1to(?P<oxford>\d+)p)(\.txt)?", re.IGNORECASE)
_NUMBERED_IMAGE = re.compile(r"(img)?(?P<number>\d+)", re.IGNORECASE)

SQUARE_CORNERS: NDArray[Any] = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)


@dataclass(frozen=True)
class HomographyPair:
    first: Path
    second: Path
    homography: NDArray[np.float64]  # from the first image's pixels to the second's


def project(points: NDArray[Any], homography: NDArray[Any]) -> NDArray[np.float64]:
    """Applies a homography to (..., 2) points. A point mapped to infinity is infinite or NaN."""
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
    if len(fields) != 9:  # then the commas are decimal points
        fields = text.replace(",", ".").split()
    try:
        matrix = np.array(fields, np.float64).reshape(3, 3)
        if np.isfinite(np.linalg.inv(matrix)).all() and matrix[2, 2]:
            return np.asarray(matrix / matrix[2, 2])
    except ValueError:
        pass
    raise InputError(f"{file} is not a homography. Write an invertible matrix as nine numbers.")


def list_photos(root: Path, split: str) -> list[Path]:
    """The images in `root/SPLIT/`. Without split folders, every tenth is for validation."""
    if folder := split_folder(root, split):
        return list_images(folder)
    if split == "test" or has_split_folders(root):
        raise InputError(f"{root} has no '{split}' folder. Add one, or set the root to the photos.")
    photos = list_images(root)
    return [photo for n, photo in enumerate(photos) if (n % 10 == 1) == (split == "val")]


def image_pairs(paths: Sequence[Path]) -> UnlabelledImages:
    """One sample, with `image0` and `image1`, for each two consecutive files."""
    if len(paths) % 2:
        raise InputError("This task compares two images. Name them in pairs.")
    if missing := next((path for path in paths if not path.is_file()), None):
        raise InputError(f"{missing} is not a file. Name two images.")
    samples: dict[str, dict[str, Path]] = {}
    for first, second in zip(paths[::2], paths[1::2], strict=True):
        name = str(first.with_stem(f"{first.stem}-{second.stem}"))
        pair = {"image0": first, "image1": second}
        if samples.setdefault(name, pair) != pair:
            raise InputError(f"Two pairs would be named {name}. Predict them one by one.")
    return UnlabelledImages(samples)
