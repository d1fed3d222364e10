"""Reading runs, and gathering the seeds of each setting."""

import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from expframe.config.identity import result_values
from expframe.config.secrets import digests, stored_form
from expframe.errors import InputError
from expframe.redaction import without_paths
from expframe.runs.folder import RunFolder
from expframe.runs.result import Result, protocol_of
from expframe.runs.stored_config import read_config
from expframe.utils.nested import flatten

_NO_SETTING = ("seed", "train.threads", "eval.at_start")
_EVALUATION_SECTIONS = ("dataset.", "task.", "transforms.", "model.")


@dataclass(frozen=True)
class Record:
    folder: RunFolder
    settings: dict[str, Any]
    """By dotted key, what may set it apart from another run."""
    result: Result

    @property
    def is_completed(self) -> bool:
        return self.result.get("status") == "completed"

    @property
    def has_trained(self) -> bool:
        return self.result.get("steps", 0) > 0

    @property
    def yardstick(self) -> str:
        """Equal for runs whose figures can be compared."""
        data = self.result.get("data", {}).get("val")
        return json.dumps([data, protocol_of(self.result).get("val")], sort_keys=True)


@dataclass
class Group:
    """One setting."""

    settings: dict[str, Any]
    runs: list[Record] = field(default_factory=list)
    """The completed ones, each seed once."""
    unfinished: list[Record] = field(default_factory=list)
    evaluations: dict[str, dict[int, Record]] = field(default_factory=dict)
    """Of these runs' weights on other data, by that data's name and by seed."""

    def values(self, metric: str) -> list[float]:
        found = [run.result["metrics"].get(metric) for run in self.runs]
        for name, by_seed in self.evaluations.items():
            if metric.startswith(f"{name}/"):
                own = metric.removeprefix(f"{name}/")
                found += [run.result["metrics"].get(own) for run in by_seed.values()]
        return [value for value in found if value is not None]


def read_records(folders: Iterable[RunFolder], problems: list[str]) -> list[Record]:
    """A folder that cannot be read is a problem to be told, and costs no other run its place."""
    records = []
    for folder in folders:
        try:
            result = folder.read_result()
            config = read_config(folder)
        except InputError as error:
            problems.append(str(error))
        else:
            stored, values = flatten(stored_form(config)), result_values(config)
            for key, digest in digests(config, config.sources.secrets.keys() & values).items():
                values[key] = f"{stored[key]} ({digest[:8]})"
            values["tags"] = stored["tags"]
            ignored = ["seed"] if config.benchmark.mode == "performance" else _NO_SETTING
            settings = {key: value for key, value in values.items() if key not in ignored}
            records.append(Record(folder, settings, result))
    return records


def gather(records: Sequence[Record], warnings: list[str]) -> list[Group]:
    trained = {
        record.result["weights_sha256"]: record
        for record in reversed(records)
        if record.is_completed and record.has_trained
    }
    groups: dict[str, Group] = {}

    def group_of(record: Record) -> Group:
        key = json.dumps(record.settings, sort_keys=True)
        return groups.setdefault(key, Group(record.settings))

    names: dict[tuple[str, str], str] = {}
    for record in records:
        is_evaluation = record.is_completed and not record.has_trained
        if is_evaluation and (source := trained.get(record.result["weights_sha256"])):
            name = _evaluation_name(record, source, names)
            group_of(source).evaluations.setdefault(name, {})[source.result["seed"]] = record
        elif not record.is_completed:
            group_of(record).unfinished.append(record)
        elif twin := _same_seed(record, (group := group_of(record)).runs):
            warnings.append(f"{record.folder.path} repeats {twin.folder.path}, and is left out.")
        else:
            group.runs.append(record)
    return list(groups.values())


def _same_seed(record: Record, runs: Sequence[Record]) -> Record | None:
    return next((run for run in runs if run.result["seed"] == record.result["seed"]), None)


def _evaluation_name(record: Record, source: Record, names: dict[tuple[str, str], str]) -> str:
    """The data's name, or else the keys that differ. Other data under one name gets a number."""
    changed = {
        key: value
        for key, value in record.settings.items()
        if key.startswith(_EVALUATION_SECTIONS)
        and key != "model.pretrained"
        and source.settings.get(key) != value
    }
    if changed.get("dataset.root"):
        words = [Path(changed["dataset.root"]).name]
    elif "dataset._target_" in changed:
        words = [changed["dataset._target_"].rpartition(".")[2]]
    else:
        words = [f"{key}={value}" for key, value in changed.items() if key.startswith("dataset.")]
    words += [f"{key}={value}" for key, value in changed.items() if not key.startswith("dataset.")]
    name = without_paths(" ".join(words)) or "eval"
    rivals = sum(taken == name for taken, _ in names)
    return names.setdefault((name, record.yardstick), f"{name} ({rivals + 1})" if rivals else name)
