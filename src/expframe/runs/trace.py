"""A run's step-trace.json: small summaries of what passed through a few of its steps."""

import base64
import math
import struct
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, TypeAdapter, model_validator

from expframe.migration import read_stored, write_stored
from expframe.runs.folder import RunFolder

FIRST_STEPS = 4
"""Each of them is traced, and later ones at doubling distances."""
EVALUATION = "evaluation"

Kind = Literal[
    "samples", "batch", "rate", "weights", "input", "outputs", "targets", "loss", "gradients",
    "update", "predictions",
]  # fmt: skip

_ENTRY, _PREDICTION = struct.Struct("<IIff"), struct.Struct("3s")
# A baseline has three bytes for each sample and seed. Levels wrap round, as only distances count.
_DIGESTS, _LEVELS, _LEVEL_STEP = 2**6, 2**18, 4e-5


class Place(NamedTuple):
    stage: str
    step: int  # counted from 1; 0 is before the first
    phase: str  # empty, EVALUATION, or which turn of a step whose updates alternate
    kind: Kind


class Summary(NamedTuple):
    """The digest tells whether two values differ, and the others by about how much."""

    digest: int
    norm: float
    projection: float  # on a fixed random direction. A single number is its own projection.


class PredictionSummary(NamedTuple):
    digest: int
    level: float  # a weighted mean of its numbers' logarithms

    def distance(self, other: "PredictionSummary") -> float:
        return abs(math.remainder(self.level - other.level, _LEVELS * _LEVEL_STEP))

    def packed(self) -> bytes:
        steps = round(self.level / _LEVEL_STEP) % _LEVELS
        return (steps * _DIGESTS + self.digest % _DIGESTS).to_bytes(3)


Entries = dict[str, Summary]
FAILED = Summary(0, 0, 0)  # in place of predictions that ended in an error
_PLACE = TypeAdapter(Place)


def unpack_predictions(packed: str) -> list[PredictionSummary]:
    pairs = (divmod(int.from_bytes(row), _DIGESTS) for (row,) in _unpack(_PREDICTION, packed))
    return [PredictionSummary(digest, steps * _LEVEL_STEP) for steps, digest in pairs]


def _require_readable(packed: str) -> str:
    unpack_predictions(packed)
    return packed


PackedPredictions = Annotated[str, AfterValidator(_require_readable)]


class Trace(BaseModel):
    """Packed, since a baseline holds one."""

    rounding: float = 0
    """The relative change that another order of operations can make, at the run's precision."""
    exact: bool = False
    generator: str | None = None
    """The device whose random numbers the model or the loss drew, if they drew any."""
    names: list[str] = []
    places: dict[str, str] = {}  # in the order of time
    predictions: PackedPredictions | None = None  # of the final weights, for each validation sample

    def put(self, place: Place, entries: Mapping[str, Summary]) -> None:
        self.names = list(dict.fromkeys([*self.names, *entries]))
        numbers = {name: number for number, name in enumerate(self.names)}
        rows = ((numbers[name], *summary) for name, summary in entries.items())
        self.places["/".join(map(str, place))] = _pack(_ENTRY, rows)

    def unpacked(self) -> dict[Place, Entries]:
        return {
            _PLACE.validate_python(key.rsplit("/", 3)): {
                self.names[number]: Summary(*row) for number, *row in _unpack(_ENTRY, packed)
            }
            for key, packed in self.places.items()
        }

    @model_validator(mode="after")
    def _is_readable(self) -> Self:
        try:
            self.unpacked()
        except IndexError:
            raise ValueError("some of its names are missing") from None
        return self


def is_traced(step: int) -> bool:
    return step <= FIRST_STEPS or step.bit_count() == 1


def read_trace(folder: RunFolder) -> Trace | None:
    if not folder.trace_file.exists():
        return None
    return Trace(**read_stored("trace", folder.trace_file, "Delete it.", Trace))


class TraceWriter:
    """A resumed run traces some steps again, and writes the same over them."""

    def __init__(self, folder: RunFolder, rounding: float | None, exact: bool, enabled: bool):
        self.is_on = rounding is not None  # on all ranks, though only the first writes
        self._folder, self._trace = folder, None
        if rounding is not None and enabled:
            self._trace = read_trace(folder) or Trace(rounding=rounding, exact=exact)
            self._trace.exact &= exact

    def put(self, place: Place, entries: Entries) -> None:
        if self._trace is not None and entries:
            self._trace.put(place, entries)

    def put_generator(self, name: str) -> None:
        if self._trace is not None:
            self._trace.generator = self._trace.generator or name

    def put_predictions(self, summaries: Iterable[PredictionSummary]) -> None:
        if self._trace is not None:
            self._trace.predictions = _pack(_PREDICTION, ([one.packed()] for one in summaries))

    def flush(self) -> None:
        if self._trace is not None:
            write_stored("trace", self._folder.trace_file, self._trace.model_dump())


def _pack(layout: struct.Struct, rows: Iterable[Iterable[Any]]) -> str:
    return base64.b64encode(b"".join(layout.pack(*row) for row in rows)).decode()


def _unpack(layout: struct.Struct, packed: str) -> list[tuple[Any, ...]]:
    if len(content := base64.b64decode(packed, validate=True)) % layout.size:
        raise ValueError("it is cut off")
    return list(layout.iter_unpack(content))
