"""Reading back the sample pictures that a run drew into TensorBoard's events."""

import struct
from collections.abc import Iterator
from pathlib import Path

from expframe.runs.folder import RunFolder


def latest_pictures(folder: RunFolder) -> list[bytes]:
    """As PNG, from the run's last evaluation."""
    from google.protobuf.message import DecodeError
    from tensorboard.compat.proto.event_pb2 import Event

    stages = folder.read_result().get("stages", {})
    by_tag: dict[str, bytes] = {}
    for stage in stages:
        for file in sorted((folder.tensorboard / stage).glob("events.out.tfevents.*")):
            for record in _records(file):
                try:
                    values = Event.FromString(record).summary.value
                except DecodeError:
                    break
                by_tag |= {v.tag: v.image.encoded_image_string for v in values if v.image.width}
    return list(by_tag.values())


def _records(file: Path) -> Iterator[bytes]:
    """Those with a picture. TensorBoard's own reader sums each byte in Python, which is slow."""
    size = file.stat().st_size
    with file.open("rb") as stream:
        while len(header := stream.read(12)) == 12:
            (length,) = struct.unpack_from("<Q", header)
            record = stream.read(min(length, size) + 4)[:-4]  # each part is followed by a checksum
            if b"samples/" in record[:200]:
                yield record
