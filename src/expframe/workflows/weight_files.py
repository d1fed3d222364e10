"""The weights that `init.weights` names, with what is known of them if expframe wrote them."""

import json
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from expframe.config.schema import Config
from expframe.data.io.tensor_files import local_file, read_tensors
from expframe.data.splits import History
from expframe.distributed.group import Group
from expframe.engine.left_out import LeftOut
from expframe.engine.weights import Weights, weights_sha256
from expframe.errors import InputError
from expframe.migration import require_shape, upgrade
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Identity, differences
from expframe.runs.result import StageResult
from expframe.runs.weights_choice import chosen_weights_file, run_of
from expframe.workflows.samples_file import read_history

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
    options: dict[str, Any] = field(default_factory=dict)
    """The `fixed_options` of the model that they were trained in."""
    adapter_scale: float | None = None  # if they hold LoRA's adapters
    left_out: LeftOut = field(default_factory=LeftOut)
    """The frozen ones of a file of best weights. Its run's final weights supply them."""
    run: RunFolder | None = None


class _Header(BaseModel):
    facts: dict[str, Any]
    quantization: dict[str, Any] | None = None
    scored: dict[str, Any] = {}
    split_rules: int
    options: dict[str, Any] = {}
    adapter_scale: float | None = None
    left_out: LeftOut | None = None


def read_initial_weights(config: Config, group: Group) -> StoredWeights | None:
    if config.init.weights is None:
        return None
    return group.run_on_main_first(lambda: _with_their_run(_find_file(config), config.init.key))


def _with_their_run(file: Path, key: str | None) -> StoredWeights:
    weights = read_weights(file, key)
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
    elif weights.left_out.names and run.weights_file.exists():
        frozen = weights.left_out.found_in(read_weights(run.weights_file).tensors) or {}
        weights = replace(weights, tensors=weights.tensors | frozen)
    return replace(
        weights, scored=scored, history=read_history(run, weights.history.rules), run=run
    )


def _damaged(file: Path, expected: str) -> InputError:
    return InputError(f"{file} does not hold {expected}. It was damaged or replaced: restore it.")


def _find_file(config: Config) -> Path:
    if not (path := Path(str(config.init.weights))).is_dir():
        return local_file("init.weights", str(config.init.weights))
    if not RunFolder(path).weights_file.exists():
        raise InputError(
            f"{path} has no model.safetensors. If it is an unfinished run, resume it, "
            "or name a .safetensors file in its checkpoints folder."
        )
    return chosen_weights_file(config)


def read_weights(path: Path, key: str | None = None) -> StoredWeights:
    weights, texts = read_tensors(path, key)
    if "expframe" not in texts:
        return StoredWeights(weights)
    try:
        header = json.loads(texts["expframe"])
    except ValueError:
        raise _damaged(path, "the header that was written to it") from None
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
        metadata.get("options", {}),
        metadata.get("adapter_scale"),
        LeftOut(**metadata.get("left_out", {})),
    )
