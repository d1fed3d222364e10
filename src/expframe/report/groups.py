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

_NOT_A_SETTING = ("seed", "train.threads", "eval.at_start")
_EVALUATION_SECTIONS = ("dataset.", "task.", "transforms.", "model.")


@dataclass(frozen=True)
class Record:
    folder: RunFolder
    settings: dict[str, Any]
    """The config values that can set it apart from another run, by dotted key."""
    result: Result

    @property
    def seed(self) -> int:
        return self.result["seed"]

    @property
    def is_completed(self) -> bool:
        return self.result.get("status") == "completed"

    @property
    def scoring_key(self) -> str:
        """The validation data and protocol. Metrics are comparable only where it is equal."""
        data = self.result.get("data", {}).get("val")
        return json.dumps([data, protocol_of(self.result).get("val")], sort_keys=True)


@dataclass
class Group:
    """The runs that differ only in their seed: one row of a report."""

    settings: dict[str, Any]
    runs: list[Record] = field(default_factory=list)  # completed, each seed once
    unfinished: list[Record] = field(default_factory=list)
    evaluations: dict[str, dict[int, Record]] = field(default_factory=dict)
    """`expframe eval` runs of these runs' weights, by the data's name and by seed."""

    def values(self, metric: str) -> list[float]:
        found = [run.result["metrics"].get(metric) for run in self.runs]
        for name, by_seed in self.evaluations.items():
            if metric.startswith(f"{name}/"):
                plain_name = metric.removeprefix(f"{name}/")
                found += [run.result["metrics"].get(plain_name) for run in by_seed.values()]
        return [value for value in found if value is not None]


def read_records(folders: Iterable[RunFolder], problems: list[str]) -> list[Record]:
    """A folder that cannot be read is added to `problems`, and the others are still read."""
    records = []
    for folder in folders:
        try:
            result = folder.read_result()
            config = read_config(folder)
        except InputError as error:
            problems.append(str(error))
        else:
            stored, values = flatten(stored_form(config)), result_values(config)
            for key, digest in digests(config, config.metadata.secrets.keys() & values).items():
                values[key] = f"{stored[key]} ({digest[:8]})"
            values["tags"] = stored["tags"]
            ignored = ["seed"] if config.benchmark.mode == "performance" else _NOT_A_SETTING
            settings = {key: value for key, value in values.items() if key not in ignored}
            records.append(Record(folder, settings, result))
    return records


def group_runs(records: Sequence[Record], warnings: list[str]) -> list[Group]:
    completed = [record for record in reversed(records) if record.is_completed]
    trained = {r.result["weights_sha256"]: r for r in completed if r.result.get("steps")}
    groups: dict[str, Group] = {}

    def group_of(record: Record) -> Group:
        key = json.dumps(record.settings, sort_keys=True)
        return groups.setdefault(key, Group(record.settings))

    names: dict[tuple[str, str], str] = {}
    for record in records:
        is_evaluation = record.is_completed and not record.result.get("steps")
        if is_evaluation and (source := trained.get(record.result["weights_sha256"])):
            name = _evaluation_name(record, source, names)
            group_of(source).evaluations.setdefault(name, {})[source.seed] = record
        elif not record.is_completed:
            group_of(record).unfinished.append(record)
        elif same := [run for run in group_of(record).runs if run.seed == record.seed]:
            warnings.append(f"{record.folder.path} repeats {same[0].folder.path}, and is left out.")
        else:
            group_of(record).runs.append(record)
    return list(groups.values())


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
    same_name = sum(taken == name for taken, _ in names)
    numbered = f"{name} ({same_name + 1})" if same_name else name
    return names.setdefault((name, record.scoring_key), numbered)
