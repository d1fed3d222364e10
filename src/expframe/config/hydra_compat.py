"""The only module that uses Hydra's and OmegaConf's private parts. Check it when upgrading them."""

import re
from pathlib import Path
from typing import Any

import yaml
from hydra._internal.config_loader_impl import ConfigLoaderImpl as ConfigLoaderImpl
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper as BasicSweeper
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra._internal.hydra import Hydra as Hydra
from hydra._internal.sources_registry import SourcesRegistry as SourcesRegistry
from hydra._internal.utils import create_config_search_path as create_config_search_path
from hydra._internal.utils import get_args_parser as get_args_parser
from hydra.plugins.config_source import ConfigResult
from omegaconf import Container, DictConfig, OmegaConf
from omegaconf._utils import get_omega_conf_dumper

from expframe.config.primary import on_top_of_built_in
from expframe.errors import InputError
from expframe.utils.files import read_text
from expframe.utils.limits import require_yaml_size

_PACKAGE = re.compile(r"^\s*#\s*@package\s+(\S+)", re.MULTILINE)


def to_yaml(content: Any) -> str:
    """OmegaConf's dumper quotes text such as 1e3, which Hydra would read back as a number."""
    return yaml.dump(content, Dumper=get_omega_conf_dumper(), sort_keys=False, allow_unicode=True)


def config_at_failure(error: Exception) -> Container:
    """The config as far as Hydra had composed it when an override failed."""
    node: Container = getattr(error.__cause__, "parent_node")  # noqa: B009
    return node._get_root()


class UserConfigSource(FileConfigSource):
    """Hydra's file source silently misses `# @package` after a byte order mark or a comment."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        text = read_text(file)
        try:
            require_yaml_size(file, text)
            config = OmegaConf.create(text)
        except (yaml.YAMLError, AssertionError) as error:  # OmegaConf asserts against a bare number
            message = str(error).replace('in "<unicode string>", ', "at ")
            raise InputError(f"{file} is not valid YAML. Correct it:\n{message}") from None
        if file == Path(self.path, "config.yaml") and isinstance(config, DictConfig):
            own: Any = OmegaConf.to_container(config)
            config = OmegaConf.create(on_top_of_built_in(own))
        header = {"package": match[1] if (match := _PACKAGE.search(text)) else None}
        return ConfigResult(self.provider, self.full_path(), config, header)
