"""Finding and reading images."""

import logging
import time
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageOps

from expframe.data.image_cache import ImageCache
from expframe.data.listings import list_files
from expframe.errors import InputError, abridge
from expframe.limits import MOST_PIXELS, require_pixels

log = logging.getLogger(__name__)

_SUFFIXES = {".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".avif", ".bmp", ".gif", ".pgm", ".ppm"}
# Pillow goes by content, and some of its other formats start external programs.
_FORMATS = ["AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below the photos of today's phones
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MOST_PIXELS)

_cache: ImageCache | None = None


def is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def list_images(folder: Path, beside: Collection[str] = ()) -> list[Path]:
    """The images under a folder, sorted, without hidden files such as macOS's `._*`. Other files
    are warned of, unless their suffix is expected `beside` the images."""
    found = list_files(folder)
    images = [path for path in found if is_image(path)]
    strays = (path for path in set(found) - set(images) if path.suffix.lower() not in beside)
    if others := Counter(path.suffix or path.name for path in strays):
        counts = abridge([f"{count} {suffix}" for suffix, count in others.most_common()])
        log.warning("Left out of %s, as not being images that expframe reads: %s", folder, counts)
    return images


def read_image(path: Path) -> Image.Image:
    """8-bit RGB, turned upright by its EXIF tag."""
    version = _version(path) if _cache is not None else None
    if _cache is not None and version and (kept := _cache.get(version)) is not None:
        return kept
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these
            is_16_bit = image.mode != "F" and (image.mode != "I" or file.format != "TIFF")
            image = Image.fromarray(_as_bytes(np.asarray(image), is_16_bit, path))
        image = image.convert("RGB")
    if _cache is not None and version:
        _cache.put(version, image)
    return image


def _version(path: Path) -> str | None:
    """Names a file's content. None for one so new that its clock may not show the next change."""
    try:
        own = Path(path).stat()
    except (OSError, TypeError, ValueError):
        return None
    is_settled = abs(time.time() - own.st_ctime) > 2
    return f"{own.st_dev} {own.st_ino} {own.st_size} {own.st_ctime_ns}" if is_settled else None


def _as_bytes(levels: np.ndarray, is_16_bit: bool, path: Path) -> np.ndarray:
    """A 32-bit file does not say what white is, so its largest value must."""
    is_float, top = levels.dtype.kind == "f", np.nan_to_num(levels).max()
    if is_16_bit or (not is_float and 255 < top < 2**16):
        return np.asarray((levels >> 8).clip(0, 255), np.uint8)
    if top > 300:  # resampling overshoots a little
        raise InputError(
            f"{path} has values up to {top:g}, and white is unknown. Scale it to 0..1."
        )
    scaled = np.nan_to_num(levels) * (255 if is_float and top < 2 else 1)
    return np.asarray(scaled.round().clip(0, 255), np.uint8)


def keep_decoded_images(megabytes: float) -> None:
    """From now on, in this process and those that it forks. Data sets reach the cache through
    `read_image`, so that a user's own gains from it too."""
    global _cache
    _cache = ImageCache(int(megabytes * 1e6)) if megabytes else None


def read_image_size(path: Path) -> tuple[int, int]:
    """The (width, height) that `read_image` would give, from the file's header."""
    with _opened(path) as file:
        # Asked for its EXIF tags, a PNG that has none before its pixels would be decoded whole.
        # Pillow gives a TIFF's size upright already.
        has_tags = file.format not in ("PNG", "TIFF") or (
            file.format == "PNG" and "exif" in file.info
        )
        is_on_its_side = has_tags and file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return file.size[::-1] if is_on_its_side else file.size


@contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as file:
            require_pixels(path, *file.size)
            yield file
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


def size_of(image: Image.Image | torch.Tensor) -> tuple[int, int]:
    """(width, height)"""
    return (image.shape[-1], image.shape[-2]) if isinstance(image, torch.Tensor) else image.size


def image_tensor(image: Image.Image | torch.Tensor) -> torch.Tensor:
    """Channels-first floats. Bytes are scaled to 0..1, and floats stay as they are."""
    if not isinstance(image, torch.Tensor):
        image = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return image / 255 if image.dtype == torch.uint8 else image
