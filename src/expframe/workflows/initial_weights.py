"""Starting a model from `init.weights`. A key that does not fit is never passed over."""

import json
import logging
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from torch import nn

from expframe.config.schema import Config, Init
from expframe.deploy.simulation import SIMULATION_MODULE, restore_quantized
from expframe.engine.weights import Weights, copy_to_cpu
from expframe.errors import InputError, abridge
from expframe.interfaces.protocols import offers
from expframe.interfaces.published import HasFixedOptions
from expframe.interfaces.task import Task
from expframe.models.lora import merged, without_adapters
from expframe.utils.patterns import select_names
from expframe.workflows.weight_files import StoredWeights

log = logging.getLogger(__name__)


def with_initial_weights(
    model: nn.Module, stored: StoredWeights, config: Config, task: Task
) -> nn.Module:
    """Quantised weights run quantised, unless they are to be trained on."""
    is_foreign = stored.facts is None
    tensors = (
        _converted(stored, model, config, task) if is_foreign else _plain(stored, model, config)
    )
    _require_options(model, stored.options, f"{config.init.weights} was trained", "Set them.")
    if stored.quantization and config.uses_train_split:
        log.info("%s is quantised. Training starts from its weights in float.", config.init.weights)
        tensors = {
            name: t for name, t in tensors.items() if not name.startswith(f"{SIMULATION_MODULE}.")
        }
    elif stored.quantization:
        model = restore_quantized(model, stored.quantization, next(model.parameters()).device)
    _load(model, tensors, config.init, is_scored_as_loaded=config.train.epochs == 0)
    return model


def fixed_options_of(model: nn.Module) -> dict[str, Any]:
    names = model.fixed_options if offers(model, HasFixedOptions) else ()
    return {name: getattr(model, name) for name in names}


def _plain(stored: StoredWeights, model: nn.Module, config: Config) -> Weights:
    """expframe's own weights, whole and without adapters."""
    tensors, own = stored.tensors, model.state_dict()
    if names := set(stored.left_out.names) - tensors.keys():
        pretrained = {name: own[key] for name in names if (key := without_adapters(name)) in own}
        if (frozen := stored.left_out.found_in(pretrained)) is None:
            raise InputError(
                f"{config.init.weights} leaves out its run's frozen weights. Name it in that run's "
                "folder, beside model.safetensors, or give the model the same pretrained weights."
            )
        tensors = tensors | copy_to_cpu(frozen)
    return merged(tensors, stored.adapter_scale) if stored.adapter_scale else tensors


def _converted(stored: StoredWeights, model: nn.Module, config: Config, task: Task) -> Weights:
    source = str(config.init.weights)
    published = task.recognise_weights(stored.tensors, PurePosixPath(source).name)
    if published is None:
        return stored.tensors
    opening, remedy = f"{source} holds the weights of {published.title}", f"Use {published.choice}"
    if config.init.rename:
        has_network = any(isinstance(part, published.network) for part in model.modules())
        if has_network and not published.is_only_renamed:
            raise InputError(
                f"{opening}, which need more than new names. {remedy}, without rename."
            )
        return stored.tensors
    if not isinstance(model, published.network):
        if stored.tensors.keys() & model.state_dict().keys() - published.tensors.keys():
            return stored.tensors  # the model is the authors' own code
        raise InputError(f"{opening}, and this model is a {type(model).__name__}. {remedy}.")
    _require_options(model, published.options, f"{opening}, which were trained", f"{remedy}.")
    log.info("Converted the weights of %s from their authors' layout", published.title)
    return published.tensors


def _require_options(
    model: nn.Module, options: Mapping[str, Any], opening: str, remedy: str
) -> None:
    if wrong := {name: v for name, v in options.items() if getattr(model, name, v) != v}:
        values = " ".join(f"model.{name}={json.dumps(value)}" for name, value in wrong.items())
        raise InputError(f"{opening} with {values}. This model would give other results. {remedy}")


def _load(model: nn.Module, weights: Weights, init: Init, is_scored_as_loaded: bool) -> None:
    current = model.state_dict()
    given = _renamed(weights, init.rename)
    fresh = select_names("init.fresh", init.fresh, current)
    wanted = [name for name in current if name not in fresh]
    # Files from before torch 0.4.1 lack BatchNorm's counter, which evaluation does not read.
    missing = [n for n in wanted if n not in given and not n.endswith("num_batches_tracked")]
    misshapen = [
        name for name in wanted if name in given and given[name].shape != current[name].shape
    ]
    ignored = select_names("init.ignore", init.ignore, given)
    if needed := sorted(ignored & current.keys()):
        raise InputError(f"init.ignore: the model has {abridge(needed, 3)}. Use init.fresh.")
    unused = [name for name in given if name not in current and name not in ignored]

    if missing or misshapen:
        lines = [f"{name}: missing" for name in missing]
        lines += [
            f"{n}: {list(given[n].shape)} there, {list(current[n].shape)} here" for n in misshapen
        ]
        listing = abridge(lines, 40, "\n  ")
        remedy = _remedy(missing, misshapen, unused)
        raise InputError(f"The weights {init.weights} do not fit the model:\n  {listing}\n{remedy}")
    if unused and is_scored_as_loaded:
        raise InputError(
            f"The model has no place for these weights of {init.weights}, so it is not the one "
            f"that was trained: {abridge(unused, 6)}. Name that model, or list them in init.ignore."
        )
    loaded = {name: given[name] for name in wanted if name in given}
    model.load_state_dict(current | loaded)
    log.info("Loaded %d of the model's %d tensors from %s", len(loaded), len(current), init.weights)
    if fresh:
        log.info("Started afresh: %s", abridge(sorted(fresh)))
    if unused:
        log.warning("The model has no place for these weights: %s", abridge(unused))


def _renamed(weights: Weights, renames: Sequence[tuple[str, str]]) -> Weights:
    for old, _ in renames:
        if not any(name.startswith(old) for name in weights):
            tops = sorted({name.split(".")[0] for name in weights})
            raise InputError(
                f"init.rename: no key starts with '{old}'. They start with: {abridge(tops)}.",
                "init.rename",
            )
    renamed: Weights = {}
    for name, tensor in weights.items():
        options = (new + name.removeprefix(old) for old, new in renames if name.startswith(old))
        if (new_name := next(options, name)) in renamed:
            raise InputError(f"init.rename maps two keys to {new_name}. Narrow it.", "init.rename")
        renamed[new_name] = tensor
    return renamed


def _remedy(missing: Sequence[str], misshapen: Sequence[str], unused: Sequence[str]) -> str:
    for other in unused if missing else ():
        if other.endswith(f".{missing[0]}"):
            prefix = other.removesuffix(missing[0])
            return f"The file's keys have a prefix. Drop it: \"init.rename=[[{prefix},'']]\""
    modules = sorted({name.rpartition(".")[0] or name for name in [*missing, *misshapen]})
    if len(modules) <= 4:
        return f"To start these afresh, add 'init.fresh=[{','.join(modules)}]'."
    return "Check the model, map prefixes with init.rename, or list new parts in init.fresh."
