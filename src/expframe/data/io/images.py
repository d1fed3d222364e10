"""Finding images, in a data set's folders and among the inputs of `predict`."""

import logging
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from expframe.data.io.decoding import read_image
from expframe.data.io.paths import list_files
from expframe.errors import InputError, abridge

log = logging.getLogger(__name__)

_SUFFIXES = {".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".avif", ".bmp", ".gif", ".pgm", ".ppm"}


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def list_images(folder: Path, ignore: Collection[str] = ()) -> list[Path]:
    """The images under a folder, sorted, without hidden files such as macOS's `._*`. Any other file
    causes a warning, unless its suffix is in `ignore`."""
    found = list_files(folder)
    images = [path for path in found if is_image(path)]
    unexpected = (path for path in set(found) - set(images) if path.suffix.lower() not in ignore)
    if others := Counter(path.suffix or path.name for path in unexpected):
        counts = abridge([f"{count} {suffix}" for suffix, count in others.most_common()])
        log.warning("Left out of %s, as not being images that expframe reads: %s", folder, counts)
    return images


class UnlabelledImages(Mapping[str, dict[str, Any]]):
    """The inputs of `predict`, read on demand. `files` maps each sample's name to its images."""

    def __init__(self, files: Mapping[str, Mapping[str, Path]]) -> None:
        self._files = files

    def __getitem__(self, name: str) -> dict[str, Any]:
        images = {key: read_image(path) for key, path in self._files[name].items()}
        return images | ({"frame": images["image"].size} if "image" in images else {})

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def single_images(paths: Sequence[Path]) -> UnlabelledImages:
    """One sample for each file, and for each image under a folder."""
    samples: dict[str, dict[str, Path]] = {}
    for path in paths:
        files = list_images(path) if path.is_dir() else [path]
        if not path.exists() or not files:
            raise InputError(f"There is no image at {path}. Check the path.")
        samples |= {str(file): {"image": file} for file in files}
    return UnlabelledImages(samples)
