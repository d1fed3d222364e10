"""Composing overrides with Hydra into checked configs, for one run or for a sweep."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf._utils import get_omega_conf_dumper

from expframe.config.catalog import Catalog
from expframe.config.identity import unknown_key_message
from expframe.config.mistakes import translating_hydra_errors, with_origin
from expframe.config.paths import with_absolute_paths
from expframe.config.schema import Config
from expframe.config.scripts import script_defaults, with_script_pinned
from expframe.config.secrets import (
    mask_secrets,
    recording_variables,
    with_references,
    with_secrets_marked,
)
from expframe.config.sweeps import S, Search, Slurm, checked_section
from expframe.config.validate import check_config
from expframe.errors import InputError
from expframe.migration import upgrade
from expframe.redaction import VARIABLE, map_texts
from expframe.utils.nested import is_under

DEFAULT_EXPERIMENT = "experiment=demo_classification"


@dataclass(frozen=True)
class OutputDir:
    """Where `hydra.run.dir` or `hydra.sweep.dir` points."""

    path: Path
    dated: bool


class Composer:
    def __init__(
        self, catalog: Catalog, config_name: str = "config", stored: Config | None = None
    ) -> None:
        self.catalog, self._stored = catalog, stored
        self.config_name = config_name
        self._latest: dict[tuple[object, ...], tuple[DictConfig, Any]] = {}
        """A run asks three questions of one composition, which takes a quarter of a second."""

    @classmethod
    def from_stored(cls, catalog: Catalog, stored: Config, overrides: Sequence[str]) -> "Composer":
        """Composes on top of a run's config. An overridden group replaces its stored node."""
        groups = catalog.groups()
        composer = cls(catalog, "expframe_stored", stored)
        replaced = {o.key_or_group for o in composer.parse(overrides) if o.package is None}
        node = {k: v for k, v in _escaped(stored.plain()).items() if k not in replaced & {*groups}}
        order = sorted(groups, key=lambda group: (group == "experiment", group == "model"))
        node["defaults"] = ["expframe_schema", "_self_", *({group: None} for group in order)]
        ConfigStore.instance().store(composer.config_name, node, provider="expframe")
        return composer

    def parse(self, overrides: Sequence[str]) -> list[Override]:
        with translating_hydra_errors(self.catalog, self.config_name, overrides):
            return OverridesParser.create(self.catalog.loader).parse_overrides(list(overrides))

    def with_implied_overrides(self, overrides: Sequence[str]) -> list[str]:
        """Keeps one recipe's values out of another: the demo is added only when no recipe is named,
        and an experiment's arguments for its own model or data set go when another is picked."""
        overrides = self._with_script_defaults(overrides)
        parsed = [o for o in self.parse(overrides) if o.package is None]
        primary = self.catalog.load(self.config_name)
        is_builtin = primary is not None and primary.provider == "main"
        if is_builtin and not {"experiment", "model", "dataset"} & {o.key_or_group for o in parsed}:
            return [DEFAULT_EXPERIMENT, *overrides]
        picked = {o.key_or_group: o.value() for o in parsed if isinstance(o.value(), str)}
        experiment = f"experiment/{picked.get('experiment')}"
        undone = [
            line
            for group in ("model", "dataset")
            if group in picked
            for line in self._reset_recipe_keys(experiment, group, str(picked[group]))
        ]
        return [*undone, *overrides]

    def config(self, overrides: Sequence[str]) -> Config:
        with self._composed(overrides, RunMode.RUN) as composed, recording_variables() as variables:
            unresolved: Any = OmegaConf.to_container(composed)
            plain: Any = {
                key: OmegaConf.to_container(value, resolve=True, throw_on_missing=True)
                if OmegaConf.is_config(value := composed[key])
                else value
                for key in composed
                if key != "hydra"
            }
            choices = dict(composed.hydra.runtime.choices)
        if "format" in plain:  # the user's primary config is a copy of a run's config.yaml
            plain = upgrade("config", plain, f"{self.config_name}.yaml", "Remove its 'format'.")
            del plain["format"]
        with self.naming_origins(overrides):
            config = check_config(plain, self.catalog.groups())
            self._require_one_task(config, choices)
        config = with_secrets_marked(config, unresolved, variables, self._stored)
        config = config.with_sources(files=self.catalog.files_of(self.config_name, choices))
        return with_script_pinned(mask_secrets(with_absolute_paths(config)))

    def as_yaml(self, overrides: Sequence[str]) -> str:
        """As Hydra's `--cfg job` has it, from the composition that was checked."""
        with self._composed(overrides, RunMode.RUN) as composed:
            plain: Any = OmegaConf.to_container(composed)
        del plain["hydra"]
        return yaml.dump(plain, Dumper=get_omega_conf_dumper(), allow_unicode=True, sort_keys=False)

    def place(self, overrides: Sequence[str], sweep: bool) -> OutputDir:
        with self._composed(overrides, RunMode.MULTIRUN if sweep else RunMode.RUN) as composed:
            hydra = composed.hydra
            _refuse_idle_hydra_keys(hydra, sweep)
            node = hydra.sweep if sweep else hydra.run
            written: Any = OmegaConf.to_container(node)
            for name in written.keys() - {"dir", "subdir"}:
                section = "hydra.sweep" if sweep else "hydra.run"
                known = ["hydra", section, f"{section}.dir"]
                raise InputError(unknown_key_message(f"{section}.{name}", known))
            return OutputDir(Path(node.dir).expanduser().resolve(), "${now:" in str(written["dir"]))

    def asks_for_sweep(self, overrides: Sequence[str]) -> bool:
        has_grid = any(override.is_sweep_override() for override in self.parse(overrides))
        with self._composed(overrides, RunMode.MULTIRUN if has_grid else RunMode.RUN) as composed:
            return bool(composed.hydra.mode == RunMode.MULTIRUN)

    def expand(self, overrides: Sequence[str]) -> list[list[str]]:
        """Each job's overrides, in the order of Hydra's basic sweeper."""
        parsed = self._with_listed_params(overrides)
        if interval := next((o for o in parsed if o.is_interval_sweep()), None):
            raise InputError(f"{interval.input_line} is no grid. Add hydra/sweeper=optuna.")
        with translating_hydra_errors(self.catalog, self.config_name, overrides):
            (jobs,) = BasicSweeper.split_arguments(parsed, max_batch_size=None)
        return jobs

    def space(self, overrides: Sequence[str]) -> tuple[list[Override], list[str]]:
        """The overrides that a search varies, and the others."""
        latest = {o.get_key_element(): o for o in self._with_listed_params(overrides)}.values()
        fixed = [str(o.input_line) for o in latest if not o.is_sweep_override()]
        return [override for override in latest if override.is_sweep_override()], fixed

    def slurm(self, overrides: Sequence[str]) -> Slurm | None:
        return self._hydra_part("launcher", Slurm, overrides)

    def search(self, overrides: Sequence[str]) -> Search | None:
        return self._hydra_part("sweeper", Search, overrides)

    @contextmanager
    def naming_origins(self, overrides: Sequence[str]) -> Iterator[None]:
        """Adds to an `InputError` the override or the file that set its key."""
        try:
            yield
        except InputError as error:
            raise with_origin(error, self.catalog, self.config_name, overrides) from error.__cause__

    @contextmanager
    def _composed(self, overrides: Sequence[str], mode: RunMode) -> Iterator[DictConfig]:
        overrides = self.with_implied_overrides(overrides)
        callers = HydraConfig.instance().cfg
        try:
            with translating_hydra_errors(self.catalog, self.config_name, overrides):
                if (key := (mode, *overrides)) not in self._latest:
                    new = self.catalog.loader.load_configuration(self.config_name, overrides, mode)
                    HydraConfig.instance().set_config(new)  # for ${hydra:...}
                    self._latest = {key: (new, HydraConfig.instance().cfg)}
                composed, HydraConfig.instance().cfg = self._latest[key]
                yield composed
        finally:
            HydraConfig.instance().cfg = callers

    def _with_listed_params(self, overrides: Sequence[str]) -> list[Override]:
        with self._composed(overrides, RunMode.MULTIRUN) as composed:
            listed = [f"{k}={v}" for k, v in (composed.hydra.sweeper.params or {}).items()]
        return self.parse([*listed, *overrides])

    def _hydra_part(self, part: str, kind: type[S], overrides: Sequence[str]) -> S | None:
        with self._composed(overrides, RunMode.MULTIRUN) as composed:
            _refuse_idle_hydra_keys(composed.hydra, sweep=True)
            plain: Any = OmegaConf.to_container(composed.hydra[part], resolve=True)
            if plain.get("setup"):
                plain["setup"] = _as_shell_lines(composed.hydra[part], plain["setup"])
        return None if "_target_" in plain else checked_section(kind, f"hydra.{part}", plain)

    def _reset_recipe_keys(self, experiment: str, group: str, choice: str) -> Iterator[str]:
        """Overrides that take back what an experiment set for a model or data set of its own."""
        if self.catalog.choices_of(experiment).get(f"/{group}") in (None, choice):
            return
        defaults = self.catalog.values_under(group, f"{group}/{choice}")
        loaded = self.catalog.load(experiment)
        # Like names mean like things between models, and not between the built-in data sets.
        resets = group == "dataset" and loaded is not None and loaded.provider == "main"
        for key in sorted(self.catalog.values_under(group, experiment)):
            if key not in defaults:
                yield f"~{group}.{key}"
            elif resets:
                yield f"{group}.{key}={json.dumps(defaults[key])}"

    def _with_script_defaults(self, overrides: Sequence[str]) -> list[str]:
        """A default gives way to the user's override of its key, or of the group above it."""
        given = {o.key_or_group: o for o in self.parse(overrides)}
        if "script.name" not in given or not isinstance(name := given["script.name"].value(), str):
            return list(overrides)
        lines, kept = script_defaults(name), []
        for line, default in zip(lines, self.parse(lines), strict=True):
            rivals = [o for key, o in given.items() if is_under(default.key_or_group, key)]
            # One that adds its key stays, so that the user's override needs no plus.
            is_needed = default.is_add() and all(
                o.key_or_group == default.key_or_group and not o.is_add() for o in rivals
            )
            if is_needed or not rivals:
                kept.append(line)
        return [*kept, *overrides]

    def _require_one_task(self, config: Config, choices: Mapping[str, Any]) -> None:
        task = config.task["name"]
        own = self.catalog.task_of("model", str(choices.get("model")))
        if own not in (None, choices.get("task")):
            raise InputError(f"model={choices['model']} is for {own}. Drop task={choices['task']}.")
        for key, node in config.datasets().items():
            if node.get("task", task) != task:
                raise InputError(
                    f"The model is for {task}, and {key} is for {node['task']}.\n"
                    f"Data sets for {task}: {self._fitting('dataset', task)}.\n"
                    f"Models for {node['task']}: {self._fitting('model', node['task'])}."
                )

    def _fitting(self, group: str, task: str) -> str:
        choices = self.catalog.choices(group)
        return ", ".join(c for c in choices if self.catalog.task_of(group, c) == task) or "none"


def _refuse_idle_hydra_keys(hydra: DictConfig, sweep: bool) -> None:
    """expframe starts runs itself, so these would do nothing."""
    for part, own in {"launcher": "slurm", "sweeper": "optuna"}.items():
        choice = hydra.runtime.choices[f"hydra/{part}"]
        if choice != "basic" and "_target_" in hydra[part]:
            raise InputError(f"expframe runs no Hydra plugin. Use hydra/{part}={own}, or drop it.")
        if choice != "basic" and not sweep:
            raise InputError(f"hydra/{part}={choice} is for sweeps, even of one job. Add -m.")
    if hydra.job.chdir or hydra.job.env_set:
        raise InputError("Drop hydra.job.chdir and hydra.job.env_set, and use the shell for that.")
    given = {override.partition("=")[0].lstrip("+") for override in hydra.overrides.hydra}
    if "hydra.sweep.subdir" in given:
        raise InputError("A sweep's folders are numbered. Drop hydra.sweep.subdir.")
    used = "hydra.sweep.dir" if sweep else "hydra.run.dir"
    idle = "hydra.run.dir" if sweep else "hydra.sweep.dir"
    if idle in given and used not in given:
        raise InputError(f"This command's folder is {used}, not {idle}. Change the key.")


def _as_shell_lines(launcher: DictConfig, resolved: Any) -> Any:
    """Slurm's `setup` lines are stored, so the job's shell reads their variables itself."""
    with recording_variables() as variables:
        OmegaConf.to_container(launcher, resolve=True)
    written: Any = OmegaConf.to_container(launcher)
    lines = with_references({"setup": resolved}, written, variables)["setup"]
    return map_texts(lines, lambda _, line: VARIABLE.sub(r"${\1}", line))


def _escaped(value: Any) -> Any:
    """A stored config is resolved, so a `${` in it is text."""
    return map_texts(value, lambda _, text: text.replace("${", "\\${"))
