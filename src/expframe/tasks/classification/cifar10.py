"""CIFAR-10 (Krizhevsky, 2009), in either of its published layouts."""

import hashlib
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from expframe import InputError, Sample
from expframe.data.io.download import download_archive
from expframe.data.io.paths import Split
from expframe.utils.files import read_text
from expframe.utils.safe_pickle import read_pickled_arrays

_URL = "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz"
_CHECKSUM = "md5:c32a1d4ab5d03f1284b67883e8d87530"  # as published beside the archive
_FOLDERS = ("cifar-10-batches-bin", "cifar-10-batches-py")
_RECORD_BYTES = 1 + 3 * 32 * 32
_REMEDY = "Copy it again, or set dataset.download=true with an empty dataset.root."


class Cifar10:
    """`val` and `test` are both the published test batch, since there is no third split."""

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        download: bool = False,
        url: str | None = None,
        checksum: str | None = None,
    ) -> None:
        if download and _find_batches(root) is None:
            download_archive(url or _URL, checksum or _CHECKSUM, root)
        if (folder := _find_batches(root)) is None:
            raise InputError(
                f"{root} holds neither {' nor '.join(_FOLDERS)}. Set dataset.root to the folder "
                "that does, or add dataset.download=true.",
                "dataset.root",
            )
        is_binary = any(folder.glob("*_batch*.bin"))
        names = [f"data_batch_{n}" for n in range(1, 6)] if split == "train" else ["test_batch"]
        self._files = [folder / (f"{name}.bin" if is_binary else name) for name in names]
        self.classes = _binary_classes(folder) if is_binary else _pickled_classes(folder)
        batches = [(_binary_records if is_binary else _pickled_records)(f) for f in self._files]
        for file, records in zip(self._files, batches, strict=True):
            # A file cut between two records shows only by being shorter than the others.
            if len(records) < (expected := max(map(len, batches))):
                raise InputError(
                    f"{file} is cut off: it has {len(records)} of {expected} records. {_REMEDY}"
                )
            if records[:, 0].max() >= len(self.classes):
                raise InputError(
                    f"{file} has labels beyond the {len(self.classes)} classes. {_REMEDY}"
                )
        self._records = np.concatenate(batches)
        first = folder / "data_batch_1.bin"
        if is_binary and first.exists() and self._records.nbytes < first.stat().st_size:
            # Only a warning: a subset may well have a smaller test batch.
            message = f"{self._files[0]} is shorter than {first.name}. Is it cut off?"
            warnings.warn(message, stacklevel=1)
        self.labels = self._records[:, 0].astype(np.int64)
        self.is_test_split = split != "train"
        self.fingerprint = hashlib.sha256(self._records.data).hexdigest()

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, index: int) -> Sample:
        pixels = self._records[index, 1:].reshape(3, 32, 32).transpose(1, 2, 0)
        return {"image": Image.fromarray(pixels), "label": int(self.labels[index])}

    def read_stacked(self, indices: NDArray[np.int64]) -> dict[str, NDArray[Any]]:
        pixels = self._records[indices, 1:].reshape(-1, 3, 32, 32)
        return {"image": pixels, "label": self.labels[indices]}

    def describe(self, index: int) -> str:
        file, record = divmod(index, len(self) // len(self._files))
        return f"record {record} of {self._files[file]}"


def _find_batches(root: Path) -> Path | None:
    folders = [*(root / name for name in _FOLDERS), root]
    return next((folder for folder in folders if any(folder.glob("*_batch*"))), None)


def _binary_classes(folder: Path) -> list[str]:
    lines = read_text(folder / "batches.meta.txt").splitlines()
    return [line.strip() for line in lines if line.strip()]


def _binary_records(file: Path) -> NDArray[np.uint8]:
    """One row for each sample: its label, then its red, green and blue planes."""
    if not file.is_file():
        raise InputError(f"{file} is missing. {_REMEDY}")
    content = np.fromfile(file, np.uint8)
    if content.size == 0 or content.size % _RECORD_BYTES:
        raise InputError(
            f"{file} is cut off: its {content.size} bytes are no whole number of "
            f"{_RECORD_BYTES}-byte records. {_REMEDY}"
        )
    return content.reshape(-1, _RECORD_BYTES)


def _pickled_classes(folder: Path) -> list[str]:
    (names,) = _read_pickle(folder / "batches.meta", "label_names")
    return list(map(_decode, names))


def _pickled_records(file: Path) -> NDArray[np.uint8]:
    labels, pixels = map(np.asarray, _read_pickle(file, "labels", "data"))
    is_valid = pixels.shape == (len(labels), _RECORD_BYTES - 1) and pixels.dtype == np.uint8
    if not (is_valid and labels.size and labels.min() >= 0 and labels.max() < 256):
        raise InputError(f"{file} does not hold 32 x 32 images with their labels. {_REMEDY}")
    return np.column_stack([labels.astype(np.uint8), pixels])


def _read_pickle(file: Path, *keys: str) -> list[Any]:
    try:
        content = {_decode(key): value for key, value in read_pickled_arrays(file).items()}
        return [content[key] for key in keys]
    except Exception as error:  # a damaged pickle can raise nearly anything
        raise InputError(
            f"{file} is missing, cut off or not CIFAR-10's ({error}). {_REMEDY}"
        ) from None


def _decode(value: str | bytes) -> str:
    return value.decode() if isinstance(value, bytes) else value
