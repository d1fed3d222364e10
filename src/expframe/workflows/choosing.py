"""Choosing weights, a rate or a trial by a score, which must never be that of a test split."""

from collections.abc import Sequence
from typing import Literal

from expframe.config.resolve import ResolvedConfig
from expframe.data.splits import Splits
from expframe.engine.schedules import Plateau
from expframe.errors import InputError
from expframe.migration import SPLIT_RULES
from expframe.workflows.datasets import build_splits
from expframe.workflows.parts import Parts


def monitors_test_split(config: ResolvedConfig, splits: Splits, metric: str | None = None) -> bool:
    name = (metric or config.train.monitor or "").rpartition("/")[0]
    return (
        splits.history.rules == SPLIT_RULES and splits.extra_val.get(name, splits.val).is_test_split
    )


def choose_final_weights(parts: Parts, schedule: object) -> Literal["last", "best"]:
    """Also refuses the other keys that would choose on a test split, or by no metric."""
    config, has_metrics = parts.config, bool(parts.validation.monitor.directions)
    has_patience = config.train.patience is not None
    if monitors_test_split(config, parts.splits) or not has_metrics:
        choosers = {
            "eval.weights=best": config.eval.weights == "best",
            "train.patience": has_patience,
            "schedule=plateau": isinstance(schedule, Plateau),
        }
        if chooser := next((key for key, chooses in choosers.items() if chooses), None):
            raise chosen_on_test(chooser) if has_metrics else needs_metric(chooser)
        return "last"
    if config.eval.weights != "auto":
        return config.eval.weights
    return "best" if has_patience or config.quantize.mode != "none" else "last"


def require_search_off_test_split(configs: Sequence[ResolvedConfig], metric: str | None) -> None:
    for config in {str((c.dataset, c.data)): c for c in configs}.values():
        if not config.script.name and monitors_test_split(
            config, build_splits(config, None), metric
        ):
            raise chosen_on_test("A search")


def chosen_on_test(chooser: str) -> InputError:
    return InputError(
        f"{chooser} would choose by the score on a published test set, which is this data's "
        "validation split. Train with data.holdout=0.1, and score that set with data.test=true."
    )


def needs_metric(user: str) -> InputError:
    return InputError(f"{user} needs a metric, and the task has none. Add one under metrics.")
