"""What an evaluation keeps of each sample. It goes to the first rank, and there waits on disk once
it has grown large."""

import pickle
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from expframe.distributed.group import Group
from expframe.errors import InputError
from expframe.runs.trace import PredictionSummary
from expframe.utils.spool import Spool, pickled
from expframe.utils.tensors import bytes_in

_BYTES_IN_MEMORY, _BYTES_IN_MESSAGE = 2**25, 2**22


class Row(NamedTuple):
    sample: int
    summary: PredictionSummary | None
    record: Any
    metric_inputs: Any


class Column:
    """One value for each of some samples."""

    def __init__(self) -> None:
        self._held, self._bytes = dict[int, Any](), 0
        self._spool: Spool[int] | None = None

    def add(self, sample: int, value: Any) -> None:
        self._bytes += bytes_in(value)
        if self._bytes <= _BYTES_IN_MEMORY:
            self._held[sample] = value
            return
        if self._spool is None:
            self._spool = Spool(file := tempfile.TemporaryFile())  # noqa: SIM115
            weakref.finalize(self, file.close)
        self._spool.add(sample, value)

    def get(self, sample: int) -> Any:
        if self._spool is None or sample in self._held:
            return self._held.get(sample)
        return self._spool.get(sample)

    def in_order(self) -> Sequence[Any]:
        samples = sorted([*self._held, *(self._spool or ())])
        return OnDisk(self, samples) if self._spool else list(map(self.get, samples))


class OnDisk(Sequence[Any]):
    """Each value is read when it is asked for."""

    def __init__(self, column: Column, samples: list[int]) -> None:
        self._column, self._samples = column, samples

    def __len__(self) -> int:
        return len(self._samples)

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return OnDisk(self._column, self._samples[position])
        return self._column.get(self._samples[position])


@contextmanager
def explaining_records_on_disk() -> Iterator[None]:
    try:
        yield
    except (AttributeError, TypeError) as error:
        if OnDisk.__name__ not in str(error):
            raise
        raise InputError(
            f"The task's records are too large for memory, so they are no list ({error}). Go "
            "through them one by one, or call list(records) if they fit."
        ) from error


class Measurements:
    def __init__(self) -> None:
        self.records, self.metric_inputs = Column(), Column()
        self.summaries: dict[int, PredictionSummary | None] = {}

    def add(self, row: Row) -> None:
        self.summaries[row.sample] = row.summary
        self.records.add(row.sample, row.record)
        if row.metric_inputs is not None:
            self.metric_inputs.add(row.sample, row.metric_inputs)

    def gathered_on_main(self, group: Group) -> "Measurements":
        """Those of all ranks on the first, and none on the others."""
        for message in group.stream_to_main(() if group.is_main else self._messages()):
            for row in message:
                self.add(pickle.loads(row))
        return self if group.is_main else Measurements()

    def _messages(self) -> Iterator[list[bytes]]:
        message, size = [], 0
        for n, summary in self.summaries.items():
            message.append(pickled(Row(n, summary, self.records.get(n), self.metric_inputs.get(n))))
            if (size := size + len(message[-1])) > _BYTES_IN_MESSAGE:
                yield message
                message, size = [], 0
        yield message
