"""Where configs are found, and what each group offers."""

import runpy
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.resources import files
from pathlib import Path, PurePosixPath
from typing import Any

from hydra.core.config_search_path import SearchPathQuery
from hydra.core.config_store import ConfigStore
from hydra.core.default_element import ConfigDefault, GroupDefault
from hydra.core.object_type import ObjectType
from hydra.core.utils import JobRuntime, setup_globals
from hydra.plugins.config_source import ConfigResult
from hydra.types import RunMode
from omegaconf import OmegaConf
from pydantic import BaseModel

from expframe.config import hydra_compat
from expframe.config.plugins import installed_plugins
from expframe.config.primary import built_in_text
from expframe.config.schema import Config, tasks_of
from expframe.config.sweeps import Search, Slurm
from expframe.errors import InputError
from expframe.utils.files import read_text, read_yaml

RESOLVERS_FILE = "resolvers.py"


class Catalog:
    """The user's folders come first, then expframe's configs, then those of plugins.

    Hydra's public `compose` goes through a global instance, which a caller's own Hydra app may
    hold. Its loader does not, so this uses the loader, and pyproject.toml pins Hydra to 1.3.
    """

    def __init__(self, config_dirs: Sequence[str | Path] = ()) -> None:
        setup_globals()
        if "name" not in JobRuntime().conf:
            JobRuntime().set("name", "expframe")
        schema = _defaults(Config) | {"task": {"_target_": None}}
        ConfigStore.instance().store("expframe_schema", schema, provider="expframe")
        for group, name, kind in (("launcher", "slurm", Slurm), ("sweeper", "optuna", Search)):
            ConfigStore.instance().store(name, _defaults(kind), f"hydra/{group}")
        hydra_compat.SourcesRegistry.instance().register(hydra_compat.UserConfigSource)
        search_path = hydra_compat.create_config_search_path(f"file://{files('expframe.conf')}")
        self.config_dirs = [str(Path(folder).resolve()) for folder in config_dirs]
        for folder in self.config_dirs:
            if not Path(folder).is_dir():
                raise InputError(f"The config folder {folder} does not exist. Check --config-dir.")
            search_path.prepend("user", f"user://{folder}", SearchPathQuery(provider="main"))
        for name, plugin in installed_plugins().items():
            if plugin.configs:
                search_path.append(name, f"pkg://{plugin.configs}", SearchPathQuery("main"))
        self.loader = hydra_compat.ConfigLoaderImpl(search_path)
        self.load = cache(self.loader.repository.load_config)
        self._options = cache(self.loader.repository.get_group_options)

    def register_resolvers(self) -> None:
        for folder in self.config_dirs:
            if (file := Path(folder, RESOLVERS_FILE)).is_file():
                _run_once(file)

    def user_configs(self) -> Iterator[Any]:
        """The content of each sound YAML file in the user's folders."""
        for file in (file for folder in self.config_dirs for file in Path(folder).rglob("*.yaml")):
            with suppress(InputError):
                yield read_yaml(file)

    def is_built_in_primary(self, config_name: str) -> bool:
        """A clone's own conf/ counts too."""
        if (loaded := self.load(config_name)) is None or loaded.provider not in ("main", "user"):
            return False
        file = self.file_of(config_name)
        return file is not None and read_text(file) == built_in_text()

    def groups(self) -> list[str]:
        found = set(self._options("", ObjectType.GROUP))
        return sorted(group for group in found - {"hydra"} if self.choices(group))

    def choices(self, group: str) -> list[str]:
        return list(self._options(group))

    def tuned_choices(self, group: str) -> list[str]:
        return [f"tuned/{choice}" for choice in self.choices(f"{group}/tuned")]

    def composed_files(self, config_name: str, overrides: Sequence[str]) -> list[tuple[Path, str]]:
        """Each with the package that it is placed at. A later one wins."""
        found = self.loader.compute_defaults_list(config_name, list(overrides), RunMode.MULTIRUN)
        placed = ((self.file_of(d.config_path or ""), d.package or "") for d in found.defaults)
        return [(file, package) for file, package in placed if file]

    def file_of(self, config_path: str) -> Path | None:
        """None for a config that is registered in code."""
        if (loaded := self.load(config_path)) is None:
            return None
        scheme, _, place = loaded.path.partition("://")
        folder = str(files(place)) if scheme == "pkg" else place
        file = Path(folder, f"{config_path.removesuffix('.yaml')}.yaml")
        return file if scheme != "structured" and file.is_file() else None

    def default_choices(self, config_path: str) -> dict[str | None, Any]:
        """What a config's defaults list picks, by group."""
        configs = self._with_parents(config_path).values()
        defaults = (default for loaded in configs for default in loaded.defaults_list or [])
        return {d.group: d.value for d in defaults if isinstance(d, GroupDefault)}

    def values_under(self, section: str, config_path: str) -> dict[str, Any]:
        """The values that a config (an experiment, or a group's choice) sets under `section`."""
        values: dict[str, Any] = {}
        for loaded in self._with_parents(config_path).values():
            content: Any = OmegaConf.to_container(loaded.config)
            is_global = loaded.header["package"] == "_global_"
            values |= content.get(section, {}) if is_global else content
        return values

    def files_of(self, config_name: str, choices: Mapping[str, Any]) -> tuple[str, ...]:
        """The YAML files that were composed, given Hydra's `runtime.choices`."""
        paths = [config_name]
        for group, chosen in choices.items():
            if chosen and not group.startswith("hydra/"):
                names = [chosen] if isinstance(chosen, str) else chosen
                paths += [f"{group.partition('@')[0]}/{name}" for name in names]
        files = (self.file_of(own) for path in paths for own in self._with_parents(path))
        return tuple(str(file) for file in files if file)

    def _with_parents(self, config_path: str, depth: int = 8) -> dict[str, ConfigResult]:
        """The configs that this one extends, and then itself, by path."""
        if depth == 0 or (loaded := self.load(config_path)) is None:
            return {}
        parents = (d.path for d in loaded.defaults_list or [] if isinstance(d, ConfigDefault))
        folder = PurePosixPath(config_path).parent
        paths = (str(folder / path).lstrip("/") for path in parents if path and path != "_self_")
        ancestors: dict[str, ConfigResult] = {}
        for path in paths:
            ancestors |= self._with_parents(path, depth - 1)
        return ancestors | {config_path: loaded}

    def tasks_of(self, group: str, choice: str) -> list[str]:
        """The tasks that a model, data set or experiment is for. With none, it fits any."""
        if group == "dataset":
            return tasks_of(self.values_under(group, f"{group}/{choice}"))
        chosen = (
            self.default_choices(f"{group}/{choice}") if group in ("model", "experiment") else {}
        )
        if isinstance(model := chosen.get("/model"), str):
            return self.tasks_of("model", model)
        return [str(chosen["/task"])] if "/task" in chosen else []

    def choices_for(self, group: str, task: str) -> list[str]:
        return [choice for choice in self.choices(group) if task in self.tasks_of(group, choice)]


@cache
def _run_once(file: Path) -> None:
    try:
        runpy.run_path(str(file))
    except Exception as error:
        raise InputError(f"{file} does not load: {error!r}. Correct it.") from error


def _defaults(section: type[BaseModel]) -> dict[str, Any]:
    """A section's defaults, given to Hydra so that overriding one needs no `+`."""
    return section.model_construct().model_dump()
