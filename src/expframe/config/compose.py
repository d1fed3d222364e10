"""Composing overrides with Hydra into checked configs, for one run or for a sweep."""

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any, NamedTuple

from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from expframe.config import secrets
from expframe.config.catalog import Catalog
from expframe.config.hydra_compat import BasicSweeper
from expframe.config.hydra_errors import find_origin, translating_hydra_errors
from expframe.config.instantiate import GIVEN
from expframe.config.launchers import foreign_launcher_error
from expframe.config.messages import unknown_key_message
from expframe.config.own_keys import own_keys
from expframe.config.paths import OUTPUT_DIR, with_absolute_paths
from expframe.config.plugins import is_built_in_task
from expframe.config.recompose import changed_values, may_depend_on_job, set_values
from expframe.config.schema import Config, tasks_of
from expframe.config.scripts import script_defaults, with_script_checksum
from expframe.config.sweeps import S, Search, Slurm, validate_section
from expframe.config.validate import check_config
from expframe.errors import InputError
from expframe.migration import upgrade
from expframe.redaction import VARIABLE, map_texts
from expframe.utils.nested import is_under

DEFAULT_EXPERIMENT = "experiment=demo_classification"
_READ_HYDRA_KEYS = tuple(
    f"hydra.{name}"
    for name in (
        "run",
        "sweep",
        "mode",
        "launcher",
        "sweeper",
        "searchpath",
        "job.name",
        "job.chdir",
    )
)


@dataclass(frozen=True)
class OutputDir:
    """Where `hydra.run.dir` or `hydra.sweep.dir` points."""

    path: Path
    dated: bool  # whether the path has the time in it, and so is new for every command


_Request = tuple[RunMode, int, list[str]]  # with the job's number and its overrides


class _Composed(NamedTuple):
    request: _Request
    config: DictConfig
    for_hydra: Any
    may_depend_on_job: bool


class Composer:
    def __init__(
        self, catalog: Catalog, config_name: str = "config", stored: Config | None = None
    ) -> None:
        self.catalog, self.config_name, self._stored = catalog, config_name, stored
        # Composing takes a quarter of a second, and a run reads several things from the result.
        self._last: _Composed | None = None
        self._parsed: dict[str, Override] = {}

    @classmethod
    def from_stored(cls, catalog: Catalog, stored: Config, overrides: Sequence[str]) -> "Composer":
        """Composes on top of a run's config. An overridden group replaces its stored node."""
        groups = catalog.groups()
        # Hydra's store belongs to the process, in which several runs may be open at once.
        digest = hashlib.sha256(ascii((stored.plain(), list(overrides))).encode()).hexdigest()
        composer = cls(catalog, f"expframe_stored_{digest[:12]}", stored)
        replaced = {o.key_or_group for o in composer.parse(overrides) if o.package is None}
        kept = {k: v for k, v in stored.plain().items() if k not in replaced & {*groups}}
        for key in ("model", "dataset"):
            if f"{key}._target_" in replaced and kept.get(key, {}).get("_target_") == GIVEN:
                kept[key] = {"_target_": GIVEN}  # its other keys are no arguments
        node = _escape_interpolations(kept)
        last = ["task", "model", "experiment"]  # each may pick a choice for the groups before it
        order = sorted(groups, key=lambda group: last.index(group) if group in last else -1)
        node["defaults"] = ["expframe_schema", "_self_", *({group: None} for group in order)]
        ConfigStore.instance().store(composer.config_name, node, provider="expframe")
        return composer

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        with translating_hydra_errors(self.catalog, self.config_name, overrides):
            if new := [line for line in overrides if line not in self._parsed]:
                parsed = OverridesParser.create(self.catalog.loader).parse_overrides(new)
                self._parsed.update(zip(new, parsed, strict=True))
        return [self._parsed[line] for line in overrides]

    def keys_of(self, overrides: Sequence[str]) -> set[str]:
        """The keys and groups that they set. A group placed elsewhere counts as that place."""
        return {override.package or override.key_or_group for override in self.parse(overrides)}

    def with_implied_overrides(self, overrides: Sequence[str]) -> list[str]:
        """Adds a script's defaults, `custom` for a `_target_` beside a task, the demo experiment
        if no recipe is named, and overrides that drop an experiment's model or data set arguments
        when the user picks another."""
        overrides = self._with_script_defaults(overrides)
        parsed = [o for o in self.parse(overrides) if o.package is None]
        keys = {override.key_or_group for override in parsed}
        if keys & {"task", "task._target_"} and "experiment" not in keys and not self._stored:
            bare = [g for g in ("model", "dataset") if f"{g}._target_" in keys and g not in keys]
            overrides, keys = [*(f"{group}=custom" for group in bare), *overrides], {*keys, *bare}
        is_built_in = self.catalog.is_built_in_primary(self.config_name)
        if is_built_in and not {"experiment", "model", "dataset"} & keys:
            return [DEFAULT_EXPERIMENT, *overrides]
        picked = {o.key_or_group: o.value() for o in parsed if isinstance(o.value(), str)}
        experiment = f"experiment/{picked.get('experiment')}"
        resets: list[str] = []
        for group in ("model", "dataset"):
            if group in picked:
                resets += self._reset_recipe_keys(experiment, group, str(picked[group]))
        return [*resets, *overrides]

    def config(self, overrides: Sequence[str], job_number: int = 0) -> Config:
        typed = frozenset(self.keys_of(overrides))
        with (
            self._composed(overrides, RunMode.RUN, job_number) as composed,
            secrets.recording_env_vars() as env_vars,
        ):
            unresolved: Any = OmegaConf.to_container(composed)
            with self.adding_error_origin(overrides):
                dropped = ["hydra", *own_keys(unresolved, typed, self.catalog.user_configs())]
            plain: Any = {
                key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
                if OmegaConf.is_config(value := composed[key])
                else value
                for key in composed
                if key not in dropped
            }
            for *sections, name in (key.split(".") for key in dropped if "." in key):
                del reduce(getitem, sections, plain)[name]
            choices = dict(composed.hydra.runtime.choices)
        if "format" in plain:  # the user's primary config is a copy of a run's config.yaml
            plain = upgrade("config", plain, f"{self.config_name}.yaml", "Remove its 'format'.")
            del plain["format"]
        with self.adding_error_origin(overrides):
            config = check_config(plain, self.catalog.groups())
            self._require_one_task(config, choices)
        config = secrets.with_secrets_marked(config, unresolved, env_vars, self._stored)
        config = config.with_metadata(
            yaml_files=self.catalog.files_of(self.config_name, choices),
            typed_keys=typed,
        )
        secrets.hide_secrets_in_logs(config := with_absolute_paths(config))
        return with_script_checksum(config)

    def output_dir(self, overrides: Sequence[str], sweep: bool) -> OutputDir:
        with self._composed(overrides, RunMode.MULTIRUN if sweep else RunMode.RUN) as composed:
            _refuse_unused_hydra_keys(composed.hydra, sweep)
            section = "hydra.sweep" if sweep else "hydra.run"
            node = OmegaConf.select(composed, section)
            unresolved: Any = OmegaConf.to_container(node)
            if unknown := unresolved.keys() - {"dir", "subdir"}:
                known = ["hydra", section, f"{section}.dir"]
                raise InputError(unknown_key_message(f"{section}.{min(unknown)}", known))
            dated = "${now:" in str(unresolved["dir"])
            if OUTPUT_DIR in str(node.dir):
                raise InputError(f"{section}.dir cannot refer to {OUTPUT_DIR}, which is itself.")
            return OutputDir(Path(node.dir).expanduser().resolve(), dated)

    def asks_for_sweep(self, overrides: Sequence[str]) -> bool:
        has_grid = any(override.is_sweep_override() for override in self.parse(overrides))
        with self._composed(overrides, RunMode.MULTIRUN if has_grid else RunMode.RUN) as composed:
            return bool(composed.hydra.mode == RunMode.MULTIRUN)

    def expand_grid(self, overrides: Sequence[str]) -> list[list[str]]:
        """Each job's overrides, in the order of Hydra's basic sweeper."""
        parsed = self._with_sweeper_params(overrides)
        if interval := next((o for o in parsed if o.is_interval_sweep()), None):
            raise InputError(f"{interval.input_line} is no grid. Add hydra/sweeper=optuna.")
        with translating_hydra_errors(self.catalog, self.config_name, overrides):
            (jobs,) = BasicSweeper.split_arguments(parsed, max_batch_size=None)
        return jobs

    def search_space(self, overrides: Sequence[str]) -> tuple[list[Override], list[str]]:
        """The overrides that a search varies, and the others."""
        latest = {o.get_key_element(): o for o in self._with_sweeper_params(overrides)}.values()
        fixed = [str(o.input_line) for o in latest if not o.is_sweep_override()]
        return [override for override in latest if override.is_sweep_override()], fixed

    def slurm(self, overrides: Sequence[str]) -> Slurm | None:
        return self._hydra_section("launcher", Slurm, overrides)

    def search(self, overrides: Sequence[str]) -> Search | None:
        return self._hydra_section("sweeper", Search, overrides)

    @contextmanager
    def adding_error_origin(self, overrides: Sequence[str]) -> Iterator[None]:
        """Adds to an `InputError` the override or the file that set its key."""
        try:
            yield
        except InputError as error:
            if origin := find_origin(error.key, self.catalog, self.config_name, overrides):
                raise InputError(f"{error}\nIt comes from {origin}") from error.__cause__
            raise

    @contextmanager
    def _composed(
        self, overrides: Sequence[str], mode: RunMode, job_number: int = 0
    ) -> Iterator[DictConfig]:
        self.catalog.register_resolvers()
        overrides = self.with_implied_overrides(overrides)
        callers_config = HydraConfig.instance().cfg
        try:
            with translating_hydra_errors(self.catalog, self.config_name, overrides):
                last, request = self._last, (mode, job_number, overrides)
                if last is None or last.request != request:
                    self._last = None  # in case this fails half way
                    last = (last and self._patched(last, request)) or self._compose(request)
                self._last, HydraConfig.instance().cfg = last, last.for_hydra
                yield last.config
        finally:
            HydraConfig.instance().cfg = callers_config

    def _compose(self, request: _Request) -> _Composed:
        mode, job_number, overrides = request
        new = self.catalog.loader.load_configuration(self.config_name, overrides, mode)
        new.hydra.job.num, new.hydra.job.id = job_number, str(job_number)
        new.hydra.runtime.output_dir = _escape_interpolations(OUTPUT_DIR)
        HydraConfig.instance().set_config(new)  # for ${hydra:...}
        return _Composed(request, new, HydraConfig.instance().cfg, may_depend_on_job(new))

    def _patched(self, last: _Composed, request: _Request) -> _Composed | None:
        """Only for a sweep's later jobs, of which nothing reads Hydra's section."""
        (mode, job_number, overrides), is_group = (
            request,
            self.catalog.loader.repository.group_exists,
        )
        if job_number == 0 or mode != last.request[0] or last.may_depend_on_job:
            return None
        changes = changed_values(self.parse(last.request[2]), self.parse(overrides), is_group)
        if changes is None:
            return None
        set_values(last.config, changes)
        return last._replace(request=request)

    def _with_sweeper_params(self, overrides: Sequence[str]) -> list[Override]:
        with self._composed(overrides, RunMode.MULTIRUN) as composed:
            listed = [f"{k}={v}" for k, v in (composed.hydra.sweeper.params or {}).items()]
        return self.parse([*listed, *overrides])

    def _hydra_section(self, part: str, kind: type[S], overrides: Sequence[str]) -> S | None:
        with self._composed(overrides, RunMode.MULTIRUN) as composed:
            _refuse_unused_hydra_keys(composed.hydra, sweep=True)
            plain: Any = OmegaConf.to_container(composed.hydra[part], resolve=True)
            if plain.get("setup"):
                plain["setup"] = _as_shell_lines(composed.hydra[part], plain["setup"])
        return None if "_target_" in plain else validate_section(kind, f"hydra.{part}", plain)

    def _reset_recipe_keys(self, experiment: str, group: str, choice: str) -> Iterator[str]:
        """Overrides that undo the arguments that an experiment set for its original `group`."""
        if self.catalog.default_choices(experiment).get(f"/{group}") in (None, choice):
            return
        defaults = self.catalog.values_under(group, f"{group}/{choice}")
        loaded = self.catalog.load(experiment)
        # Arguments of one name mean the same in all models, but not in all built-in data sets.
        must_reset = group == "dataset" and loaded is not None and loaded.provider == "main"
        for key in sorted(self.catalog.values_under(group, experiment)):
            if key not in defaults:
                yield f"~{group}.{key}"
            elif must_reset:
                yield f"{group}.{key}={json.dumps(defaults[key])}"

    def _with_script_defaults(self, overrides: Sequence[str]) -> list[str]:
        """Prepends the script's `DEFAULTS`, except those whose key or group the user overrides."""
        given = {o.key_or_group: o for o in self.parse(overrides)}
        if "script.name" not in given or not isinstance(name := given["script.name"].value(), str):
            return list(overrides)
        lines, kept = script_defaults(name), []
        for line, default in zip(lines, self.parse(lines), strict=True):
            conflicts = [o for key, o in given.items() if is_under(default.key_or_group, key)]
            # A default that adds its key stays, so that the user's override needs no `+`.
            is_needed = default.is_add() and all(
                o.key_or_group == default.key_or_group and not o.is_add() for o in conflicts
            )
            if is_needed or not conflicts:
                kept.append(line)
        return [*kept, *overrides]

    def _require_one_task(self, config: Config, choices: Mapping[str, Any]) -> None:
        if not is_built_in_task(config.task):
            return
        task, model = config.task["name"], str(choices.get("model"))
        for model_task in set(self.catalog.tasks_of("model", model)) - {choices.get("task")}:
            raise InputError(f"model={model} is for {model_task}. Drop task={choices['task']}.")
        for key, node in config.datasets().items():
            if task not in (others := tasks_of(node) or [task]) and key != "unlabelled.dataset":
                datasets = ", ".join(self.catalog.choices_for("dataset", task)) or "none"
                models = ", ".join(self.catalog.choices_for("model", others[0])) or "none"
                raise InputError(
                    f"The model is for {task}, and {key} is for {' or '.join(others)}.\n"
                    f"Data sets for {task}: {datasets}.\nModels for {others[0]}: {models}."
                )


def _refuse_unused_hydra_keys(hydra: DictConfig, sweep: bool) -> None:
    """expframe starts runs itself, so these would do nothing."""
    for part, ours in {"launcher": "slurm", "sweeper": "optuna"}.items():
        choice = hydra.runtime.choices[f"hydra/{part}"]
        if choice != "basic" and "_target_" in hydra[part]:
            if part == "launcher":
                raise foreign_launcher_error(choice, hydra.overrides.hydra)
            raise InputError(f"expframe runs no Hydra plugin. Use hydra/{part}={ours}, or drop it.")
        if choice != "basic" and not sweep:
            raise InputError(f"hydra/{part}={choice} is for sweeps, even of one job. Add -m.")
    if hydra.job.chdir or hydra.job.env_set:
        raise InputError("Drop hydra.job.chdir and hydra.job.env_set, and use the shell for that.")
    given = {override.partition("=")[0].lstrip("+~") for override in hydra.overrides.hydra}
    if hydra.callbacks:
        raise InputError("expframe runs no Hydra callback. Move hydra.callbacks to `callbacks`.")
    if hydra.verbose:
        raise InputError("Drop hydra.verbose. A run's run.log has the debug messages.")
    if idle := [key for key in given if not key.replace("/", ".").startswith(_READ_HYDRA_KEYS)]:
        raise InputError(f"expframe starts runs itself, so {min(idle)} would do nothing. Drop it.")
    if "hydra.sweep.subdir" in given:
        raise InputError("A sweep's folders are numbered. Drop hydra.sweep.subdir.")
    used = "hydra.sweep.dir" if sweep else "hydra.run.dir"
    unused = "hydra.run.dir" if sweep else "hydra.sweep.dir"
    if unused in given and used not in given:
        raise InputError(f"This command's folder is {used}, not {unused}. Change the key.")


def _as_shell_lines(launcher: DictConfig, resolved: Any) -> Any:
    """Slurm's `setup` lines are stored, so `${oc.env:X}` becomes the shell's `${X}`."""
    with secrets.recording_env_vars() as env_vars:
        OmegaConf.to_container(launcher, resolve=True)
    unresolved: Any = OmegaConf.to_container(launcher)
    lines = secrets.with_references({"setup": resolved}, unresolved, env_vars)["setup"]
    return map_texts(lines, lambda _, line: VARIABLE.sub(r"${\1}", line))


def _escape_interpolations(value: Any) -> Any:
    """A stored config is resolved, so a `${` in it is text. So are the backslashes before it,
    which would otherwise cancel the escape."""
    return map_texts(value, lambda _, text: re.sub(r"(\\*)\$\{", r"\1\1\\${", text))
