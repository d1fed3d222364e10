"""Finding, reading and showing images."""

import logging
import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import ExifTags, Image, ImageDraw, ImageOps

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
    if _cache is not None and (kept := _cache.get(Path(path))) is not None:
        return kept
    with _opened(path) as file:
        image = ImageOps.exif_transpose(file)
        if image.mode == "F":  # floats, which `convert` would take for levels out of 255
            levels = np.nan_to_num(np.asarray(image))
            levels = 255 * levels if levels.max() <= 1 else levels
            image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
        elif image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip
            image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
        image = image.convert("RGB")
    if _cache is not None:
        _cache.put(Path(path), image)
    return image


def keep_decoded_images(megabytes: float) -> None:
    """From now on, in this process and those that it forks. Data sets reach the cache through
    `read_image`, so that a user's own gains from it too."""
    global _cache
    _cache = ImageCache(int(megabytes * 1e6)) if megabytes else None


def read_image_size(path: Path) -> tuple[int, int]:
    """The (width, height) that `read_image` would give, from the file's header."""
    with _opened(path) as file:
        # Asked for its EXIF tags, a PNG that has none before its pixels would be decoded whole.
        has_tags = file.format != "PNG" or "exif" in file.info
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


def to_picture(image: Image.Image | torch.Tensor) -> Image.Image:
    """An RGB picture of an image at any point of a pipeline. Normalised values are stretched."""
    pixels = image_tensor(image).float()
    low, high = min(float(pixels.min()), 0), max(float(pixels.max()), 1)
    scaled = ((pixels - low) / (high - low) * 255).round().byte()
    return Image.fromarray(scaled.expand(3, -1, -1).permute(1, 2, 0).contiguous().numpy())


def side_by_side(panels: Mapping[str, Image.Image], columns: int) -> Image.Image:
    """The panels in a grid, each under its title."""
    title_height = 16
    width = max(panel.width for panel in panels.values())
    height = max(panel.height for panel in panels.values()) + title_height
    columns = min(columns, len(panels))
    sheet = Image.new("RGB", (width * columns, height * math.ceil(len(panels) / columns)))
    for number, (title, panel) in enumerate(panels.items()):
        left, top = number % columns * width, number // columns * height
        sheet.paste(panel, (left, top + title_height))
        ImageDraw.Draw(sheet).text((left + 3, top + 1), title, "white", font_size=12)
    return sheet
