"""A user's own `config.yaml`, composed on top of the built-in one."""

from importlib.resources import files
from typing import Any

from hydra.core.config_store import ConfigStore
from omegaconf import OmegaConf

_BASE = "expframe_base"


def built_in_text() -> str:
    return (files("expframe.conf") / "config.yaml").read_text()


def on_top_of_built_in(own: dict[Any, Any]) -> dict[Any, Any]:
    """Its choices and values beat a model's, and lose to an experiment's unless its own list says
    otherwise. A whole config, such as a copy of the built-in one or of a run's, stays as it is."""
    entries = own.get("defaults", [])
    if "format" in own or not isinstance(entries, list) or "expframe_schema" in entries:
        return own
    built_in: Any = OmegaConf.to_container(OmegaConf.create(built_in_text()).defaults)
    *base, no_experiment = built_in
    groups, listed, overrides = set(map(_group_of, base)) - {""}, list[Any](), list[Any]()
    for entry in entries:
        if (group := _group_of(entry)) in groups:
            base.append({f"override {group}": next(iter(entry.values()))})
        elif group == "experiment":
            listed.append({group: next(iter(entry.values()))})
        else:
            is_override = group and next(iter(entry)).startswith("override ")
            (overrides if is_override else listed).append(entry)
    if "_self_" not in listed:
        listed.insert(0, "_self_")
    if "experiment" not in map(_group_of, listed):
        listed.append(no_experiment)
    ConfigStore.instance().store(_BASE, {"defaults": base}, provider="expframe")
    return own | {"defaults": [_BASE, *listed, *overrides]}


def _group_of(entry: Any) -> str:
    """Of an entry such as `{"override /model": "mlp"}`. Empty for any other kind."""
    is_choice = isinstance(entry, dict) and len(entry) == 1
    return str(next(iter(entry))).removeprefix("override ").lstrip("/") if is_choice else ""
