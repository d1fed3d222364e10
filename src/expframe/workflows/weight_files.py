"""Finding and reading files of weights: expframe's own, and other people's."""

import hashlib
import json
import pickle
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import safetensors
from torch import Tensor

from expframe.config.paths import is_url
from expframe.config.schema import Config
from expframe.data.io.download import download
from expframe.distributed.group import Group
from expframe.engine.weights import Weights
from expframe.errors import InputError, require_unmasked
from expframe.migration import upgrade
from expframe.runs.folder import RunFolder
from expframe.utils.files import cache_folder
from expframe.utils.nested import flatten
from expframe.utils.safe_pickle import read_pickled_tensors

_WRAPPER_KEYS = ("state_dict", "model", "model_state_dict")


@dataclass(frozen=True)
class StoredWeights:
    tensors: Weights
    facts: dict[str, Any] | None = None
    """About the data that they were trained on, if expframe wrote the file."""
    quantization: dict[str, Any] | None = None


def read_initial_weights(config: Config, group: Group) -> StoredWeights | None:
    if (source := config.init.weights) is None:
        return None
    return group.run_on_main_first(lambda: read_weights(_find_file(source)))


def _find_file(source: str) -> Path:
    """The file behind a run folder, a path or a URL. A URL may end in `#sha256=HEX`."""
    require_unmasked("init.weights", source)
    if is_url(source):
        url = urlsplit(source)
        cache = cache_folder()
        name = hashlib.sha256(source.encode()).hexdigest()[:16] + PurePosixPath(url.path).suffix
        if not (cache / name).exists():
            download(source, cache / name, url.fragment.replace("=", ":") or None)
        return cache / name
    path = Path(source)
    if path.is_dir():
        if not RunFolder(path).weights_file.exists():
            raise InputError(
                f"{path} has no model.safetensors. If it is an unfinished run, resume it, "
                "or name a .safetensors file in its checkpoints folder."
            )
        return RunFolder(path).weights_file
    if not path.exists():
        raise InputError(f"init.weights: {path} does not exist. Check the path.", "init.weights")
    return path


def read_weights(path: Path) -> StoredWeights:
    try:
        with path.open("rb") as stream:
            is_safetensors = stream.read(9)[8:] == b"{"  # a length, then a JSON header
        if not is_safetensors:
            return StoredWeights(_unwrapped(read_pickled_tensors(path), path))
        with safetensors.safe_open(path, "pt") as file:
            weights = {name: file.get_tensor(name) for name in list(file.keys())}
            header = (file.metadata() or {}).get("expframe")
    except (
        safetensors.SafetensorError,
        pickle.UnpicklingError,
        AttributeError,
        EOFError,
        LookupError,
        OSError,
        RuntimeError,
        ValueError,
    ) as error:
        raise InputError(
            f"{path} is cut off, or is not a .safetensors or torch.save file of weights. "
            "Fetch or save it again."
        ) from error
    if header is None:
        return StoredWeights(weights)
    metadata = upgrade("weights", json.loads(header), path, "Save it again.")
    return StoredWeights(weights, metadata["facts"], metadata.get("quantization"))


def _unwrapped(content: Any, path: Path) -> Weights:
    """Under a wrapper that is not a usual one, keys keep it as a prefix for `init.rename`."""
    if isinstance(content, dict):
        for candidate in [*(content.get(key) for key in _WRAPPER_KEYS), content]:
            items = flatten(candidate).items() if isinstance(candidate, dict) else ()
            if tensors := {name: value for name, value in items if isinstance(value, Tensor)}:
                return tensors
    raise InputError(f"{path} holds no named tensors. Save model.state_dict(), not the model.")
