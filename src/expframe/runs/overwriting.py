"""The rule for every output: a command replaces its own earlier output, and nothing else."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from pydantic import BaseModel

from expframe.errors import InputError, abridge
from expframe.migration import read_stored, write_stored
from expframe.utils.files import sha256_of

_MANIFEST = ".expframe-files.json"


class _Manifest(BaseModel):
    sha256: dict[str, str]


def require_replaceable(
    path: Path, kind: str, is_of_kind: Callable[[Path], bool], overwrite: bool
) -> None:
    """`is_of_kind` recognises expframe's own output, by a mark in it or by its form."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a file for the {kind}.")
    if os.path.lexists(path) and not _may_replace(path, is_of_kind, overwrite):
        raise InputError(
            f"{path} is no {kind} of expframe's, and would be lost. "
            "Name another file, or add --overwrite."
        )


@contextmanager
def staged_files(folder: Path, is_ours: Callable[[Path], bool], overwrite: bool) -> Iterator[Path]:
    """Gives an empty folder to write into. Its files then move to `folder`: all, or none if one
    would replace a foreign file. A manifest of checksums marks them, whatever their format."""
    folder.mkdir(parents=True, exist_ok=True)
    known: dict[str, str] = {}
    if (folder / _MANIFEST).exists():
        known = read_stored("manifest", folder / _MANIFEST, "Delete it.", _Manifest)["sha256"]
    with TemporaryDirectory(prefix=".partial", dir=folder) as name:
        yield (staging := Path(name))
        files = sorted(path for path in staging.rglob("*") if path.is_file())
        checksums = {str(path.relative_to(staging)): sha256_of(path) for path in files}

        def is_replaceable(path: Path) -> bool:
            name = str(path.relative_to(folder))
            if name in known:
                return sha256_of(path) in (known[name], checksums[name])
            return sha256_of(path) == checksums[name] or is_ours(path)

        existing = [folder / name for name in checksums if os.path.lexists(folder / name)]
        if foreign := [str(p) for p in existing if not _may_replace(p, is_replaceable, overwrite)]:
            raise InputError(
                f"expframe did not write these files, and they would be lost: {abridge(foreign, 5)}"
                ". Name another folder, or add --overwrite."
            )
        for path in existing:  # first, so that a kill leaves no file that the manifest misdescribes
            path.unlink()
        write_stored("manifest", folder / _MANIFEST, {"sha256": known | checksums})
        for name in checksums:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (staging / name).replace(folder / name)


def _may_replace(path: Path, is_of_kind: Callable[[Path], bool], overwrite: bool) -> bool:
    if overwrite:
        return not path.is_dir()
    try:
        return path.is_file() and is_of_kind(path)
    except Exception:  # a foreign file can fail a reader in any way
        return False
