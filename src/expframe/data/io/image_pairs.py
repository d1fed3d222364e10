"""Files and geometry for tasks on two images. Pixel centres lie at whole numbers."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from expframe.data.io.accounting import FileDataset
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
