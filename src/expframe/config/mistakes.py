"""Hydra's and OmegaConf's exceptions, retold with the file, the key and a remedy."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import yaml
from hydra.errors import HydraException, MissingConfigException, OverrideParseException
from hydra.types import RunMode
from omegaconf import Container, OmegaConf
from omegaconf.errors import MissingMandatoryValue, OmegaConfBaseException

from expframe.config.catalog import Catalog
from expframe.config.identity import unknown_key_message
from expframe.errors import InputError, suggest
from expframe.utils.nested import all_keys, is_under

_OPEN_SECTIONS = (
    "model",
    "dataset",
    "data",
    "optimizer",
    "loss",
    "callbacks",
    "parameter_groups",
    "script.options",
)


@contextmanager
def translating_hydra_errors(
    catalog: Catalog, config_name: str, overrides: Sequence[str]
) -> Iterator[None]:
    try:
        yield
    except OverrideParseException as error:
        key, equals, value = error.override.partition("=")
        remedy = (
            f"If the value is text or a path, quote it for Hydra too: \"{key}='{value}'\""
            if equals
            else "An override is written key=value."
        )
        raise InputError(f"Hydra cannot parse the override {error.override!r}. {remedy}") from None
    except MissingConfigException as error:
        group, _, choice = (error.missing_cfg_file or "").rpartition("/")
        hint = suggest(choice, catalog.choices(group))
        raise InputError(f"There is no {group or 'config'} named '{choice}'. {hint}") from None
    except MissingMandatoryValue as error:
        raise InputError(f"{error.full_key} has no default. Pass {error.full_key}=VALUE.") from None
    except yaml.YAMLError as error:
        raise InputError(f"A config file is not valid YAML. Correct it:\n{error}") from None
    except (HydraException, OmegaConfBaseException, ValueError) as error:
        if unknown := re.match(r"Could not override '([^']+)'\.\nTo append", str(error)):
            raise _unknown_override(unknown[1], catalog, _composed_so_far(error)) from None
        if doubled := re.match(r"Multiple values for (\S+)\. To override", str(error)):
            raise InputError(f"{doubled[1]} is a group with a default. Drop the '+'.") from None
        told = [str(e).split("\n    full_key")[0] for e in (error, error.__cause__) if e]
        key = getattr(error, "full_key", "")
        raise InputError((f"{key}: " if key else "") + "\n".join(filter(None, told))) from None


def _key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def _composed_so_far(error: Exception) -> Container:
    """Hydra applies the groups, and then the values in order until one fails."""
    node: Container = getattr(error.__cause__, "parent_node")  # noqa: B009
    return node._get_root()


def _unknown_override(key: str, catalog: Catalog, composed: Container) -> InputError:
    groups = catalog.groups()
    known = [
        k
        for k in all_keys(OmegaConf.to_container(composed))
        if key.startswith("hydra") or not k.startswith("hydra.")
    ]
    if key == "dataset.root":
        nodes = {
            c: catalog.values_under("dataset", f"dataset/{c}") for c in catalog.choices("dataset")
        }
        task = OmegaConf.select(composed, "task.name")
        choices = ", ".join(
            c for c, n in nodes.items() if "root" in n and n.get("task", task) == task
        )
        return InputError(f"This data set takes no dataset.root. Pick one that does: {choices}.")
    message = unknown_key_message(key, [*known, *groups])
    if any(key.startswith(f"{section}.") for section in _OPEN_SECTIONS):
        message += f"\nTo add a key that the config does not list, write +{key}=..."
    return InputError(message)


def with_origin(
    error: InputError, catalog: Catalog, config_name: str, overrides: Sequence[str]
) -> InputError:
    origin = _origin(error.key, catalog, config_name, overrides) if error.key else None
    return InputError(f"{error}\n{origin}") if origin else error


def _origin(key: str, catalog: Catalog, config_name: str, overrides: Sequence[str]) -> str | None:
    for override in reversed(overrides):
        if is_under(_key_of(override), key) and _key_of(override) not in catalog.groups():
            return f"It comes from the override {override}"
    with suppress(HydraException):
        found = catalog.loader.compute_defaults_list(config_name, list(overrides), RunMode.MULTIRUN)
        for default in reversed(found.defaults):
            loaded = catalog.load(default.config_path or "")
            if loaded is None or not loaded.path.startswith("user://"):
                continue
            content: Any = OmegaConf.to_container(loaded.config)
            keys = all_keys(content, f"{default.package}." if default.package else "")
            if any(is_under(found, key) for found in keys):
                name = str(default.config_path).removesuffix(".yaml")
                return f"It comes from {loaded.path.removeprefix('user://')}/{name}.yaml"
    return None
