"""Which part of a model is its pretrained trunk, and how deep each of its parameters lies."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any

from torch import nn

from expframe.errors import InputError
from expframe.utils.patterns import select_names

_TABLES_AND_TOKENS = re.compile(r"position_embeddings$|position_bias_table$|_tokens?$")
_BLOCK = re.compile(r"(.*?\.)??\d+\.(((blocks|layers)\.)?\d+\.)?")


@dataclass(frozen=True)
class Trunk:
    parameters: dict[str, nn.Parameter]
    modules: Sequence[nn.Module] = ()
    """Those that make it up, if it is not all of a classifier but its `head`."""
    head: Any = None

    def depths(self) -> dict[str, int]:
        """0 before the first numbered block, such as `blocks.0`, and then that block's place."""
        blocks: dict[str, int] = {}
        depths = {}
        for name in self.parameters:
            if block := _BLOCK.match(name):
                blocks.setdefault(block[0], len(blocks) + 1)
            depths[name] = blocks[block[0]] if block else len(blocks)
        return depths


def trunk_of(model: Any, patterns: Sequence[str] = ()) -> Trunk:
    """`patterns` name it. Otherwise the model or its parts do, as timm's classifiers can."""
    parameters = dict(model.named_parameters())
    if patterns:
        names = select_names("finetune.trunk", patterns, parameters)
        modules = [module for name, module in model.named_modules() if name in patterns]
        return Trunk({n: p for n, p in parameters.items() if n in names}, modules)
    if hasattr(model, "get_classifier"):
        head = model.get_classifier()
        own = {*nn.ModuleList(head if isinstance(head, tuple) else [head]).parameters()}
        return Trunk({n: p for n, p in parameters.items() if p not in own}, head=head)
    parts = (part for part in model.modules() if hasattr(part, "trunk_modules"))
    if not (modules := [module for part in parts for module in part.trunk_modules()]):
        raise InputError(
            f"{type(model).__name__} has no pretrained trunk that expframe knows. Name its modules "
            "as in 'finetune.trunk=[encoder]', or drop finetune.",
            "finetune",
        )
    held = {parameter for module in modules for parameter in module.parameters()}
    return Trunk({n: p for n, p in parameters.items() if p in held}, modules)


def tables_and_tokens(model: nn.Module) -> set[str]:
    """What timm would list in `no_weight_decay`, for the models that list nothing."""
    return {name for name, _ in model.named_parameters() if _TABLES_AND_TOKENS.search(name)}


def undecayed_parameters(model: nn.Module) -> set[nn.Parameter]:
    """Those that the model or a part of it lists in `no_weight_decay()`, by name or pattern."""
    found = set()
    for part in (part for part in model.modules() if hasattr(type(part), "no_weight_decay")):
        patterns = list(getattr(part, "no_weight_decay")())  # noqa: B009
        for name, parameter in part.named_parameters():
            if any(fnmatchcase(name, p) or name.startswith(f"{p}.") for p in patterns):
                found.add(parameter)
    return found
