"""The version of every stored format, and the steps that upgrade an older one as it is read.

No other module knows a version. A change to a config key, to its default's meaning or to a
`_target_` path needs a step here, or stored runs would count as changed.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from expframe.errors import InputError
from expframe.utils.files import parse_json, write_json

NUMERICS_VERSION = 1
"""Raise it when a change gives an unchanged config other weights. A run that is resumed across the
change goes on, and reports `exact: false`."""

Content = dict[str, Any]
Kind = Literal[
    "baseline", "checkpoint", "config", "manifest", "metrics", "onnx", "predictions",
    "provenance", "queue", "result", "study", "sweep", "weights",
]  # fmt: skip


def _move_fused_to_optimizer(config: Content) -> None:
    fusable = [f"torch.optim.{name}" for name in ("Adam", "AdamW", "SGD")]
    if config["train"].pop("fused", True) is False and config["optimizer"]["_target_"] in fusable:
        config["optimizer"].setdefault("fused", False)


def _move_fused_override(study: Content) -> None:
    replacements = {"train.fused=false": "++optimizer.fused=false", "train.fused=true": None}
    overrides = (replacements.get(o.lower(), o) for o in study["command"]["overrides"])
    study["command"]["overrides"] = list(filter(None, overrides))


# Each step changes its content in place. The first leads from format 1 to 2. The configs inside a
# sweep or a baseline carry versions of their own.
_STEPS: dict[Kind, list[Callable[[Content], object]]] = {
    "config": [_move_fused_to_optimizer],
    "study": [_move_fused_override],
    "checkpoint": [lambda checkpoint: checkpoint.update(arithmetic=1)],
}


def with_version(kind: Kind, content: Mapping[str, Any]) -> Content:
    return {"format": None, **content} | {"format": len(_STEPS.get(kind, [])) + 1}


def upgrade(kind: Kind, content: Any, source: Path | str, remedy: str) -> Content:
    """Brings what was read from `source` to today's format, in place."""
    if not isinstance(content, dict) or "format" not in content:
        raise InputError(f"{source} has no 'format' key, so expframe did not write it. {remedy}")
    steps = _STEPS.get(kind, [])
    if type(content["format"]) is not int or not 1 <= content["format"] <= len(steps) + 1:
        raise InputError(
            f"{source} has format {content['format']!r} and this expframe reads format "
            f"{len(steps) + 1}. Upgrade expframe."
        )
    try:
        for step in steps[content["format"] - 1 :]:
            step(content)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{source} is not as expframe wrote it ({error!r}). {remedy}") from None
    return with_version(kind, content)


def read_stored(kind: Kind, path: Path, remedy: str) -> Content:
    return upgrade(kind, parse_json(path, remedy), path, remedy)


def write_stored(kind: Kind, path: Path, content: Mapping[str, Any]) -> None:
    write_json(path, with_version(kind, content))
