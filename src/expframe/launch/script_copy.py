"""A run carries out its own copy of a Python experiment, so that later edits cannot reach it."""

import logging
from pathlib import Path

from expframe.config.schema import Script
from expframe.config.scripts import checksum
from expframe.errors import InputError
from expframe.runs.folder import RunFolder
from expframe.runs.stored_config import read_config
from expframe.utils.files import write_atomically

log = logging.getLogger(__name__)


def keep_script(script: Script, folder: RunFolder) -> None:
    if script.file is None:
        return
    original, copy = Path(script.file), folder.script_file
    if checksum(copy) == script.sha256:
        if checksum(original) not in (None, script.sha256):
            log.warning("%s was edited after this run began. It goes on with %s.", original, copy)
    elif copy.exists() and checksum(copy) != _stored_checksum(folder):
        raise InputError(
            f"{copy} was edited after this run began. Undo that, or move it away and restore "
            f"{original}. To run the new code, choose another folder with hydra.run.dir."
        )
    elif checksum(original) == script.sha256:
        folder.path.mkdir(exist_ok=True)
        write_atomically(copy, original.read_bytes())
    else:
        raise InputError(
            f"{original} was edited or moved after this job was planned. Restore it, or start the "
            "command again with another folder."
        )


def _stored_checksum(folder: RunFolder) -> str | None:
    """Of a first try that failed, whose copy the mended original may replace."""
    return read_config(folder).script.sha256 if folder.config_file.exists() else None
