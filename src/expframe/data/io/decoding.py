"""Decoding image files: photos as RGB bytes, and deep or many-channel images as they are stored."""

import math
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import cv2
import numpy as np
import tifffile
from PIL import ExifTags, Image

from expframe.data.cache import cache
from expframe.data.io import extras
from expframe.data.io.arrays import read_array
from expframe.data.io.member import File
from expframe.data.pixels import LazyImage, Pixels
from expframe.errors import InputError
from expframe.utils.limits import MAX_PIXELS, require_pixels

# Pillow detects the format from the content, and some of its others start external programs.
_FORMATS = ["JPEG", "PNG", "AVIF", "BMP", "GIF", "PPM", "TIFF", "WEBP"]
if Image.MAX_IMAGE_PIXELS:  # Pillow's own limit is below the photos of today's phones
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

_JPEG_REDUCTIONS = {
    1: 0,
    2: cv2.IMREAD_REDUCED_GRAYSCALE_2,  # these flags only reduce
    4: cv2.IMREAD_REDUCED_GRAYSCALE_4,
    8: cv2.IMREAD_REDUCED_GRAYSCALE_8,
}
_MIN_CACHED_AGE = 2  # seconds; until then, another write could leave the timestamp the same
_MIN_CACHED_PIXELS = 64 * 64  # a smaller image is decoded as soon as it is fetched
_DECODER_VERSIONS = Image.__version__, cv2.__version__


def open_image(path: File) -> LazyImage:
    """Reads only the header, so that training can decode the image at the size that it needs."""
    path = Path(path) if isinstance(path, str) else path
    with _naming_errors(path), path.open("rb") as stream:
        start = stream.read(12)
        stat = os.fstat(stream.fileno()) if isinstance(path, Path) else None
        if path.suffix.lower() == ".exr":
            image = LazyImage(extras.exr_size(path), 3, partial(_decode_deep, path, 1))
            image.is_deep = True
        else:
            stack = _open_stack(path) if start[:2] in (b"II", b"MM") else None
            image = stack or _open_with_pillow(
                path, stream, extras.heif_format(path, start) or _FORMATS
            )
    image.path = path
    if stat is None:  # data that comes in shards would not fit into the cache
        return image
    if math.prod(image.size) >= _MIN_CACHED_PIXELS:
        image.cache_key = cache_key_of(path, stat)
    return image


def cache_key_of(path: File, stat: os.stat_result) -> object:
    """For what is decoded from a file. None if the file is too new to be known by its `stat`."""
    if abs(time.time() - stat.st_ctime) <= _MIN_CACHED_AGE:
        return None
    return str(path), stat.st_ino, stat.st_size, stat.st_ctime_ns, _DECODER_VERSIONS


def read_cached_array(path: File) -> Pixels:
    """As `read_array`, through the cache for a PNG, which is slow to decode."""
    with suppress(OSError):  # `read_array` says what is wrong
        is_png = path.suffix.lower() == ".png"
        if is_png and isinstance(path, Path) and (key := cache_key_of(path, path.stat())):
            return cache.get((key, "array"), lambda: {"array": read_array(path)})["array"]
    return read_array(path)


def read_image(path: Path, cached: bool = True) -> Image.Image:
    """A PIL image in RGB, turned upright by its EXIF tag. If it goes into a sample untouched, it
    keeps a file's greater depth and further channels."""
    image = open_image(path)
    values = image.values() if cached else image.decode(1)
    return image.altered(decode=lambda _: values, cache_key=None, reductions=(1,))


def _open_with_pillow(path: File, stream: BinaryIO, formats: list[str]) -> LazyImage:
    with Image.open(stream, formats=formats) as file:
        require_pixels(path, *file.size)
        # Pillow would cut these to 8 bits. Only its plan for decoding tells of their depth.
        plan = file.tile[0].args if file.format in ("PNG", "PPM") else None
        white = plan[-1] if isinstance(plan, tuple) and file.mode == "RGB" else 0  # a PPM's
        has_deep_colour = ";16" in str(plan) or white > 255
        is_deep_grey = file.mode == "F" or file.mode.startswith("I")
        is_jpeg = file.format in ("JPEG", "MPO") and file.mode != "CMYK"
        orientation = _orientation(file, stream)
        size = file.size[::-1] if orientation in (5, 6, 7, 8) else file.size
    if file.format == "PNG" and has_deep_colour:
        image = LazyImage(size, 3, partial(_decode_deep, path, orientation))
    elif is_jpeg or (has_deep_colour and not is_deep_grey):
        image = LazyImage(size, 3, partial(_decode_with_opencv, path, orientation, white))
    else:
        image = LazyImage(size, 3, partial(_decode_with_pillow, path, formats, orientation))
    image.is_deep = is_deep_grey or has_deep_colour
    if not image.is_deep:  # a last block that is not whole must stay at the far edge
        image.reductions = [
            n for n in _JPEG_REDUCTIONS if orientation == 1 or math.gcd(*size) % n == 0
        ]
    return image


def _orientation(file: Any, stream: BinaryIO) -> int:
    has_tags = any("exif" in key or "xmp" in key for key in map(str, file.info))
    if file.format == "PNG" and not has_tags:
        # Tags may follow the pixels, and `getexif` would decode all of those to look.
        stream.seek(max(0, stream.seek(0, os.SEEK_END) - 2**16))
        has_tags = b"exif" in stream.read().lower()
    if file.format == "TIFF" or (file.format in ("BMP", "JPEG", "PNG") and not has_tags):
        return 1  # Pillow turns a TIFF itself, and gives its size upright
    with suppress(SyntaxError, TypeError, ValueError):  # a viewer would show it unturned too
        return int(file.getexif().get(ExifTags.Base.Orientation) or 1)
    return 1


def _decode_deep(path: File, orientation: int, reduction: int) -> Pixels:
    values = extras.read_exr(path) if path.suffix.lower() == ".exr" else read_array(path)
    return _upright(values if values.ndim == 3 else np.dstack([values] * 3), orientation)


def _decode_with_opencv(path: File, orientation: int, white: int, reduction: int) -> Pixels:
    """It decodes a JPEG straight into an array, and unlike Pillow keeps 16 bits of colour."""
    flags = cv2.IMREAD_COLOR_RGB | cv2.IMREAD_ANYDEPTH | cv2.IMREAD_IGNORE_ORIENTATION
    with _naming_errors(path):
        pixels = cv2.imdecode(
            np.frombuffer(path.read_bytes(), np.uint8), flags | _JPEG_REDUCTIONS[reduction]
        )
        if pixels is None:
            raise ValueError("it is cut off or damaged")
    if white:
        pixels = (pixels * (65535 / white)).round().astype(np.uint16)
    return _upright(pixels, orientation)


def _decode_with_pillow(path: File, formats: list[str], orientation: int, reduction: int) -> Pixels:
    """Not turned by `exif_transpose`, which writes all tags again and fails on a mistyped one."""
    with _naming_errors(path), path.open("rb") as file, Image.open(file, formats=formats) as image:
        if image.mode == "F" or image.mode.startswith("I"):
            is_16_bit = image.mode == "I" and image.format != "TIFF"
            pixels = np.dstack([np.asarray(image, np.uint16 if is_16_bit else None)] * 3)
        else:
            colour = image if image.mode == "RGB" else image.convert("RGB")
            pixels = np.asarray(colour.reduce(reduction) if reduction > 1 else colour)
    return _upright(pixels, orientation)


def _open_stack(path: File) -> LazyImage | None:
    """A TIFF file, unless it is an ordinary photo. Its channels may be samples or pages."""
    with path.open("rb") as stream, tifffile.TiffFile(stream) as file:
        page, series = file.pages.first, file.series[0]
        shape, axes, is_deep = series.shape, series.axes, series.dtype not in (np.uint8, bool)
        is_rgb, extras = page.photometric == tifffile.PHOTOMETRIC.RGB, page.extrasamples
        has_alpha = page.samplesperpixel in (2, 4) and (any(extras) if extras else is_rgb)
        orientation = int(page.tags.valueof("Orientation", 1))
    if len(shape) == 3:  # "Q" is an axis of an array that was saved without naming them
        axis = axes.find("S") if "S" in axes else int(np.argmin(shape)) if "Q" in axes else 0
        channels = shape[axis] - has_alpha
    else:
        axis, channels = 2, page.samplesperpixel - has_alpha
    is_photo = not is_deep and channels == (3 if is_rgb else 1) and (is_rgb or len(shape) < 4)
    if is_photo or not (is_rgb or page.photometric == tifffile.PHOTOMETRIC.MINISBLACK):
        return None
    if len(shape) > 3:
        raise ValueError(f"it has {len(shape)} axes, and an image has rows, columns and channels")
    height, width = (length for n, length in enumerate(shape) if n != axis)
    require_pixels(path, width, height * math.ceil(channels / 3))

    def decode(reduction: int) -> Pixels:
        with _naming_errors(path), path.open("rb") as stream:
            values = np.moveaxis(np.atleast_3d(tifffile.imread(stream, maxworkers=1)), axis, 2)
        return _upright(values[..., [0] * 3 if channels == 1 else slice(channels)], orientation)

    size = (height, width) if orientation in (5, 6, 7, 8) else (width, height)
    return LazyImage(size, 3 if channels == 1 else channels, decode).altered(is_deep=is_deep)


def _upright(pixels: Pixels, orientation: int) -> Pixels:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    rows, columns = (
        -1 if orientation in flipped else 1 for flipped in ((3, 4, 7, 8), (2, 3, 6, 7))
    )
    return pixels[::rows, ::columns]


@contextmanager
def _naming_errors(path: File) -> Iterator[None]:
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:  # a damaged file makes its decoder raise nearly anything
        raise InputError(f"Cannot read the image {path} ({error}). Replace or remove it.") from None
