"""Gathering the seeds of each setting, with the evaluations of their weights."""

import json
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import permutations
from statistics import fmean
from typing import Any

from expframe.config import verb_keys
from expframe.redaction import without_paths
from expframe.report.records import METHOD_FILES, METHOD_KEYS, Record
from expframe.runs.identity import Difference, Part, differences

_BEYOND_RECIPE: list[Part] = ["paths", "code", "data", "initial weights", "accepted changes"]


@dataclass
class Group:
    """The runs that differ only in their seed and fold: one row of a report."""

    settings: dict[str, Any]
    runs: list[Record] = field(default_factory=list)  # completed, each repetition once
    unfinished: list[Record] = field(default_factory=list)
    evaluations: dict[str, dict[tuple[int, int | None], Record]] = field(default_factory=dict)
    """`expframe eval` runs of these runs' weights, by the data's name and by repetition."""

    @property
    def folds(self) -> list[int]:
        return sorted({run.fold for run in self.runs if run.fold is not None})

    def add_evaluation(self, name: str, repetition: tuple[int, int | None], record: Record) -> None:
        """A second one that came out otherwise gets a name of its own."""
        earlier = self.evaluations.setdefault(name, {}).setdefault(repetition, record)
        if earlier.result["metrics"] != record.result["metrics"]:
            self.add_evaluation(f"{name} again", repetition, record)

    def values(self, metric: str) -> list[float]:
        """One for each seed. With folds one for each of those, which is the mean over its seeds."""
        found = [(run.fold, run.result["metrics"].get(metric)) for run in self.runs]
        for name, runs in self.evaluations.items():
            if metric.startswith(f"{name}/"):
                plain_name = metric.removeprefix(f"{name}/")
                found += [
                    (f, run.result["metrics"].get(plain_name)) for (_, f), run in runs.items()
                ]
        by_fold: dict[Any, list[float]] = defaultdict(list)
        for fold, value in found:
            if value is not None:
                by_fold[fold].append(value)
        return by_fold.pop(None, []) + [fmean(by_fold[fold]) for fold in sorted(by_fold)]


def group_runs(records: Sequence[Record], warnings: list[str]) -> list[Group]:
    completed = [record for record in reversed(records) if record.is_completed]
    trained = {r.result["weights_sha256"]: r for r in completed if r.result.get("steps")}
    by_recipe: dict[str, list[tuple[list[Record], Group]]] = defaultdict(list)

    def group_of(record: Record) -> Group:
        alike = by_recipe[_recipe_key(record)]
        for members, group in alike:
            if not any(_differences(member, record) for member in members):
                members.append(record)
                return group
        alike.append(([record], Group(record.settings)))
        return alike[-1][1]

    names: dict[str, list[Record]] = defaultdict(list)
    untrained: list[Record] = []

    def source_of(record: Record) -> Record | None:
        """The run that trained its weights, or else the first of its method on another data set."""
        if not record.is_completed or record.result.get("steps"):
            return None
        if source := trained.get(record.result["weights_sha256"]):
            return source
        earlier = [run for run in untrained if _is_one_method(run, record)]
        if earlier and _dataset_of(earlier[0]) != _dataset_of(record):
            return earlier[0]
        untrained.append(record)
        return None

    for record in records:
        if source := source_of(record):
            name = _evaluation_name(record, source, names)
            group_of(source).add_evaluation(name, source.repetition, record)
        elif not record.is_completed:
            group_of(record).unfinished.append(record)
        elif same := [run for run in group_of(record).runs if run.repetition == record.repetition]:
            is_repeat = not differences(same[0].identity, record.identity, ["weights"])
            how = "repeats" if is_repeat else "has other weights than, but the config and seed of,"
            warnings.append(f"{record.folder.path} {how} {same[0].folder.path}, and is left out.")
        else:
            group_of(record).runs.append(record)
    for alike in by_recipe.values():
        _tell_apart(alike)
    return [group for alike in by_recipe.values() for _, group in alike]


def _is_one_method(first: Record, second: Record) -> bool:
    is_alike = not differences(first.identity, second.identity, ["code", "weights"])
    is_timed = "performance" in (run.recipe["benchmark.mode"] for run in (first, second))
    has_same_settings = first.method_settings == second.method_settings
    return is_alike and has_same_settings and first.repetition == second.repetition and not is_timed


def _dataset_of(record: Record) -> tuple[str, str | None]:
    return record.recipe["dataset._target_"], record.paths.get("dataset.root")


def _recipe_key(record: Record) -> str:
    """A job that never began has `auto` where its fellows have numbers."""
    recipe = record.recipe
    if recipe["train.shards"] == "auto" and (config := record.identity.config):
        recipe = recipe | {"train.shards": config.ranks // config.parallel.tensor.size}
    return json.dumps(recipe, sort_keys=True)


def _differences(old: Record, new: Record) -> list[Difference]:
    return differences(old.identity, new.identity, _BEYOND_RECIPE)


def _tell_apart(alike: Sequence[tuple[list[Record], Group]]) -> None:
    """Rows of one config get a setting for each file or split in which they differ."""
    for (members, group), (other_members, _) in permutations(alike, 2):
        for found in _differences(other_members[0], members[0]):
            is_told_by_path = found.part != "code" and members[0].paths != other_members[0].paths
            if found.part == "accepted changes":
                group.settings[found.name] = without_paths(", ".join(found.new))
            elif not is_told_by_path:
                group.settings[without_paths(str(found))] = found.new[:8]


def _evaluation_name(record: Record, source: Record, names: dict[str, list[Record]]) -> str:
    """The data's name, or else the keys that differ. Other data or code under one name gets a
    number."""
    changed = {
        key: value
        for key, value in record.settings.items()
        if verb_keys.is_read(key, (*METHOD_KEYS, "dataset"))
        and key != "model.pretrained"
        and source.settings.get(key) != value
    }
    of_method = {key: value for key, value in changed.items() if key in record.method_settings}
    if changed.get("dataset.root") or "dataset._target_" in changed:
        words = [record.data_name]
    else:
        words = [f"{key}={value}" for key, value in changed.items() if key not in of_method]
    words += [f"{key}={value}" for key, value in of_method.items()]
    name = without_paths(" ".join(words)) or "eval"

    def is_alike(other: Record) -> bool:
        is_same_code = not differences(other.identity, record.identity, ["code"])
        files, others = ([run.paths.get(key) for key in METHOD_FILES] for run in (record, other))
        return is_same_code and files == others and not record.scoring_differences(other)

    if not any(map(is_alike, names[name])):
        names[name].append(record)
    number = 1 + list(map(is_alike, names[name])).index(True)
    return f"{name} ({number})" if number > 1 else name
