"""Reading other people's pickles without running code from them."""

import pickle
from collections.abc import Callable
from pathlib import Path
from types import SimpleNamespace
from typing import IO, Any

import numpy as np
import torch

_NUMPY_GLOBALS = {
    ("_codecs", "encode"),
    ("numpy", "dtype"),
    ("numpy", "ndarray"),
    ("numpy.core.multiarray", "_reconstruct"),
    ("numpy._core.multiarray", "_reconstruct"),
    ("numpy.core.numeric", "_frombuffer"),
    ("numpy._core.numeric", "_frombuffer"),
}
_TENSOR_GLOBALS = {
    ("collections", "OrderedDict"),
    ("torch._utils", "_rebuild_parameter"),
    ("torch._utils", "_rebuild_tensor_v2"),
}


class _ArrayUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if name == "scalar" and module in ("numpy.core.multiarray", "numpy._core.multiarray"):
            return _scalar
        if (module, name) not in _NUMPY_GLOBALS:
            raise pickle.UnpicklingError(f"it would call {module}.{name}")
        return super().find_class(module.replace("numpy.core", "numpy._core"), name)


def _scalar(dtype: np.dtype[Any], content: bytes | str) -> Any:
    """In place of NumPy's own, since `frombuffer` refuses to make an object."""
    return np.frombuffer(content.encode("latin1") if isinstance(content, str) else content, dtype)[
        0
    ]


def load_arrays(file: IO[bytes]) -> Any:
    """A pickle of plain containers and NumPy arrays. Anything else is an `UnpicklingError`."""
    return _ArrayUnpickler(file, encoding="latin1").load()


def read_pickled_arrays(path: Path) -> Any:
    with path.open("rb") as file:
        return load_arrays(file)


class _Placeholder:
    """Stands in for any class or function that a file names, and does nothing."""

    def _ignore(self, *args: Any, **kwargs: Any) -> None:
        pass

    __init__: Callable[..., None] = _ignore
    __call__ = __setstate__ = __setitem__ = append = extend = add = _ignore


class _TensorUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        is_allowed = (module, name) in _TENSOR_GLOBALS
        return super().find_class(module, name) if is_allowed else _Placeholder


def read_pickled_tensors(path: Path) -> Any:
    """A `torch.save` file. Lightning's and MMDetection's hold objects beside the tensors, which
    torch's safe loader refuses; those come back as placeholders."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        # torch's `safe_globals` cannot do this: it refuses to fill a dict subclass, as Lightning's
        # hyperparameters are, and cannot list the classes in a file of the older, unzipped format.
        # TorchScript and tar archives, which bypass `pickle_module`, raised RuntimeError above.
        restricted = SimpleNamespace(
            __name__="restricted",
            Unpickler=_TensorUnpickler,
            load=lambda file, **options: _TensorUnpickler(file, **options).load(),
        )
        return torch.load(path, map_location="cpu", weights_only=False, pickle_module=restricted)
