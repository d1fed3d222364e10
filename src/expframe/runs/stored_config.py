"""A run's config.yaml."""

from expframe.config.hydra_compat import to_yaml
from expframe.config.schema import Config
from expframe.config.stored import config_from_stored, config_to_stored
from expframe.errors import InputError
from expframe.runs.folder import RunFolder
from expframe.utils.files import read_yaml, write_atomically


def read_config(folder: RunFolder) -> Config:
    remedy = "Name a run's folder, or give a new run an empty one with hydra.run.dir=FOLDER."
    if not folder.config_file.exists():
        raise InputError(f"{folder.path} has no config.yaml. {remedy}")
    return config_from_stored(read_yaml(folder.config_file), folder.config_file, remedy)


def write_config(folder: RunFolder, config: Config) -> None:
    write_atomically(folder.config_file, to_yaml(config_to_stored(config)))
