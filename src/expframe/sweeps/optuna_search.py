"""`hydra/sweeper=optuna`: a source of jobs that proposes trials in rounds.

A search's state is study.json and the jobs' results. Optuna's study is rebuilt from those for each
round, with a seed of that round, so a search that was killed goes on as it would have.
"""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import optuna
from hydra.core.override_parser.types import IntervalSweep, Override, RangeSweep
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import BaseModel

from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.identity import with_stored_defaults
from expframe.config.sweeps import Search
from expframe.config.trust import code_references, mark_trusted, require_trusted
from expframe.errors import InputError, RunFailed, suggest
from expframe.migration import read_stored, write_stored
from expframe.redaction import without_credentials
from expframe.runs.identity import Identity, differences, listed
from expframe.runs.result import Result, scoring_of
from expframe.sweeps.manifest import STUDY_FILE, SweepJob, read_jobs
from expframe.sweeps.runner import JobOutcome, SweepResult

Trial = dict[str, Any]  # a value for each key of the search space

_MAX_FAILURES = 5  # a search gives up once more trials than this have run, and all have failed
_COMMAND = f"the command in {STUDY_FILE}"  # as a request for --trust names it


class _Command(BaseModel):
    overrides: list[str]
    config_dirs: list[str]
    config_name: str


class _Study(BaseModel):
    command: _Command
    space: list[str]
    trials: list[Trial]


class OptunaSearch:
    def __init__(self, composer: Composer, overrides: Sequence[str], settings: Search) -> None:
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._composer, self._settings = composer, settings
        swept, self._fixed = composer.search_space(overrides)
        if not swept:
            raise InputError("There is nothing to search. Add a key such as 'x=interval(0,1)'.")
        self._space = {override.get_key_element(): _distribution(override) for override in swept}
        self._space_text = sorted(str(override.input_line) for override in swept)
        for line in self._space_text:
            if without_credentials(line) != line:
                raise InputError(
                    f"{line} would store a URL's user or query with each trial. "
                    "Write them as ${oc.env:NAME}."
                )
        self._command = {
            "overrides": list(map(without_credentials, overrides)),
            "config_dirs": composer.catalog.config_dirs,
            "config_name": composer.config_name,
        }
        self.trials: list[Trial] = []

    def boundary_jobs(self) -> list[SweepJob]:
        """Jobs that between them have every choice and every bound, to be checked up front."""
        bounds = {k: getattr(d, "choices", None) or (d.low, d.high) for k, d in self._space.items()}
        first = {key: values[0] for key, values in bounds.items()}
        others = (first | {key: value} for key in bounds for value in bounds[key][1:])
        jobs = [self._job(trial) for trial in (first, *others)]
        if jobs[0].config.benchmark.first_candidates > 1:
            raise InputError("A trial is one run. Drop benchmark.candidates.")
        return jobs

    def next_jobs(self, folder: Path, outcomes: Sequence[JobOutcome]) -> list[SweepJob]:
        if not outcomes and (folder / STUDY_FILE).exists():
            self._load_trials(folder)
        _require_comparable(outcomes)
        # Results go by overrides, because a trial that repeats an earlier one is not run again.
        finished = {tuple(outcome.overrides): outcome.result for outcome in outcomes}
        mark_trusted({_COMMAND: [self._command]})
        while True:
            content = {"command": self._command, "space": self._space_text, "trials": self.trials}
            write_stored("study", folder / STUDY_FILE, content)
            if new := {_overrides(t): t for t in self.trials if _overrides(t) not in finished}:
                return [self._job(trial) for trial in new.values()]
            results = [finished[_overrides(trial)] for trial in self.trials]
            is_hopeless = len(results) > _MAX_FAILURES and not any(results)
            if is_hopeless or len(results) >= self._settings.n_trials:
                return []
            self.propose(results)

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
        if scores := [self._score(result) for result in results if result]:
            for trial, result in zip(self.trials, results, strict=True):
                # A failed trial counts as the worst, or the sampler would keep going back there.
                value = self._score(result) if result else min(scores)
                study.add_trial(
                    optuna.trial.create_trial(params=trial, distributions=self._space, value=value)
                )
        count = min(settings.n_jobs, settings.n_trials - len(self.trials))
        self.trials += [study.ask(self._space).params for _ in range(count)]

    def record_best(self, sweep: SweepResult) -> None:
        if completed := [outcome for outcome in sweep.outcomes if outcome.result]:
            best = max(completed, key=lambda outcome: self._score(outcome.result))
            sweep.best = best, self._metric_name(best.result)
        else:
            sweep.error = RunFailed("Every trial failed. See run.log in their folders.")

    def _job(self, trial: Trial) -> SweepJob:
        overrides = list(_overrides(trial))
        distinct = list(dict.fromkeys(map(_overrides, [*self.trials, trial])))
        config = self._composer.config([*self._fixed, *overrides], distinct.index(tuple(overrides)))
        return SweepJob(overrides, config)

    def _load_trials(self, folder: Path) -> None:
        study = _read_study(folder)
        if study["space"] != self._space_text:
            raise InputError(
                f"{folder} searches {' '.join(study['space'])}. "
                "Restore that space, or choose another hydra.sweep.dir."
            )
        self.trials = study["trials"]
        # Later trials are composed from today's conf/, so it must still give the stored configs.
        stored = {tuple(job.overrides): job.config for job in read_jobs(folder)}
        for job in map(self._job, self.trials):
            before = stored.get(tuple(job.overrides), job.config)
            today = Identity(with_stored_defaults(job.config, before))
            if changes := differences(Identity(before), today):
                raise InputError(
                    f"These keys have changed since the search in {folder} began:"
                    f"{listed(changes)}\nRestore them, or choose another hydra.sweep.dir."
                )

    def _metric_name(self, result: Result) -> str:
        name = self._settings.metric or result["monitor"]
        if name not in (known := result["directions"].keys() & result["metrics"].keys()):
            message = f"hydra.sweeper.metric: there is no validation metric '{name}'."
            raise InputError(f"{message} {suggest(name, known)}")
        return name

    def _score(self, result: Result) -> float:
        """Higher is better."""
        name = self._metric_name(result)
        return result["metrics"][name] * (1 if result["directions"][name] == "higher" else -1)


def read_command(folder: Path, trust: bool) -> tuple[Composer, list[str]]:
    """The composer and the overrides with which a stored search composes more trials."""
    command = _read_study(folder)["command"]
    require_trusted({_COMMAND: [command]}, folder, trust)
    for job in read_jobs(folder):
        require_trusted(code_references(job.config), folder, trust)
    return Composer(Catalog(command["config_dirs"]), command["config_name"]), command["overrides"]


def _read_study(folder: Path) -> dict[str, Any]:
    return read_stored("study", folder / STUDY_FILE, "Use another folder.", _Study)


def _require_comparable(outcomes: Sequence[JobOutcome]) -> None:
    scored = [outcome for outcome in outcomes if outcome.result]
    for outcome in scored[1:]:
        if scoring_of(outcome.result) != scoring_of(scored[0].result):
            raise InputError(
                f"Jobs {scored[0].number} and {outcome.number} were scored on other data or under "
                "another protocol, so neither is better. Take the keys that choose those, such as "
                "task.* and dataset.*, out of the search."
            )


def _distribution(override: Override) -> Any:
    sweep = override.value()
    try:
        if isinstance(sweep, IntervalSweep):
            bounds: Any = sweep.start, sweep.end
            kind = IntDistribution if all(isinstance(b, int) for b in bounds) else FloatDistribution
            return kind(bounds[0], bounds[1], log="log" in sweep.tags)
        if isinstance(sweep, RangeSweep) and isinstance(sweep.step, int) and sweep.step > 0:
            values = list(sweep.range())
            return IntDistribution(values[0], values[-1], step=sweep.step)
        return CategoricalDistribution(list(override.sweep_string_iterator()))
    except (IndexError, ValueError) as error:
        raise InputError(f"{override.input_line} is no space: {error}. Correct it.") from None


def _overrides(trial: Trial) -> tuple[str, ...]:
    return tuple(f"{key}={v if isinstance(v, str) else json.dumps(v)}" for key, v in trial.items())
