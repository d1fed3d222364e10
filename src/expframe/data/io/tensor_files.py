"""Files of named tensors, as anyone saves them: .safetensors, or torch.save with any wrapping."""

import hashlib
import pickle
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import safetensors
from torch import Tensor

from expframe.data.io.download import download
from expframe.errors import InputError, require_unmasked, suggest
from expframe.utils.files import cache_folder, sha256_of
from expframe.utils.locations import CHECKSUM_MARK, is_url
from expframe.utils.nested import flatten
from expframe.utils.safe_pickle import read_pickled_tensors

Weights = dict[str, Tensor]

_WRAPPER_KEYS = ("state_dict", "model", "model_state_dict")
_READ_ERRORS = (AttributeError, EOFError, LookupError, OSError, RuntimeError, ValueError)


def local_file(key: str, source: str) -> Path:
    """The file behind the path or URL that the config has under `key`. Either may end in
    `#sha256=HEX`."""
    require_unmasked(key, source)
    if is_url(source):
        url = urlsplit(source)
        name = hashlib.sha256(source.encode()).hexdigest()[:16] + PurePosixPath(url.path).suffix
        if not (file := cache_folder() / name).exists():
            download(source, file, url.fragment.replace("=", ":") or None)
        return file
    path, _, checksum = source.partition(CHECKSUM_MARK)
    if not (file := Path(path)).is_file():
        raise InputError(f"{key}: {file} does not exist, or is no file. Check the path.", key)
    if checksum and sha256_of(file) != checksum:
        raise InputError(
            f"{key}: {file} is not the file that the run was made with. Restore it, or pass "
            f"{key}=FILE if you mean other weights."
        )
    return file


def read_tensors(path: Path, key: str | None = None) -> tuple[Weights, dict[str, str]]:
    """The tensors, and a .safetensors file's metadata. `key` picks one of several sets."""
    try:
        with path.open("rb") as stream:
            is_safetensors = stream.read(9)[8:] == b"{"  # a length, then a JSON header
        if is_safetensors:
            with safetensors.safe_open(path, "pt") as file:
                content = {name: file.get_tensor(name) for name in list(file.keys())}
                metadata = file.metadata() or {}
        else:
            content, metadata = read_pickled_tensors(path), {}
    except (safetensors.SafetensorError, pickle.UnpicklingError, *_READ_ERRORS) as error:
        raise InputError(
            f"{path} is cut off, or is not a .safetensors or torch.save file of weights. "
            "Fetch or save it again."
        ) from error
    if not (tensors := _tensors_in(content)) and not is_safetensors:
        raise InputError(f"{path} holds no named tensors. Save model.state_dict(), not the model.")
    return _under(key, tensors, path) if key else _unwrapped(content, path) or tensors, metadata


def _tensors_in(content: Any) -> Weights:
    items = flatten(content).items() if isinstance(content, dict) else ()
    return {name: value for name, value in items if isinstance(value, Tensor)}


def _under(key: str, tensors: Weights, path: Path) -> Weights:
    prefix = f"{key}."
    if chosen := {n.removeprefix(prefix): t for n, t in tensors.items() if n.startswith(prefix)}:
        return chosen
    hint = suggest(key, {name.partition(".")[0] for name in tensors})
    raise InputError(f"init.key: {path} has no weights under '{key}'. {hint}", "init.key")


def _unwrapped(content: dict[str, Any], path: Path) -> Weights:
    """What is under a usual wrapper. Any other stays in the names, for `init.rename`."""
    sets = {
        name: tensors
        for name, value in content.items()
        if (tensors := _tensors_in(value)) and "param_groups" not in value  # an optimiser's state
    }
    if (usual := next((name for name in _WRAPPER_KEYS if name in sets), None)) is None:
        return {}
    shapes = {name: sorted(t.shape for t in sets[name].values() if t.ndim > 1) for name in sets}
    if len(rivals := [str(name) for name in sets if shapes[name] == shapes[usual]]) > 1:
        raise InputError(
            f"{path} holds several sets of weights for one model: {', '.join(rivals)}. "
            f"Pick one, as in init.key={rivals[-1]}."
        )
    return sets[usual]
