"""Finding and reading files of weights: expframe's own, and other people's."""

import hashlib
import json
import pickle
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import urlsplit

import safetensors
from pydantic import BaseModel
from torch import Tensor

from expframe.config.paths import is_url
from expframe.config.schema import Config
from expframe.data.io.download import download
from expframe.data.splits import History
from expframe.distributed.group import Group
from expframe.engine.weights import Weights, weights_sha256
from expframe.errors import InputError, require_unmasked
from expframe.migration import require_shape, upgrade
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Identity, differences
from expframe.runs.result import StageResult
from expframe.runs.weights_choice import chosen_weights_file, run_of
from expframe.utils.files import cache_folder
from expframe.utils.nested import flatten
from expframe.utils.safe_pickle import read_pickled_tensors
from expframe.workflows.samples_file import read_history

_WRAPPER_KEYS = ("state_dict", "model", "model_state_dict")
_REMEDY = "Save it again."


@dataclass(frozen=True)
class StoredWeights:
    tensors: Weights
    facts: dict[str, Any] | None = None
    """About the data that they were trained on, if expframe wrote the file."""
    quantization: dict[str, Any] | None = None
    scored: StageResult = field(default_factory=StageResult)
    """Which of their run's weights they are, and of which step."""
    was_chosen_on_test: bool = False
    history: History = field(default_factory=History)
    run: RunFolder | None = None


class _Header(BaseModel):
    facts: dict[str, Any]
    quantization: dict[str, Any] | None = None
    scored: dict[str, Any] = {}
    split_rules: int


def read_initial_weights(config: Config, group: Group) -> StoredWeights | None:
    if config.init.weights is None:
        return None
    return group.run_on_main_first(lambda: _with_their_run(_find_file(config)))


def _with_their_run(file: Path) -> StoredWeights:
    weights = read_weights(file)
    if weights.facts is None or (run := run_of(file)) is None:
        return weights
    result, scored = run.read_result(), weights.scored
    if file == run.weights_file:
        found = Identity(weights=weights_sha256(weights.tensors))
        if differences(Identity(weights=result.get("weights_sha256")), found):
            raise _damaged(file, f"the weights that {run.result_file} describes")
        if not scored and "scored_weights" in result:
            scored = {
                "scored_weights": result["scored_weights"],
                "scored_step": result["scored_step"],
            }
    return replace(
        weights, scored=scored, history=read_history(run, weights.history.rules), run=run
    )


def _damaged(file: Path, expected: str) -> InputError:
    return InputError(f"{file} does not hold {expected}. It was damaged or replaced: restore it.")


def _find_file(config: Config) -> Path:
    """The file behind a run folder, a path or a URL. A URL may end in `#sha256=HEX`."""
    require_unmasked("init.weights", source := str(config.init.weights))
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
        return chosen_weights_file(config)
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
            header = json.loads((file.metadata() or {}).get("expframe", "null"))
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
    require_shape(metadata := upgrade("weights", header, path, _REMEDY), _Header, path, _REMEDY)
    if "sha256" in metadata and metadata["sha256"] != weights_sha256(weights):
        raise _damaged(path, "the weights that were written to it")
    return StoredWeights(
        weights,
        metadata["facts"],
        metadata.get("quantization"),
        metadata.get("scored", {}),
        metadata.get("was_chosen_on_test", False),
        History(metadata["split_rules"]),
    )


def _unwrapped(content: Any, path: Path) -> Weights:
    """Under a wrapper that is not a usual one, keys keep it as a prefix for `init.rename`."""
    if isinstance(content, dict):
        for candidate in [*(content.get(key) for key in _WRAPPER_KEYS), content]:
            items = flatten(candidate).items() if isinstance(candidate, dict) else ()
            if tensors := {name: value for name, value in items if isinstance(value, Tensor)}:
                return tensors
    raise InputError(f"{path} holds no named tensors. Save model.state_dict(), not the model.")
