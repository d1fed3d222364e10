"""Archives of arrays, whose pickled parts are read without running code from them."""

import pickle
import zipfile
from collections.abc import Collection
from pathlib import Path
from typing import IO, Any

import numpy as np

from expframe.errors import InputError
from expframe.utils.safe_pickle import load_arrays

_DAMAGE = (OSError, EOFError, TypeError, ValueError, pickle.UnpicklingError, zipfile.BadZipFile)


def read_npz(path: Path, keys: Collection[str] | None = None) -> dict[str, Any]:
    """Those of the `keys` that it has, or all. A pickled dict is read too, as `numpy.load` does."""
    try:
        if not zipfile.is_zipfile(path):
            with path.open("rb") as file:
                return {k: v for k, v in dict(load_arrays(file)).items() if k in (keys or [k])}
        with zipfile.ZipFile(path) as archive:
            names = (name.removesuffix(".npy") for name in archive.namelist())
            return {n: _read_npy(archive.open(f"{n}.npy")) for n in names if n in (keys or [n])}
    except _DAMAGE as error:
        raise InputError(f"Cannot read {path} as NumPy arrays ({error}). Replace it.") from None


def _read_npy(file: IO[bytes]) -> Any:
    with file:
        is_old = np.lib.format.read_magic(file) == (1, 0)
        read = (
            np.lib.format.read_array_header_1_0 if is_old else np.lib.format.read_array_header_2_0
        )
        if read(file)[2].hasobject:
            return load_arrays(file)
        file.seek(0)
        return np.lib.format.read_array(file)
