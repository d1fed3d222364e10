"""A search over a sweep's keys, with Optuna's samplers.

The study is its file and the jobs' results. Optuna's own is rebuilt from those for each proposal,
with a seed of that proposal, so a search that was killed goes on as it would have.
"""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna
from hydra.core.override_parser.types import (
    ChoiceSweep,
    IntervalSweep,
    Override,
    RangeSweep,
)

from expframe.config.sweeps import Search
from expframe.config.trust import mark_trusted
from expframe.errors import InputError, suggest
from expframe.migration import read_stored, write_stored
from expframe.redaction import without_credentials
from expframe.runs.result import Result
from expframe.sweeps.manifest import STUDY_FILE

Trial = dict[str, Any]
"""A value for each key of the space."""


@dataclass(frozen=True)
class Command:
    """What it takes to compose more trials."""

    overrides: list[str]
    config_dirs: list[str]
    config_name: str

    @property
    def code_references(self) -> dict[str, list[Any]]:
        return {f"the command in {STUDY_FILE}": [vars(self)]}


class Study:
    def __init__(
        self, folder: Path, command: Command, settings: Search, space: Sequence[Override]
    ) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        if not space:
            raise InputError("There is nothing to search. Add a key such as 'x=interval(0,1)'.")
        self._file, self._command, self._settings = folder / STUDY_FILE, command, settings
        self._space = {o.get_key_element(): self._distribution(o) for o in space}
        self._lines = sorted(str(override.input_line) for override in space)
        if secret := next(
            (line for line in self._lines if without_credentials(line) != line), None
        ):
            raise InputError(
                f"{secret} would store a URL's user or query with each trial. "
                "Write them as ${oc.env:NAME}."
            )
        self.trials: list[Trial] = []
        if self._file.exists():
            stored = _read(folder)
            if stored["space"] != self._lines:
                raise InputError(
                    f"{folder} searches {' '.join(stored['space'])}. "
                    "Restore that space, or choose another hydra.sweep.dir."
                )
            self.trials = stored["trials"]

    def corners(self) -> list[Trial]:
        """Trials that between them have every choice and every bound, to be checked up front."""
        ends = {
            key: list(getattr(d, "choices", None) or (d.low, d.high))
            for key, d in self._space.items()
        }
        first = {key: values[0] for key, values in ends.items()}
        return [first, *(first | {k: v} for k, values in ends.items() for v in values[1:])]

    def propose(self, results: Sequence[Result]) -> None:
        """Adds the next round. `results` are of all trials so far; a failed one's is empty."""
        settings = self._settings
        seed = (settings.seed * 1_000_003 + len(self.trials)) % 2**32
        sampler = (
            optuna.samplers.TPESampler(seed=seed, n_startup_trials=settings.n_startup_trials)
            if settings.sampler == "tpe"
            else optuna.samplers.RandomSampler(seed)
        )
        study = optuna.create_study(sampler=sampler, direction="maximize")
        scores = [self.score(result) for result in results]
        # A failed trial counts as the worst, or the sampler would keep going back there.
        if (worst := min((s for s in scores if s is not None), default=None)) is not None:
            study.add_trials(
                optuna.trial.create_trial(
                    params=trial, distributions=self._space, value=worst if s is None else s
                )
                for trial, s in zip(self.trials, scores, strict=True)
            )
        count = min(settings.n_jobs, settings.n_trials - len(self.trials))
        self.trials += [study.ask(self._space).params for _ in range(count)]

    def save(self) -> None:
        mark_trusted(self._command.code_references)
        content = {"command": vars(self._command), "space": self._lines, "trials": self.trials}
        write_stored("study", self._file, content)

    def metric_of(self, result: Result) -> str:
        name = self._settings.metric or result["monitor"]
        if name not in (known := result["directions"].keys() & result["metrics"].keys()):
            message = f"hydra.sweeper.metric: there is no validation metric '{name}'."
            raise InputError(f"{message} {suggest(name, known)}")
        return name

    def score(self, result: Result) -> float | None:
        """Higher is better."""
        if not result:
            return None
        name = self.metric_of(result)
        return result["metrics"][name] * (1 if result["directions"][name] == "higher" else -1)

    def _distribution(self, override: Override) -> Any:
        kinds, sweep = optuna.distributions, override.value()
        try:
            if isinstance(sweep, IntervalSweep):
                ends: Any = (sweep.start, sweep.end)
                is_whole = all(isinstance(end, int) for end in ends)
                kind = kinds.IntDistribution if is_whole else kinds.FloatDistribution
                return kind(ends[0], ends[1], log="log" in sweep.tags)
            if isinstance(sweep, RangeSweep) and isinstance(sweep.step, int) and sweep.step > 0:
                values = list(sweep.range())
                return kinds.IntDistribution(values[0], values[-1], step=sweep.step)
            assert override.is_discrete_sweep() or isinstance(sweep, ChoiceSweep)
            return kinds.CategoricalDistribution(list(override.sweep_string_iterator()))
        except (IndexError, ValueError) as error:
            raise InputError(f"{override.input_line} is no space: {error}. Correct it.") from None


def overrides_of(trial: Trial) -> list[str]:
    return [f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in trial.items()]


def stored_command(folder: Path) -> Command:
    return Command(**_read(folder)["command"])


def _read(folder: Path) -> dict[str, Any]:
    return read_stored("study", folder / STUDY_FILE, "Use another folder.")
