"""The class that a config's `task` section stands for, with its arguments."""

import inspect
from typing import Any

from expframe.config.instantiate import locate
from expframe.config.plugins import installed_tasks
from expframe.config.schema import Config


def task_node(config: Config) -> dict[str, Any]:
    """A class of the user's replaces that of the task's name. It need not take the arguments that
    came with the name, while they are at their defaults."""
    node = dict(config.task)
    named = installed_tasks().get(node.pop("name"))
    if named is None or "_target_" not in node:
        return {"_target_": named, **node}
    replaced, taken = (
        inspect.signature(locate("task", target)).parameters for target in (named, node["_target_"])
    )
    return {
        name: value
        for name, value in node.items()
        if name in taken or name not in replaced or value != replaced[name].default
    }
