"""Finding, reading and showing images."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from expframe.errors import InputError, abridge

log = logging.getLogger(__name__)

_SUFFIXES = {".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".avif", ".bmp", ".gif", ".pgm", ".ppm"}
# Pillow goes by content, and some of its other formats start external programs.
_FORMATS = ["AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]


def list_images(folder: Path) -> list[Path]:
    """The images under a folder, sorted, without hidden files such as macOS's `._*`."""
    found = []
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += [Path(parent, name) for name in files if not name.startswith(".")]
    images = [path for path in found if path.suffix.lower() in _SUFFIXES]
    if others := Counter(path.suffix or path.name for path in set(found) - set(images)):
        counts = abridge([f"{count} {suffix}" for suffix, count in others.most_common()])
        log.warning("Left out of %s, as not being images that expframe reads: %s", folder, counts)
    return sorted(images)


def read_image(path: Path) -> Image.Image:
    """8-bit RGB, turned upright by its EXIF tag."""
    try:
        with Image.open(path, formats=_FORMATS) as file:
            image = ImageOps.exif_transpose(file)
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
                image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
            return image.convert("RGB")
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}). Replace or remove it.") from None


class ImageFiles(Mapping[str, dict[str, Any]]):
    """Unlabelled samples by path, read on demand. A folder stands for the images under it."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self._files: dict[str, Path] = {}
        for path in paths:
            files = list_images(path) if path.is_dir() else [path]
            if not path.exists() or not files:
                raise InputError(f"There is no image at {path}. Check the path.")
            self._files |= {str(file): file for file in files}

    def __getitem__(self, name: str) -> dict[str, Any]:
        return {"image": read_image(self._files[name])}

    def __iter__(self) -> Iterator[str]:
        return iter(self._files)

    def __len__(self) -> int:
        return len(self._files)


def image_tensor(image: Image.Image | torch.Tensor) -> torch.Tensor:
    """Channels-first floats. Bytes are scaled to 0..1, and floats stay as they are."""
    if not isinstance(image, torch.Tensor):
        image = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return image / 255 if image.dtype == torch.uint8 else image


def to_picture(image: Image.Image | torch.Tensor) -> Image.Image:
    """An RGB picture of an image at any point of a pipeline. Normalised values are stretched."""
    pixels = image_tensor(image).float()
    low, high = min(float(pixels.min()), 0), max(float(pixels.max()), 1)
    scaled = ((pixels - low) / (high - low) * 255).round().byte()
    return Image.fromarray(scaled.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())
