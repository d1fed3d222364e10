"""Files of measurements, whose numbers must arrive unchanged."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from expframe.errors import InputError, require_extra
from expframe.limits import require_pixels

_MEASURED = ["BMP", "JPEG", "PNG", "PPM", "TIFF", "WEBP"]  # for others, OpenCV has a limit
_DAMAGE = (OSError, EOFError, OverflowError, SyntaxError, TokenError, TypeError, ValueError)


def read_array(path: Path) -> NDArray[Any]:
    """A `.npy`, PNG, TIFF or PFM file in its own type, upright, with any channels last as RGB."""
    try:
        if path.suffix.lower() == ".npy":
            # Mapped, so that a header which promises more than the file has costs no memory.
            return np.array(np.lib.format.open_memmap(path, "r"))
        if path.suffix.lower() == ".pfm":  # OpenCV would divide by the header's scale
            with Image.open(path, formats=["PPM"]) as image:
                require_pixels(path, *image.size)
                return np.array(image)
        with suppress(UnidentifiedImageError), Image.open(path, formats=_MEASURED) as image:
            require_pixels(path, *image.size)
        # Pillow would cut 16-bit colour to 8 bits.
        array = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except (*_DAMAGE, cv2.error, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read {path} ({error}). Replace or remove it.") from None
    if array is None:
        raise InputError(f"{path} is cut off, or is no PNG, TIFF, PFM or .npy file. Replace it.")
    return array[..., 2::-1] if array.ndim == 3 else array


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """For reading, without HDF5's file locks, which fail on network disks."""
    require_extra("hdf5", f"Reading {path}")
    import h5py

    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except KeyError as error:
        raise InputError(f"{path} lacks a key: {error.args[0]}. Check its layout.") from None
    except OSError as error:
        raise InputError(f"Cannot read the HDF5 file {path} ({error}). Replace it.") from None
