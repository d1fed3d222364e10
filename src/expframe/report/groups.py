"""Reading runs, and gathering the seeds of each setting."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path
from statistics import fmean
from typing import Any

from expframe.config import verb_keys
from expframe.config.identity import result_values
from expframe.config.schema import Config
from expframe.config.secrets import digests, stored_form
from expframe.config.stored import config_from_stored
from expframe.errors import InputError
from expframe.redaction import without_paths
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Difference, Identity, Part, differences, part_of_key
from expframe.runs.identity_file import read_identity
from expframe.runs.result import Result
from expframe.runs.sweep_file import SWEEP_FILE, read_sweep_file
from expframe.utils.nested import flatten

_BEYOND_RECIPE: list[Part] = ["paths", "code", "data", "initial weights", "accepted changes"]
_FOLDED = ("train", "val", "unlabelled")  # the splits that differ between folds
_METHOD_KEYS = (*verb_keys.MODEL, "train.precision")
_METHOD_FILES = ("dataset.features_file", "dataset.matches_file")  # a method's output, and no data


@dataclass(frozen=True)
class Record:
    folder: RunFolder
    recipe: dict[str, Any]
    """The config values that can set it apart from another run, by dotted key."""
    paths: dict[str, Any]
    identity: Identity
    result: Result  # empty for a sweep's job that never began

    @classmethod
    def of(cls, folder: RunFolder, identity: Identity, result: Result) -> "Record":
        config: Config | None = identity.config
        assert config is not None
        stored, values = flatten(stored_form(config)), result_values(config)
        for key, digest in digests(config, config.metadata.secrets.keys() & values).items():
            values[key] = f"{stored[key]} ({digest[:8]})"
        by_part: dict[Part, dict[str, Any]] = defaultdict(dict)
        for key, value in (values | {"tags": stored["tags"]}).items():
            by_part[part_of_key(key, config)][key] = value
        if parent := result.get("parent"):
            by_part["recipe"]["init.checkpoint"] = parent["setting"]
        del by_part["recipe"]["data.fold"]  # folds repeat one setting, as seeds do
        if (whole := identity.data.get("folds")) is not None:
            cut = f"{whole.partition('+')[0]} {config.data.folds} {config.data.holdout_seed}"
            own = {name: d for name, d in identity.data.items() if name.split()[-1] not in _FOLDED}
            identity = replace(identity, data=own | {"train": whole, "val": cut})
        return cls(folder, by_part["recipe"], by_part["paths"], identity, result)

    @property
    def settings(self) -> dict[str, Any]:
        return self.recipe | self.paths

    @property
    def seed(self) -> int:
        return self.result["seed"]

    @property
    def fold(self) -> int | None:
        config = self.identity.config
        return config.data.fold if config and config.data.folds else None

    @property
    def repetition(self) -> tuple[int, int | None]:
        return self.seed, self.fold

    @property
    def is_completed(self) -> bool:
        return self.result.get("status") == "completed"

    @property
    def weights_path(self) -> Path | None:
        """Whose weights it scored, if it trained none."""
        path = None if self.result.get("steps") else self.paths.get("init.weights")
        return Path(path) if path else None

    @property
    def method_settings(self) -> dict[str, Any]:
        """What makes its predictions, beside the weights."""
        return {
            key: value
            for key, value in self.settings.items()
            if key != "model.pretrained"
            and (verb_keys.is_read(key, _METHOD_KEYS) or (key in _METHOD_FILES and value))
        }

    @property
    def data_name(self) -> str:
        root, target = self.paths.get("dataset.root"), self.recipe["dataset._target_"]
        return self._report.get("benchmark") or (Path(root).name if root else target.split(".")[-1])

    @property
    def scoring_protocol(self) -> dict[str, Any]:
        return dict(self._report.get("scored_on", self._report).get("protocol", {}))

    def scoring_differences(self, other: "Record") -> list[str]:
        """Metrics are comparable only on the same validation data, and under one protocol. A task
        that says what it has `scored_on` leaves out what belongs to the method."""
        reports = [self._report, other._report]
        if all("scored_on" in report for report in reports):
            reports = [report["scored_on"] for report in reports]
        if all(samples := [report.get("samples") for report in reports]):
            is_other_data = samples[0] != samples[1]
        else:
            splits = differences(other.identity, self.identity, ["data"])
            is_other_data = any(difference.name == "val" for difference in splits)
        own, others = (report.get("protocol", {}) for report in reports)
        causes = ["on other data"] if is_other_data else []
        if keys := [key for key in own | others if own.get(key) != others.get(key)]:
            causes.append(f"under another protocol ({', '.join(keys)})")
        return causes

    @property
    def _report(self) -> dict[str, Any]:
        return self.result.get("reports", {}).get("val", {})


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


def read_records(folders: Iterable[RunFolder], problems: list[str]) -> list[Record]:
    """With the jobs that their sweeps never began. What cannot be read is added to `problems`, and
    the rest is still read."""
    records, by_sweep = [], defaultdict(list)
    for folder in folders:
        by_sweep[folder.path.parent].append(folder)
        try:
            records.append(Record.of(folder, read_identity(folder), folder.read_result()))
        except InputError as error:
            problems.append(str(error))
    for sweep, found in by_sweep.items():
        try:
            records += _jobs_that_never_began(sweep, found)
        except InputError as error:
            problems.append(str(error))
    return records


def _jobs_that_never_began(sweep: Path, found: Sequence[RunFolder]) -> Iterator[Record]:
    jobs = read_sweep_file(sweep).get("jobs", [])
    folders = [RunFolder(sweep / str(number)) for number in range(len(jobs))]
    if sum(folder.result_file.exists() for folder in folders) > len(found):
        return  # only some of its jobs were asked for
    for folder, job in zip(folders, jobs, strict=True):
        if not folder.result_file.exists():
            config = config_from_stored(job["config"], sweep / SWEEP_FILE, "Restore it.")
            yield Record.of(folder, Identity(config), {})


def by_scoring(runs: Sequence[Record]) -> list[list[Record]]:
    """The sets of runs whose metrics are comparable."""
    kinds: list[list[Record]] = []
    for run in runs:
        if kind := next((kind for kind in kinds if not run.scoring_differences(kind[0])), None):
            kind.append(run)
        else:
            kinds.append([run])
    return kinds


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
        if verb_keys.is_read(key, (*_METHOD_KEYS, "dataset"))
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
        files, others = ([run.paths.get(key) for key in _METHOD_FILES] for run in (record, other))
        return is_same_code and files == others and not record.scoring_differences(other)

    if not any(map(is_alike, names[name])):
        names[name].append(record)
    number = 1 + list(map(is_alike, names[name])).index(True)
    return f"{name} ({number})" if number > 1 else name
