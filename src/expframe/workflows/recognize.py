"""Telling which data sets can read a folder, by letting each try."""

import logging
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from expframe.config.catalog import Catalog
from expframe.config.instantiate import instantiate
from expframe.config.schema import RESERVED_DATASET_KEYS, tasks_of
from expframe.errors import InputError
from expframe.utils.problems import collecting_data_errors


@dataclass(frozen=True)
class Fit:
    choice: str
    task: str
    split: str
    samples: int
    problem: str
    evidence: int
    """2 if it found label files, 1 if it took folders' names, and 0 if any images would do."""


def fitting_datasets(catalog: Catalog, root: Path) -> list[Fit]:
    """Those with the most evidence, and of those the ones without a problem if there are any."""
    logging.disable(logging.WARNING)
    try:
        fits = list(_fits(catalog, root))
    finally:
        logging.disable(logging.NOTSET)
    best = max(((fit.evidence, not fit.problem) for fit in fits), default=None)
    return [fit for fit in fits if (fit.evidence, not fit.problem) == best]


def _fits(catalog: Catalog, root: Path) -> Iterator[Fit]:
    for choice in catalog.choices("dataset"):
        node = catalog.values_under("dataset", f"dataset/{choice}")
        if "root" in node and node.get("task") != "unlabelled":
            for own in _for_each_task(node | {"root": str(root)}):
                if fit := next(
                    filter(None, (_try(choice, own, s) for s in ("train", "val"))), None
                ):
                    yield fit


def _for_each_task(node: dict[str, Any]) -> list[dict[str, Any]]:
    """Each task has its own reader of shards."""
    if "${task.name}" not in (target := node["_target_"]):
        return [node]
    return [
        node | {"_target_": target.replace("${task.name}", t), "task": t} for t in tasks_of(node)
    ]


def _try(choice: str, node: dict[str, Any], split: str) -> Fit | None:
    dataset: Any = ()
    problem, needs_key = "", False
    try:
        with collecting_data_errors():
            facts = {"split": split}
            dataset = instantiate(
                "dataset", node, if_accepted=facts, not_passed=RESERVED_DATASET_KEYS
            )
    except InputError as error:
        problem, needs_key = str(error), error.key not in (None, "dataset", "dataset.root")
    if not len(dataset) and not needs_key:
        return None
    has_label_files = needs_key or getattr(dataset, "has_label_files", None)
    evidence = 0 if has_label_files is None else 1 + has_label_files
    return Fit(choice, [*tasks_of(node), "any task"][0], split, len(dataset), problem, evidence)
