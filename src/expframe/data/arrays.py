"""Files of measurements, whose numbers must arrive unchanged."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from expframe.errors import InputError


def read_array(path: Path) -> NDArray[Any]:
    """A `.npy`, PNG, TIFF or PFM file in its own type, upright, with any channels last as RGB."""
    try:
        if path.suffix.lower() == ".npy":
            with path.open("rb") as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        if path.suffix.lower() == ".pfm":  # OpenCV would divide by the header's scale
            with Image.open(path, formats=["PPM"]) as image:
                return np.array(image)
        # Pillow would cut 16-bit colour to 8 bits.
        array = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_UNCHANGED)
    except (OSError, EOFError, ValueError, cv2.error) as error:
        raise InputError(f"Cannot read {path} ({error}). Replace or remove it.") from None
    if array is None:
        raise InputError(f"{path} is cut off, or is no PNG, TIFF, PFM or .npy file. Replace it.")
    return array[..., 2::-1] if array.ndim == 3 else array


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """For reading, without HDF5's file locks, which fail on network disks."""
    try:
        import h5py
    except ImportError:
        raise InputError(f"Reading {path} needs h5py: pip install 'expframe[hdf5]'") from None
    try:
        with h5py.File(path, "r", locking=False) as file:
            yield file
    except KeyError as error:
        raise InputError(f"{path} lacks a key: {error.args[0]}. Check its layout.") from None
    except OSError as error:
        raise InputError(f"Cannot read the HDF5 file {path} ({error}). Replace it.") from None
