"""What `expframe runs` shows of each run, and how it chooses and orders them."""

import operator
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from expframe.errors import InputError, suggest
from expframe.runs.folder import RunFolder
from expframe.runs.lock import is_held
from expframe.runs.provenance import first_start
from expframe.runs.result import Result
from expframe.runs.sweep_file import read_sweep_file
from expframe.utils.nested import flatten

_COMPARISONS: dict[str, Callable[[Any, Any], bool]] = {
    "<=": operator.le, ">=": operator.ge, "!=": operator.ne,
    "<": operator.lt, ">": operator.gt, "=": operator.eq,
}  # fmt: skip
_CONDITION = re.compile(rf"([^<>!=]+?)\s*({'|'.join(_COMPARISONS)})\s*(.+)")
_FOLDER_KEYS = ("hydra.run.dir", "hydra.sweep.dir")


@dataclass(frozen=True)
class ListedRun:
    folder: RunFolder
    result: Result
    started: datetime
    overrides: list[str]

    @classmethod
    def read(cls, folder: RunFolder) -> "ListedRun":
        """A run that cannot be read has no result, and is still listed."""
        result, start = Result(), None
        with suppress(InputError):
            result, start = folder.read_result(), first_start(folder)
        changed = datetime.fromtimestamp(folder.config_file.stat().st_mtime).astimezone()
        started = datetime.fromisoformat(start["time"]).astimezone() if start else changed
        return cls(folder, result, started, _typed(folder, start["command"][1:] if start else []))

    @cached_property
    def status(self) -> str:
        status = self.result.get("status", "damaged")
        return "killed" if status == "running" and not is_held(self.folder.path) else status

    @cached_property
    def values(self) -> dict[str, Any]:
        """What a condition or the order can name, apart from the config's keys."""
        typed = (word.lstrip("+").partition("=") for word in self.overrides)
        own = {"folder": str(self.folder.path), "date": f"{self.started:%Y-%m-%d %H:%M:%S}"}
        own |= {"status": self.status, "task": self.result.get("task", "")}
        tags, metrics = self.result.get("tags", []), self.result.get("metrics", {})
        return {key: value for key, _, value in typed if value} | own | {"tag": tags} | metrics

    def value_of(self, key: str) -> Any:
        return self.values[key] if key in self.values else self._config.get(key)

    @cached_property
    def _config(self) -> dict[str, Any]:
        from expframe.runs.identity_file import recorded_config

        with suppress(InputError):
            return flatten(recorded_config(self.folder).plain())
        return {}


def _typed(folder: RunFolder, command: Sequence[str]) -> list[str]:
    """Without the folder, which has a column. A sweep's job has its own values for the sweep's."""
    own: list[str] = []
    with suppress(InputError, LookupError, ValueError):
        own = _overrides_of_jobs(folder.path.parent)[int(folder.path.name)]
    replaced = {*_FOLDER_KEYS, "-m", "--multirun", *(word.partition("=")[0] for word in own)}
    return [word for word in command if word.partition("=")[0] not in replaced] + own


@cache
def _overrides_of_jobs(sweep: Path) -> list[list[str]]:
    return [job["overrides"] for job in read_sweep_file(sweep).get("jobs", [])]


def chosen(runs: Sequence[ListedRun], conditions: Sequence[str], order: str) -> list[ListedRun]:
    """By a metric the best is first, and by `date` the newest. Runs without the key are last."""
    parsed = list(map(_parsed, conditions))
    for key in (*(key for key, _, _ in parsed), order):
        if all(run.value_of(key) is None for run in runs):
            hint = suggest(key, {name for run in runs for name in (*run.values, *run._config)})
            raise InputError(f"No run has '{key}'. {hint}")
    kept = [r for r in runs if all(_holds(r.value_of(key), *rest) for key, *rest in parsed)]
    is_falling = order == "date" or any(
        run.result.get("directions", {}).get(order) == "higher" for run in kept
    )
    having = [run for run in kept if run.value_of(order) is not None]
    having.sort(key=lambda run: _comparable(run.value_of(order)), reverse=is_falling)
    return having + [run for run in kept if run.value_of(order) is None]


def _parsed(condition: str) -> tuple[str, str, str]:
    if not (found := _CONDITION.fullmatch(condition.strip())):
        raise InputError(f"--where {condition}: write it as in status=failed or 'accuracy>0.8'.")
    return found[1], found[2], found[3]


def _holds(value: Any, sign: str, wanted: str) -> bool:
    if isinstance(value, list):
        return (wanted in map(str, value)) != (sign == "!=")
    if value is None:
        return sign == "!="
    if isinstance(value, str) and re.fullmatch(r"\d{4}-\d\d(-\d\d)?", wanted):  # a month or a day
        value = value[: len(wanted)]
    return _COMPARISONS[sign](_comparable(value), _comparable(wanted))


def _comparable(value: Any) -> tuple[bool, float | str]:
    """Numbers come before texts."""
    with suppress(TypeError, ValueError):
        if not isinstance(value, bool):
            return False, float(value)
    return True, str(value).lower()
