"""A file that has no path of its own, since it lies inside a shard."""

from dataclasses import dataclass, field
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, Literal


@dataclass(frozen=True)
class Member:
    """It has as much of `Path` as the decoders use."""

    description: str
    suffix: str
    content: bytes = field(repr=False)

    def __str__(self) -> str:
        return self.description

    def open(self, mode: Literal["rb"]) -> BinaryIO:
        return BytesIO(self.content)

    def read_bytes(self) -> bytes:
        return self.content


File = Path | Member
