"""Writes metrics.jsonl and TensorBoard's events, and rewinds them when a run resumes."""

import io
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, BinaryIO

from PIL.Image import Image
from tensorboard.compat.proto.event_pb2 import Event
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.plugins.hparams.summary_v2 import hparams_pb
from tensorboard.summary.writer.record_writer import RecordWriter

from expframe.migration import with_version
from expframe.runs.folder import RunFolder
from expframe.utils.files import to_json

FileSizes = dict[str, int]
"""The size of each of the writer's files, by its path within the run folder."""


class MetricsWriter:
    """Writes are not threaded, so that a full disk is an error in the step that met it."""

    def __init__(self, folder: RunFolder, enabled: bool = True) -> None:
        self._folder, self._enabled = folder, enabled  # only the first rank writes
        self._kept_sizes: FileSizes = {}
        self._entered_stages: set[str] = set()
        self._is_replaying = False
        self._open_files: dict[Path, BinaryIO] = {}
        self._events_name = f"events.out.tfevents.{time.time():.6f}"

    def mute_if_later_stage_began(self, stage: str) -> None:
        """A stage is repeated when its last checkpoint is damaged. If a later one has begun, the
        logs have all its steps already, and cutting them back would cost the later stage's."""
        self._entered_stages.add(stage)
        begun = {file.stage for file in self._folder.checkpoint_files()}
        self._is_replaying = bool(begun - self._entered_stages)

    def rewind_to(self, sizes: FileSizes) -> None:
        """The files are truncated to these sizes only at the first write, because a later stage's
        checkpoint may yet be restored, with larger ones."""
        self._kept_sizes = sizes

    def add_scalars(self, stage: str, step: int, epoch: int, scalars: Mapping[str, float]) -> None:
        line = with_version("metrics", {"stage": stage, "step": step, "epoch": epoch, **scalars})
        self._append(self._folder.metrics_file, f"{to_json(line)}\n".encode())
        values = [Summary.Value(tag=tag, simple_value=value) for tag, value in scalars.items()]
        self._write_summary(stage, step, Summary(value=values))

    def add_pictures(self, stage: str, step: int, pictures: Sequence[Image]) -> None:
        for number, picture in enumerate(pictures):
            picture.save(png := io.BytesIO(), "PNG")
            image = Summary.Image(
                width=picture.width, height=picture.height, encoded_image_string=png.getvalue()
            )
            value = Summary.Value(tag=f"samples/{number}", image=image)
            self._write_summary(stage, step, Summary(value=[value]))

    def add_hyperparameters(self, stage: str, values: Mapping[str, Any]) -> None:
        plain = {k: v if isinstance(v, int | float | str) else str(v) for k, v in values.items()}
        self._write_summary(stage, 0, hparams_pb(plain))

    def file_sizes(self) -> FileSizes:
        """Syncs the files to the disk, and returns their sizes for a checkpoint to store."""
        self._append(self._folder.metrics_file, b"")
        for file in self._open_files.values():
            os.fsync(file.fileno())
        return {self._name(path): path.stat().st_size for path in self._files()}

    def _write_summary(self, stage: str, step: int, summary: Summary) -> None:
        # Each start has a file of its own, since a running TensorBoard never reads backwards.
        path = self._folder.tensorboard / stage / self._events_name
        events = [Event(step=step, summary=summary)]
        if path not in self._open_files:
            events.insert(0, Event(file_version="brain.Event:2"))
        records = io.BytesIO()
        for event in events:
            event.wall_time = time.time()
            RecordWriter(records).write(event.SerializeToString())
        self._append(path, records.getvalue())

    def _append(self, path: Path, content: bytes) -> None:
        if self._is_replaying or not self._enabled:
            return
        if not self._open_files:
            self._truncate()
        if path not in self._open_files:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._open_files[path] = path.open("ab")
        try:
            self._open_files[path].write(content)
            self._open_files[path].flush()
        except OSError as error:
            error.filename = str(path)
            raise

    def _truncate(self) -> None:
        for path in self._files():
            size = self._kept_sizes.get(self._name(path))
            if size is None:
                path.unlink()
            elif path.stat().st_size > size:
                os.truncate(path, size)

    def _files(self) -> list[Path]:
        events = self._folder.event_files()
        return [path for path in (self._folder.metrics_file, *events) if path.exists()]

    def _name(self, path: Path) -> str:
        return str(path.relative_to(self._folder.path))
