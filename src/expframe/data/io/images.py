"""Finding the images among the inputs of `predict`."""

import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image

from expframe.data.io.decoding import open_image, read_image
from expframe.data.io.paths import is_image, list_files
from expframe.data.pixels import is_huge
from expframe.errors import InputError, abridge

log = logging.getLogger(__name__)


def list_images(folder: Path) -> list[Path]:
    """The images under a folder, sorted, without hidden files such as macOS's `._*`. Any other file
    causes a warning."""
    found = list_files(folder)
    if others := Counter(path.suffix or path.name for path in found if not is_image(path)):
        counts = abridge([f"{count} {suffix}" for suffix, count in others.most_common()])
        log.warning("Left out of %s, as not being images that expframe reads: %s", folder, counts)
    return list(filter(is_image, found))


class UnlabelledImages(Mapping[str, dict[str, Any]]):
    """The inputs of `predict`, read on demand. `files` maps each sample's name to its images.
    With `drawn`, only so many get a picture."""

    def __init__(self, files: Mapping[str, Mapping[str, Path]], drawn: int | None = None) -> None:
        self._files, self.drawn = files, drawn

    def __getitem__(self, name: str) -> dict[str, Any]:
        images = {key: _read_input(path) for key, path in self._files[name].items()}
        return images | ({"frame": images["image"].size} if "image" in images else {})

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def _read_input(path: Path) -> Image:
    if not is_huge(image := open_image(path)):
        return read_image(path, cached=False)
    image.decode(max(image.reductions))  # a damaged file fails now
    return image.altered(cache_key=None)


def single_images(paths: Sequence[Path]) -> UnlabelledImages:
    """One sample for each file, and for each image under a folder."""
    samples: dict[str, dict[str, Path]] = {}
    for path in paths:
        files = list_images(path) if path.is_dir() else [path]
        if not path.exists() or not files:
            raise InputError(f"There is no image at {path}. Check the path.")
        samples |= {str(file): {"image": file} for file in files}
    return UnlabelledImages(samples)


def sample_of(images: Sequence[Image]) -> dict[str, Any]:
    """Without labels."""
    if len(images) == 1:
        return {"image": images[0], "frame": images[0].size}
    return {f"image{number}": image for number, image in enumerate(images)}
