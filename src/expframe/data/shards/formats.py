"""The formats of shards. Each is unpacked into a copy in which a sample is one run of bytes."""

import json
import shutil
import tarfile
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from io import BytesIO
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any, BinaryIO

import fsspec

from expframe.data.io.member import Member
from expframe.data.shards.records import Record
from expframe.errors import require_extra

Located = tuple[int, int, Record]
"""A record, after where it starts and stops in the copy."""


class Format(ABC):
    suffixes: tuple[str, ...]

    def is_shard(self, name: str) -> bool:
        return name.lower().endswith(self.suffixes)

    def needs_unpacking(self, name: str) -> bool:
        return True

    @abstractmethod
    def unpack(self, name: str, source: Path, copy: BinaryIO) -> None: ...

    @abstractmethod
    def scan(self, name: str, copy: BinaryIO) -> Iterator[Located]: ...

    @abstractmethod
    def decode(self, name: str, content: bytes) -> Record: ...


class Tar(Format):
    """WebDataset's layout: the files of a sample follow each other, and share their name up to its
    first dot."""

    suffixes = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")

    def needs_unpacking(self, name: str) -> bool:
        return not name.lower().endswith(".tar")

    def unpack(self, name: str, source: Path, copy: BinaryIO) -> None:
        compression = fsspec.utils.infer_compression(name.lower().replace(".tgz", ".gz"))
        with source.open("rb") as packed:
            shutil.copyfileobj(fsspec.compression.compr[compression](packed, mode="rb"), copy)

    def scan(self, name: str, copy: BinaryIO) -> Iterator[Located]:
        with tarfile.open(fileobj=copy, mode="r:") as archive:
            yield from self._records(name, archive)
            # `tarfile` takes a damaged header, or the file's end, for the end of the archive.
            copy.seek(archive.offset)
            if not (rest := copy.read(2**20)) or rest.strip(b"\0"):
                raise ValueError(f"it is cut off or broken at byte {archive.offset}")

    def decode(self, name: str, content: bytes) -> Record:
        with tarfile.open(fileobj=BytesIO(content + bytes(1024)), mode="r:") as archive:
            return next(self._records(name, archive))[2]

    def _records(self, name: str, archive: tarfile.TarFile) -> Iterator[Located]:
        entries = (entry for entry in archive if not entry.isdir() and not _is_hidden(entry.name))
        for key, group in groupby(entries, lambda entry: _split_name(entry.name)[0]):
            files, fields = list(group), {}
            for file in files:
                extension = _split_name(file.name)[1]
                if extension in fields or not file.isreg() or file.issparse():
                    raise ValueError(f"{file.name} is in it twice, or is a link")
                archive.fileobj.seek(file.offset_data)
                suffix, content = (
                    f".{extension.rpartition('.')[2]}",
                    archive.fileobj.read(file.size),
                )
                fields[extension] = Member(f"{name}/{key}.{extension}", suffix, content)
            stop = files[-1].offset_data + files[-1].size
            yield files[0].offset, stop, Record(name, key, fields)


def _split_name(path: str) -> tuple[str, str]:
    folder, slash, name = path.removeprefix("./").rpartition("/")
    stem, _, extension = name.partition(".")
    return folder + slash + stem, extension.lower()


def _is_hidden(path: str) -> bool:
    """macOS's tar puts `._NAME` before each file."""
    return path.rpartition("/")[2].startswith((".", "__")) or "__MACOSX/" in path


class Tables(Format):
    """Parquet and Arrow files as `datasets` writes them. The copy begins with a line of JSON for
    the classes' names. Each row is another such line, followed by the bytes of its files."""

    suffixes = (".parquet", ".arrow")

    def is_shard(self, name: str) -> bool:
        # `Dataset.map` leaves its results beside the data.
        return super().is_shard(name) and not PurePosixPath(name).name.startswith("cache-")

    def unpack(self, name: str, source: Path, copy: BinaryIO) -> None:
        require_extra("datasets", "dataset=huggingface")
        import datasets
        import pyarrow.parquet

        with source.open("rb") as file:
            if name.lower().endswith(".parquet"):
                table = pyarrow.parquet.ParquetFile(file, page_checksum_verification=True)
                schema, batches = table.schema_arrow, table.iter_batches(64)
            elif file.peek(6).startswith(b"ARROW1"):
                table = pyarrow.ipc.open_file(file)
                schema, batches = (
                    table.schema,
                    map(table.get_batch, range(table.num_record_batches)),
                )
            else:
                batches = pyarrow.ipc.open_stream(file)
                schema = batches.schema
            copy.write(_line(dict(_class_names(datasets.Features.from_arrow_schema(schema)))))
            for number, row in enumerate(row for batch in batches for row in batch.to_pylist()):
                copy.write(_encoded(number, row))

    def scan(self, name: str, copy: BinaryIO) -> Iterator[Located]:
        class_names = json.loads(copy.readline())
        while (start := copy.tell(), line := copy.readline())[1]:
            record = self._record(name, line, copy, class_names)
            yield start, copy.tell(), record

    def decode(self, name: str, content: bytes) -> Record:
        stream = BytesIO(content)
        return self._record(name, stream.readline(), stream, {})

    def _record(self, name: str, line: bytes, files: BinaryIO, class_names: Any) -> Record:
        number, fields, listed = json.loads(line)
        for column, (suffix, size) in listed.items():
            fields[column] = Member(f"{name}/{number}.{column}", suffix, files.read(size))
        return Record(name, str(number), fields, class_names)


def _class_names(feature: Any, path: str = "") -> Iterator[tuple[str, list[str]]]:
    if isinstance(feature, Mapping):
        for name, part in feature.items():
            yield from _class_names(part, f"{path}.{name}".lstrip("."))
    elif hasattr(feature, "feature"):  # a list
        yield from _class_names(feature.feature, path)
    elif hasattr(feature, "names"):
        yield path, feature.names


def _encoded(number: int, row: Mapping[str, Any]) -> bytes:
    cells: dict[str, Any] = {k: {"bytes": v} if isinstance(v, bytes) else v for k, v in row.items()}
    files = {k: v for k, v in cells.items() if isinstance(v, dict) and v.get("bytes")}
    listed = {
        column: (PurePosixPath(file.get("path") or "").suffix.lower(), len(file["bytes"]))
        for column, file in files.items()
    }
    values = {column: value for column, value in cells.items() if column not in files}
    return b"".join([_line([number, values, listed]), *(f["bytes"] for f in files.values())])


def _line(value: Any) -> bytes:
    return json.dumps(value, default=lambda _: None).encode() + b"\n"


FORMATS: dict[str, Format] = {"tar": Tar(), "tables": Tables()}
