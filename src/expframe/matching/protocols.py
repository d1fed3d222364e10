"""The published benchmarks, and the ways in which their authors score them."""

from collections.abc import Sequence
from dataclasses import dataclass
from random import Random
from typing import Literal, NamedTuple

from expframe.data.geometry import View
from expframe.data.posed.cameras import Size
from expframe.data.transforms import Geometry
from expframe.errors import InputError, suggest
from expframe.interfaces.task import Sample
from expframe.matching.estimators import Estimator
from expframe.matching.geometry import Truth


@dataclass(frozen=True)
class Resizing(Geometry):
    """To a (width, height), or to a length of the `side`. It enlarges too."""

    to: int | Size
    side: Literal["longer", "shorter"] = "longer"
    rounds_down: bool = False
    multiple: int = 1

    def __str__(self) -> str:
        return (
            f"{self.side} side {self.to}" if isinstance(self.to, int) else "{}x{}".format(*self.to)
        )

    def of(self, size: Size) -> Size:
        if not isinstance(self.to, int):
            return self.to
        given = max(size) if self.side == "longer" else min(size)
        whole = (
            n * self.to // given if self.rounds_down else round(n * self.to / given) for n in size
        )
        width, height = (max(1, n // self.multiple) * self.multiple for n in whole)
        return width, height

    def view(self, view: View, rng: Random, sample: Sample) -> View:
        return view.resize(*self.of(view.size))


@dataclass(frozen=True)
class Protocol:
    truth: Truth
    distance: Literal["epipolar", "squared_epipolar", "transfer", "symmetric_transfer"]
    tolerance: float  # of a right match
    ransac_pixels: tuple[float, ...]
    name: str | None = None
    resizing: Resizing | None = None  # of what the matcher sees
    scores_resized: bool = False  # whether errors and thresholds are in the resized pixels
    estimator: Estimator = "opencv"
    orders: int = 1


class Benchmark(NamedTuple):
    family: str  # with which its protocols' names begin
    pairs: int


BENCHMARKS = {
    "megadepth1500": Benchmark("megadepth", 1500),
    "scannet1500": Benchmark("scannet", 1500),
    "yfcc4000": Benchmark("yfcc", 4000),
    "hpatches540": Benchmark("hpatches", 540),
}

_VGA = Resizing((640, 480))
_ROWS = [  # a family's first is its default
    Protocol(
        "pose",
        "epipolar",
        5e-4,
        (0.5,),
        "megadepth_gluefactory",
        Resizing(1600, rounds_down=True),
        True,
    ),
    Protocol(
        "pose", "squared_epipolar", 1e-4, (0.5,), "megadepth_loftr", Resizing(840, multiple=8)
    ),
    Protocol("pose", "squared_epipolar", 5e-4, (1,), "scannet_superglue", _VGA, True),
    Protocol("pose", "squared_epipolar", 5e-4, (0.5,), "scannet_loftr", _VGA, True),
    Protocol("pose", "squared_epipolar", 5e-4, (1,), "yfcc_superglue", Resizing(1600), True),
    Protocol(
        "homography",
        "symmetric_transfer",
        3,
        (0.5,),
        "hpatches_gluefactory",
        Resizing(480, "shorter", True),
        True,
    ),
]
PROTOCOLS = {str(protocol.name): protocol for protocol in _ROWS}


def published_protocol(chosen: str | None, benchmark: str | None) -> Protocol | None:
    """On a benchmark, the authors' name is enough."""
    family = BENCHMARKS[benchmark].family if benchmark else ""
    own = [name for name in PROTOCOLS if name.startswith(family)]
    if chosen is None:
        return PROTOCOLS[own[0]] if benchmark else None
    for name in own:
        if name in (chosen, f"{family}_{chosen}"):
            return PROTOCOLS[name]
    raise _unknown(chosen, own, f"{benchmark} has no" if benchmark else "these pairs take no")


def require_known(chosen: str | None) -> None:
    if chosen and not any(chosen in (name, name.partition("_")[2]) for name in PROTOCOLS):
        raise _unknown(chosen, list(PROTOCOLS), "there is no")


def _unknown(chosen: str, known: Sequence[str], lack: str) -> InputError:
    message = f"task.protocol: {lack} '{chosen}'. {suggest(chosen, known)}"
    return InputError(message, "task.protocol")
