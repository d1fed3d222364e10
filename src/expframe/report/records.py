"""Reading runs for a report, and telling which of them were scored alike."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from expframe.config import verb_keys
from expframe.config.identity import result_values
from expframe.config.schema import Config
from expframe.config.secrets import digests, stored_form
from expframe.config.stored import config_from_stored
from expframe.errors import InputError
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Identity, Part, differences, part_of_key
from expframe.runs.identity_file import read_identity
from expframe.runs.result import Result
from expframe.runs.sweep_file import SWEEP_FILE, read_sweep_file
from expframe.utils.nested import flatten

_FOLDED = ("train", "val", "unlabelled")  # the splits that differ between folds
METHOD_KEYS = (*verb_keys.MODEL, "train.precision")
METHOD_FILES = ("dataset.features_file", "dataset.matches_file")  # a method's output, and no data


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
            and (verb_keys.is_read(key, METHOD_KEYS) or (key in METHOD_FILES and value))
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
