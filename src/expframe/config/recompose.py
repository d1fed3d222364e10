"""The jobs of a sweep mostly differ in a few plain values. Setting those in the last job's config
is much quicker than composing again."""

import re
from collections.abc import Callable, Sequence

from hydra.core.override_parser.types import Override
from omegaconf import DictConfig, OmegaConf

from expframe.utils.nested import is_under


def changed_values(
    old: Sequence[Override], new: Sequence[Override], is_group: Callable[[str], bool]
) -> list[Override] | None:
    """Those of `new` that differ, if setting them is all that composing would do otherwise."""
    if len(old) != len(new):
        return None
    pairs = [(a, b) for a, b in zip(old, new, strict=True) if a.input_line != b.input_line]
    for before, after in pairs:
        key = after.key_or_group
        others = (override.key_or_group for override in new if override is not after)
        is_same_key = (before.key_or_group, before.type) == (key, after.type)
        if not (is_same_key and _sets_scalar(before) and _sets_scalar(after)) or is_group(key):
            return None
        if any(is_under(key, other) or is_under(other, key) for other in others):
            return None
    return [after for _, after in pairs]


def _sets_scalar(override: Override) -> bool:
    if override.is_delete() or override.is_sweep_override() or override.is_hydra_override():
        return False
    value = override.value()
    is_plain = isinstance(value, int | float | str) and "${" not in str(value)
    return is_plain and override.package is None and override.key_or_group != "script.name"


def may_depend_on_job(composed: DictConfig) -> bool:
    """Hydra's own section has the job's number and overrides, which `set_values` leaves alone. A
    user's resolver may read them too."""
    text = str({k: v for k, v in composed.items_ex(resolve=False) if k != "hydra"})
    return bool(
        re.search(r"hydra|\$\{\s*(?!oc\.|now:)[\w.]+:", text.replace("${hydra:runtime.", ""))
    )


def set_values(composed: DictConfig, overrides: Sequence[Override]) -> None:
    for override in overrides:
        OmegaConf.update(composed, override.key_or_group, override.value())
    OmegaConf.clear_cache(composed)  # a resolver may have kept a value for the last job
