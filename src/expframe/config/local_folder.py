"""The `conf/` in the working folder, which is found without `--config-dir`."""

from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from expframe.config.trust import CodeReferences, is_trusted, mark_trusted, require_trusted


def local_config_dirs() -> list[Path]:
    """For a command that composes a new recipe. To run that here is to trust the folder."""
    if (folder := find_local_folder()) is None:
        return []
    mark_trusted(_references(folder))
    return [folder]


def trusted_config_dirs(overrides: Sequence[str], trust: bool) -> list[Path]:
    """For a verb on a stored run, with which the folder may have come. Unless it is trusted, it is
    left out, and overrides that would read it are refused."""
    if (folder := find_local_folder()) is None:
        return []
    if trust or any(_picks_from(folder, override) for override in overrides):
        require_trusted(_references(folder), folder, trust)
    return [folder] if is_trusted(_references(folder)) else []


def find_local_folder() -> Path | None:
    folder = Path("conf").resolve()
    is_built_in = folder == Path(str(files("expframe.conf"))).resolve()
    return folder if folder.is_dir() and not is_built_in else None


def _picks_from(folder: Path, override: str) -> bool:
    key, _, choices = override.lstrip("+").partition("=")
    offered = {file.stem for file in folder.joinpath(key.partition("@")[0]).glob("*.yaml")}
    return any(choice.strip("[]'\" ") in offered for choice in choices.split(","))


def _references(folder: Path) -> CodeReferences:
    return {"the configs in the working folder": [{"configs": str(folder)}]}
