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

from expframe.data.io.image_cache import ImageCache
from expframe.data.io.paths import list_files
from expframe.errors import InputError, abridge
from expframe.utils.limits import MAX_PIXELS, require_pixels

log = logging.getLogger(__name__)

_SUFFIXES = {".jfif", ".jpe", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".avif", ".bmp", ".gif", ".pgm", ".ppm"}
# Pillow detects the format from the content, and some of its others start external programs.
_FORMATS = ["AVIF", "BMP", "GIF", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below the photos of today's phones
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_MIN_CACHED_AGE = 2  # seconds
_cache: ImageCache | None = None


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


def read_image(path: Path) -> Image.Image:
    """8-bit RGB, turned upright by its EXIF tag."""
    key = _cache_key(path) if _cache is not None else None
    if _cache is not None and key and (cached := _cache.get(key)) is not None:
        return cached
    with _open_image(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode == "F" or image.mode.startswith("I"):  # `convert` would clip these
            is_16_bit = image.mode != "F" and (image.mode != "I" or file.format != "TIFF")
            image = Image.fromarray(_to_uint8(np.asarray(image), is_16_bit, path))
        image = image.convert("RGB")
    if _cache is not None and key:
        _cache.put(key, image)
    return image


def _cache_key(path: Path) -> str | None:
    """A key that changes with the file. None, so that it is not cached, for a file so new that
    another write could leave its timestamp the same."""
    try:
        stat = Path(path).stat()
    except (OSError, TypeError, ValueError):
        return None
    is_old = abs(time.time() - stat.st_ctime) > _MIN_CACHED_AGE
    return f"{stat.st_dev} {stat.st_ino} {stat.st_size} {stat.st_ctime_ns}" if is_old else None


def _to_uint8(values: np.ndarray, is_16_bit: bool, path: Path) -> np.ndarray:
    """A 32-bit file does not state its white level, so that is inferred from its maximum."""
    is_float, maximum = values.dtype.kind == "f", np.nan_to_num(values).max()
    if is_16_bit or (not is_float and 255 < maximum < 2**16):
        return np.asarray((values >> 8).clip(0, 255), np.uint8)
    if maximum > 300:  # resampling overshoots a little
        raise InputError(
            f"{path} has values up to {maximum:g}, and white is unknown. Scale it to 0..1."
        )
    scaled = np.nan_to_num(values) * (255 if is_float and maximum < 2 else 1)
    return np.asarray(scaled.round().clip(0, 255), np.uint8)


def enable_image_cache(megabytes: float) -> None:
    """Makes `read_image` cache, in this process and those that it forks. 0 turns it off."""
    global _cache
    _cache = ImageCache(int(megabytes * 1e6)) if megabytes else None


def read_image_size(path: Path) -> tuple[int, int]:
    """The (width, height) that `read_image` would give, from the file's header."""
    with _open_image(path) as file:
        # getexif() would decode a whole PNG to look for tags after its pixels.
        # Pillow gives a TIFF's size upright already.
        has_tags = "exif" in file.info if file.format == "PNG" else file.format != "TIFF"
        is_rotated = has_tags and file.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        return file.size[::-1] if is_rotated else file.size


@contextmanager
def _open_image(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path, formats=_FORMATS) as file:
            require_pixels(path, *file.size)
            yield file
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path} ({error}). Replace or remove it.") from None


class UnlabelledImages(Mapping[str, dict[str, Any]]):
    """The inputs of `predict`, read on demand. `files` maps each sample's name to its images."""

    def __init__(self, files: Mapping[str, Mapping[str, Path]]) -> None:
        self._files = files

    def __getitem__(self, name: str) -> dict[str, Any]:
        return {key: read_image(path) for key, path in self._files[name].items()}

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


def size_of(image: Image.Image | torch.Tensor) -> tuple[int, int]:
    """(width, height)"""
    return (image.shape[-1], image.shape[-2]) if isinstance(image, torch.Tensor) else image.size


def image_tensor(image: Image.Image | torch.Tensor) -> torch.Tensor:
    """Channels-first floats. Bytes are scaled to 0..1, and floats stay as they are."""
    if not isinstance(image, torch.Tensor):
        image = torch.from_numpy(np.atleast_3d(np.array(image))).permute(2, 0, 1)
    return image / 255 if image.dtype == torch.uint8 else image
