"""Writing a stage's checkpoints, and finding the newest sound one."""

import hashlib
import io
import logging
from pathlib import Path
from typing import Any

import torch

from expframe.errors import BadStep, InputError
from expframe.migration import upgrade, with_version
from expframe.runs.folder import CheckpointFile, RunFolder
from expframe.utils.files import write_atomically
from expframe.utils.tensors import holds_nan

log = logging.getLogger(__name__)


def serialize(step: int, state: dict[str, Any]) -> io.BytesIO:
    """A snapshot, which later steps cannot change."""
    for part, content in state.items():
        if holds_nan(content):
            raise BadStep(
                f"After step {step} the '{part}' state holds a NaN, so it was not saved. "
                "Lower optimizer.lr, or set train.clip_norm."
            )
    buffer = io.BytesIO()
    torch.save(with_version("checkpoint", state), buffer)
    _require_plain(buffer)
    return buffer


def write(folder: RunFolder, stage: str, step: int, buffer: io.BytesIO, keep: int) -> None:
    path = folder.checkpoint_path(stage, step, hashlib.sha256(buffer.getbuffer()).hexdigest()[:16])
    folder.checkpoints.mkdir(exist_ok=True)
    write_atomically(path, buffer.getbuffer())

    others = [file for file in folder.checkpoint_files(stage) if file.path != path]
    kept = [file for file in others if file.step < step][-(keep - 1) :]
    for file in others:
        if file not in kept:
            file.path.unlink()


def _require_plain(buffer: io.BytesIO) -> None:
    """Better now than at the resume, when it is too late."""
    buffer.seek(0)
    if foreign := torch.serialization.get_unsafe_globals_in_checkpoint(buffer):
        raise InputError(
            f"A state_dict() holds {', '.join(sorted(foreign))}, which a checkpoint cannot load "
            "safely. Return only tensors and plain Python values."
        )


def find_newest(folder: RunFolder, stage: str) -> Path | None:
    """The newest whose checksum is right. None only if the stage has not begun, since a damaged run
    never starts afresh by itself."""
    for leftover in folder.checkpoints.glob(".*.partial"):
        leftover.unlink()
    damaged: list[CheckpointFile] = []
    for file in reversed(folder.checkpoint_files(stage)):
        if not is_sound(file):
            damaged.append(file)
            continue
        for bad in damaged:
            log.warning("%s is damaged: its checksum is wrong. Using %s", bad.path, file.path.name)
            bad.path.replace(bad.path.with_suffix(".damaged"))
        return file.path
    remedy = "Restore it from a copy, or start afresh in another folder."
    if damaged:
        names = ", ".join(file.path.name for file in damaged)
        raise InputError(f"Every checkpoint in {folder.checkpoints} is damaged: {names}. {remedy}")
    if stage in folder.read_result().get("stages", {}):
        raise InputError(f"The run has trained, and {folder.checkpoints} is gone. {remedy}")
    return None


def is_sound(file: CheckpointFile) -> bool:
    with file.path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest().startswith(file.checksum)


def read(path: Path) -> dict[str, Any]:
    state = torch.load(path, map_location="cpu", weights_only=True)
    return upgrade("checkpoint", state, path, "Remove it.")
