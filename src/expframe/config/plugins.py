"""Plugins, found through the entry point group `expframe.plugins`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from importlib.metadata import entry_points
from typing import Any

from expframe.errors import InputError


@dataclass(frozen=True)
class Plugin:
    """What a package adds. Every command imports the module that holds it, so keep torch out."""

    task: str | None = None
    """Import path of a `Task` class. The entry point's name becomes the task's name."""
    configs: str | None = None
    """The name of a package whose folders are config groups."""


@cache
def installed_plugins() -> dict[str, Plugin]:
    plugins = {}
    for entry in sorted(entry_points(group="expframe.plugins"), key=lambda entry: entry.name):
        try:
            plugins[entry.name] = entry.load()
        except Exception as error:
            raise InputError(
                f"The plugin '{entry.name}' ({entry.value}) does not load: {error!r}. "
                "Repair or uninstall its package."
            ) from error
    return plugins


def installed_tasks() -> dict[str, str]:
    return {name: plugin.task for name, plugin in installed_plugins().items() if plugin.task}


def is_built_in_task(task: Mapping[str, Any]) -> bool:
    """Of a config's `task` section. Only such a task is sure not to fit another's models."""
    return "_target_" not in task and installed_tasks()[task["name"]].startswith("expframe.")
