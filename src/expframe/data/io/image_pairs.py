"""Files and geometry for tasks on two images. Pixel centres lie at whole numbers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from expframe.data.io.accounting import FileDataset
from expframe.data.io.images import UnlabelledImages
from expframe.data.io.paths import has_split_folders, split_folder
from expframe.errors import InputError

SQUARE_CORNERS: NDArray[Any] = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]], np.float32)


def project(points: NDArray[Any], homography: NDArray[Any]) -> NDArray[np.float64]:
    """Applies a homography to (..., 2) points. A point mapped to infinity is infinite or NaN."""
    mapped = np.asarray(points, np.float64) @ homography[:, :2].T + homography[:, 2]
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(mapped[..., :2] / mapped[..., 2:])


class PhotoFolder(FileDataset):
    """The images in `root/SPLIT/`. Without split folders, every tenth is for validation."""

    def _read(self) -> None:
        if folder := split_folder(self.root, self.split):
            self.photos = self._images_in(folder)
        elif self.split == "test" or has_split_folders(self.root):
            remedy = "Add one, or set the root to the photos."
            raise InputError(f"{self.root} has no '{self.split}' folder. {remedy}")
        else:
            numbered = enumerate(self._images_in(self.root))
            self.photos = [photo for n, photo in numbered if (n % 10 == 1) == (self.split == "val")]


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
