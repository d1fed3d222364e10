"""Reading arrays such as depth maps and flow, whose values must not be converted or rescaled."""

import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from tokenize import TokenError
from typing import Any

import cv2
import imagecodecs
import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from expframe.data.io.extras import exr_size, read_exr
from expframe.data.io.member import File
from expframe.errors import InputError, require_extra
from expframe.utils.files import read_text
from expframe.utils.limits import require_pixels

_SIZE_CHECKED_FORMATS = ["PNG", "BMP", "JPEG", "PPM", "TIFF", "WEBP"]  # OpenCV limits others
_READ_ERRORS = (OSError, EOFError, OverflowError, SyntaxError, TokenError, TypeError, ValueError)


def read_array(path: File) -> NDArray[Any]:
    """A `.npy`, PNG, TIFF, PFM or EXR file in its stored dtype, as (H, W) or (H, W, RGB)."""
    try:
        if path.suffix.lower() == ".npy":
            return np.array(_open_npy(path))
        if path.suffix.lower() == ".exr":
            return read_exr(path, is_depth=True)
        if path.suffix.lower() == ".pfm":  # OpenCV would divide by the header's scale
            with path.open("rb") as file, Image.open(file, formats=["PPM"]) as image:
                require_pixels(path, *image.size)
                return np.array(image)
        content = path.read_bytes()
        with suppress(UnidentifiedImageError):
            require_pixels(path, *Image.open(BytesIO(content), formats=_SIZE_CHECKED_FORMATS).size)
        # Pillow would cut 16-bit colour to 8 bits.
        if imagecodecs.png_check(content):  # a fifth faster than OpenCV
            array = imagecodecs.png_decode(content)
            return array if array.ndim == 2 else array[..., 0 if array.shape[2] < 3 else slice(3)]
        decoded = cv2.imdecode(np.frombuffer(content, np.uint8), cv2.IMREAD_UNCHANGED)
    except (imagecodecs.PngError, UnicodeDecodeError):  # its messages come out garbled
        decoded = None
    except (*_READ_ERRORS, cv2.error, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path} ({error}). Replace or remove it.") from None
    if decoded is None:
        raise InputError(f"{path} is cut off, or is no PNG, TIFF, PFM, EXR or .npy. Replace it.")
    return decoded[..., 2::-1] if decoded.ndim == 3 else decoded


def _open_npy(path: File) -> NDArray[Any]:
    if isinstance(path, Path):  # mapped, so that a header which claims too much allocates nothing
        return np.lib.format.open_memmap(path, "r")
    return np.lib.format.read_array(path.open("rb"))


def read_matrix(path: Path, sides: Sequence[int]) -> NDArray[np.float64]:
    """A text file with a square matrix of one of these `sides`, row by row."""
    text = re.sub(r"[\[\];]", " ", re.sub(r"#.*", "", read_text(path)))
    for fields in (text.replace(",", " ").split(), text.replace(",", ".").split()):
        with suppress(ValueError):  # the second reading takes commas for decimal points
            if (side := math.isqrt(len(fields))) in sides:
                return np.array(fields, np.float64).reshape(side, side)
    raise InputError(f"{path} is no matrix. Write {sides[0] ** 2} numbers, row by row.")


def array_size(path: File) -> tuple[int, int]:
    """(width, height), from the header alone where that can be read."""
    with suppress(*_READ_ERRORS, Image.DecompressionBombError):
        if path.suffix.lower() == ".npy":
            return size_of_map(_open_npy(path).shape)
        if path.suffix.lower() == ".exr":
            return exr_size(path)
        with path.open("rb") as file, Image.open(file, formats=["PNG", "PPM"]) as image:
            return image.size
    return size_of_map(read_array(path).shape)


def size_of_map(shape: Sequence[int]) -> tuple[int, int]:
    """(width, height) of (H, W), (H, W, C) or (1, H, W)."""
    height, width, *_ = *(shape[1:] if len(shape) == 3 and shape[0] == 1 else shape), 0, 0
    return width, height


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Opens a file read-only, without HDF5's file locks, which fail on network disks."""
    require_extra("hdf5", f"Reading {path}")
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except KeyError as error:
        raise InputError(f"{path} lacks a key: {error.args[0]}. Check its layout.") from None
    except OSError as error:
        raise InputError(f"Cannot read the HDF5 file {path} ({error}). Replace it.") from None
