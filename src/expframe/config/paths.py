"""Making a config's paths absolute, and filling in this machine's data roots."""

import os
import re
from pathlib import Path
from typing import Any

from platformdirs import user_config_path

from expframe.config.hub_names import hub_folders, with_hub_names
from expframe.config.identity import PINNED_FILE, C, with_values
from expframe.config.schema import Config, Secret
from expframe.config.secrets import hide_secrets_in_logs, secret_values, with_environment
from expframe.errors import InputError
from expframe.redaction import map_texts
from expframe.utils.files import read_yaml, sha256_of
from expframe.utils.locations import CHECKSUM_MARK, is_remote
from expframe.utils.nested import flatten

OUTPUT_DIR = "${hydra:runtime.output_dir}"


def data_paths(config: Config) -> dict[str, Any]:
    """The values, by key, of each data set's `root` and `*_file` arguments."""
    return {
        f"{key}.{name}": value
        for key, node in config.datasets().items()
        for name, value in node.items()
        if is_path_key(name)
    }


def with_output_dir(config: C, folder: Path) -> C:
    """A config keeps `OUTPUT_DIR` as text, so that seeds share a recipe and a folder can move."""
    plain = map_texts(config.plain(), lambda _, text: text.replace(OUTPUT_DIR, str(folder)))
    return config.model_validate(plain).with_metadata(**vars(config.metadata))


def is_path_key(name: str) -> bool:
    return name == "root" or name.endswith("_file")


def with_absolute_paths(config: Config) -> Config:
    """So that a stored config means the same from any working folder."""
    if folders := hub_folders(config):
        config = with_hub_names(config, folders)
    flat = flatten(config.plain())
    files = ("init.weights", "init.checkpoint", "benchmark.file", PINNED_FILE)
    paths = data_paths(config) | {key: flat.get(key) for key in files}
    for key, node in config.datasets().items():
        if "root" in node and node["root"] is None and "name" in node:
            paths[f"{key}.root"] = _local_root(str(node["name"]))
    absolute, secrets = {}, dict(config.metadata.secrets)
    unresolved_secrets = secrets.keys() - secret_values(config).keys()
    for key, value in paths.items():
        if value is None or is_remote(value) or key in unresolved_secrets:
            continue
        if OUTPUT_DIR in str(value):
            raise InputError(f"{key} is read before the run's folder is made. Name another.", key)
        path = Path(str(value)).expanduser()
        absolute[key] = str(path.resolve())
        if key == PINNED_FILE and path.is_file():
            absolute[key] += CHECKSUM_MARK + sha256_of(path)
        if key in secrets and not path.is_absolute():
            secrets[key] = Secret(f"{Path.cwd()}/{secrets[key].placeholder}")
    return with_values(config, absolute).with_metadata(secrets=secrets)


def with_secrets_restored(stored: Config) -> Config:
    """A stored config, with the values that today's environment gives its references."""
    if not stored.metadata.secrets:
        return stored
    hide_secrets_in_logs(config := with_absolute_paths(with_environment(stored)))
    return config


def require_roots(config: Config) -> None:
    for key, node in config.datasets().items():
        if "root" not in node:
            continue
        if node["root"] is None:
            name = node.get("name")
            others = f", set {_root_variable(name)}, or add '{name}: FOLDER' to {_roots_file()}"
            remedy = f"Pass {key}.root=FOLDER{others if name else ''}."
            raise InputError(f"{key}.root is not set. {remedy}")
        if is_remote(node["root"]):
            if node["_target_"].startswith("expframe.") and "train_shards" not in node:
                raise InputError(
                    f"{key}.root is a URL, and this data set reads local files. Copy them, or pack "
                    "them as shards for dataset=webdataset or dataset=huggingface.",
                    f"{key}.root",
                )
        elif not Path(node["root"]).exists() and not node.get("download"):
            download = f", or add {key}.download=true" if "download" in node else ""
            raise InputError(
                f"{key}.root: the folder {node['root']} does not exist. "
                f"Set it to the data set's folder{download}.",
                f"{key}.root",
            )


def _root_variable(name: Any) -> str:
    return "EXPFRAME_ROOT_" + re.sub(r"\W", "_", str(name)).upper()


def _roots_file() -> Path:
    return user_config_path("expframe") / "roots.yaml"


def _local_root(name: str) -> str | None:
    if root := os.environ.get(_root_variable(name)):
        return root
    file = _roots_file()
    if not file.exists():
        return None
    roots = read_yaml(file, as_text=True) or {}
    if not isinstance(roots, dict) or not isinstance(roots.get(name, ""), str):
        raise InputError(f"{file} does not map names to folders. Write one 'name: folder' a line.")
    if not (root := roots.get(name)) or is_remote(root):
        return root or None
    return str(file.parent / Path(root).expanduser())
