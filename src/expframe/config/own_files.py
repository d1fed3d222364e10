"""Hydra's source for expframe's own configs."""

from pathlib import Path

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf
from omegaconf._utils import get_yaml_loader

from expframe.utils.limits import FAST_YAML


class _Loader(FAST_YAML):  # type: ignore[misc]
    yaml_implicit_resolvers = get_yaml_loader().yaml_implicit_resolvers  # so 1e-3 is a number


class OwnFiles(FileConfigSource):
    """Hydra's own source parses in pure Python, which is a good part of a command's start."""

    @staticmethod
    def scheme() -> str:
        return "expframe"

    def load_config(self, config_path: str) -> ConfigResult:
        text = Path(self.path, self._normalize_file_name(config_path)).read_text("utf-8")
        config = OmegaConf.create(yaml.load(text, _Loader) or {})
        return ConfigResult(self.provider, self.full_path(), config, self._get_header_dict(text))
