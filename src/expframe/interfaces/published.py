"""Weights in the layout of a paper's own code, and what it takes to use them here."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from torch import Tensor, nn


class HasFixedOptions(Protocol):
    fixed_options: Sequence[str]
    """The attributes of a network that give its weights their meaning, though no shape shows them.
    They are stored with the weights, which then load only under the same values."""


@dataclass(frozen=True)
class PublishedWeights:
    title: str
    tensors: dict[str, Tensor]  # converted for the `network`
    network: type[nn.Module]
    choice: str  # the overrides that give that network with the paper's settings
    options: Mapping[str, Any] = field(default_factory=dict)
    """The values of the network's attributes under which its output is the authors'."""
    is_only_renamed: bool = True


def without_prefix(weights: Mapping[str, Tensor], marker: str) -> dict[str, Tensor] | None:
    """None unless a name ends in `marker`. Whatever precedes that is dropped from all names, such
    as DDP's `module.`."""
    if (marked := next((n for n in weights if f".{n}".endswith(f".{marker}")), None)) is None:
        return None
    return {name.removeprefix(marked.removesuffix(marker)): t for name, t in weights.items()}


def renamed(weights: Mapping[str, Tensor], rules: Mapping[str, str]) -> dict[str, Tensor]:
    """Each regular expression is replaced in turn."""
    for pattern, replacement in rules.items():
        weights = {re.sub(pattern, replacement, name): t for name, t in weights.items()}
    return dict(weights)
