"""Files of model weights: expframe's own, and other people's."""

import hashlib
import json
import pickle
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from expframe.config.identity import flatten
from expframe.config.paths import is_url
from expframe.config.secrets import require_value
from expframe.data.io.download import download
from expframe.deploy.simulation import simulation_of
from expframe.errors import InputError
from expframe.runs.folder import RunFolder
from expframe.utils.files import cache_folder, require_format, write_atomically
from expframe.utils.safe_pickle import read_pickled_tensors

WEIGHTS_FORMAT = 1
_WRAPPER_KEYS = ("state_dict", "model", "model_state_dict")

Weights = dict[str, Tensor]


@dataclass(frozen=True)
class StoredWeights:
    tensors: Weights
    facts: dict[str, Any] | None = None
    """About their data, if expframe wrote the file."""
    quantization: dict[str, Any] | None = None


def copy_weights(model: nn.Module) -> Weights:
    return copied(model.state_dict())


def copied(weights: Weights) -> Weights:
    return {
        name: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in weights.items()
    }


def weights_sha256(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def write_weights(path: Path, weights: Weights, facts: Mapping[str, Any], model: nn.Module) -> None:
    own: dict[str, Any] = {"format": WEIGHTS_FORMAT, "facts": facts}
    if (simulation := simulation_of(model)) is not None:
        own["quantization"] = simulation.description
    metadata = {"expframe": json.dumps(own)}
    write_atomically(path, safetensors.torch.save(weights, metadata))


def weights_file(source: str) -> Path:
    """The file behind a run folder, a path or a URL. A URL may end in `#sha256=HEX`."""
    require_value("init.weights", source)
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
            own = (file.metadata() or {}).get("expframe")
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
    if own is None:
        return StoredWeights(weights)
    known = require_format(json.loads(own), path, WEIGHTS_FORMAT, "Save it again.")
    return StoredWeights(weights, known["facts"], known.get("quantization"))


def _unwrapped(content: Any, path: Path) -> Weights:
    """Under a wrapper that is not a usual one, keys keep it as a prefix for `init.rename`."""
    if isinstance(content, dict):
        for candidate in [*(content.get(key) for key in _WRAPPER_KEYS), content]:
            items = flatten(candidate).items() if isinstance(candidate, dict) else ()
            if tensors := {name: value for name, value in items if isinstance(value, Tensor)}:
                return tensors
    raise InputError(f"{path} holds no named tensors. Save model.state_dict(), not the model.")
