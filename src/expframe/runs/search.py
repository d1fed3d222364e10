"""Finding the runs in folders that a user names."""

import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from expframe.errors import InputError
from expframe.runs.folder import RunFolder


def find_runs(folders: Iterable[Path]) -> list[RunFolder]:
    """Each run once, however it is reached: by its own folder, its sweep's or one above."""
    found: dict[Path, None] = {}
    for folder in folders:
        if not folder.is_dir():
            raise InputError(f"{folder} is no folder. Name that of a run, or one that holds runs.")
        if not (runs := list(_runs_under(folder.resolve(), set()))):
            raise InputError(f"{folder} holds no run. Name a folder with a result.json under it.")
        found |= dict.fromkeys(runs)
    return list(map(RunFolder, found))


def _runs_under(folder: Path, visited: set[Path]) -> Iterator[Path]:
    if folder in visited:  # a link may lead back
        return
    visited.add(folder)
    if is_run := (folder / "result.json").is_file() and (folder / "config.yaml").is_file():
        yield folder
    # A gate adds candidates only to a run that looks bad, so they would bias a mean.
    skip = {"candidates", "checkpoints", "reports", "tensorboard"} if is_run else set()
    with os.scandir(folder) as entries:
        children = [e for e in entries if e.is_dir() and e.name[0] != "." and e.name not in skip]
    for child in sorted(children, key=lambda entry: (len(entry.name), entry.name)):
        path = Path(child.path)
        yield from _runs_under(path.resolve() if child.is_symlink() else path, visited)
