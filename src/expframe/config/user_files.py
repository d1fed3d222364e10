"""Hydra's source for a user's config folder."""

import re
from pathlib import Path

import yaml
from hydra._internal.core_plugins.file_config_source import FileConfigSource
from hydra.plugins.config_source import ConfigResult
from omegaconf import OmegaConf

from expframe.errors import InputError
from expframe.utils.files import read_text
from expframe.utils.limits import require_modest_yaml

_PACKAGE = re.compile(r"^\s*#\s*@package\s+(\S+)", re.MULTILINE)


class UserFiles(FileConfigSource):
    """Hydra's own source silently misses `# @package` after a byte order mark or a comment."""

    @staticmethod
    def scheme() -> str:
        return "user"

    def load_config(self, config_path: str) -> ConfigResult:
        file = Path(self.path, self._normalize_file_name(config_path))
        text = read_text(file)
        try:
            require_modest_yaml(file, text)
            config = OmegaConf.create(text)
        except (yaml.YAMLError, AssertionError) as error:  # OmegaConf asserts against a bare number
            told = str(error).replace('in "<unicode string>", ', "at ")
            raise InputError(f"{file} is not valid YAML. Correct it:\n{told}") from None
        header = _PACKAGE.search(text)
        return ConfigResult(
            self.provider, self.full_path(), config, {"package": header[1] if header else None}
        )
