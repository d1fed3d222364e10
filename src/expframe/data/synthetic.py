"""Generated scenes: textured shapes before a background, with exact labels and no download."""

from dataclasses import dataclass

import cv2
import numpy as np
from numpy.typing import NDArray

from expframe.utils.seeding import generator

Outline = NDArray[np.float64]


def _polygon(corners: int, inner_radius: float = 1.0) -> Outline:
    """A regular polygon on the unit circle, with every second corner at `inner_radius`."""
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    radii = np.where(np.arange(corners) % 2, inner_radius, 1.0)
    return np.stack([radii * np.sin(angles), -radii * np.cos(angles)], axis=1)


_OUTLINES: dict[str, Outline] = {
    "circle": _polygon(32),
    "triangle": _polygon(3),
    "square": np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * 0.75,
    "star": _polygon(10, inner_radius=0.45),
    "spark": _polygon(8, inner_radius=0.35),
    "bar": np.array([[-1, -0.3], [1, -0.3], [1, 0.3], [-1, 0.3]]),
    "hourglass": np.array([[-1, -1], [1, -1], [0.1, 0], [1, 1], [-1, 1], [-0.1, 0]]) * 0.75,
    "chevron": np.array([[0, -0.8], [1, 0.3], [0.6, 0.8], [0, 0.1], [-0.6, 0.8], [-1, 0.3]]),
}
SHAPES = tuple(_OUTLINES)


@dataclass(frozen=True)
class Scene:
    image: NDArray[np.uint8]  # size x size x 3, RGB
    kinds: list[int]  # indices into `SHAPES`, from the farthest shape to the nearest
    outlines: list[Outline]  # each shape's corners as (x, y) in pixels


class GeneratedDataset:
    """A data set whose samples are generated from the seed `key` and their index. The key and the
    `settings` make its fingerprint, which stored baselines hold, so neither may change form."""

    def __init__(self, key: tuple[int | str, ...], length: int, *settings: object) -> None:
        self._key, self._length = key, length
        self.fingerprint = " ".join(map(str, (key, *settings)))

    def __len__(self) -> int:
        return self._length

    def _generator(self, index: int) -> np.random.Generator:
        return generator(*self._key, range(self._length)[index])


def draw_scene(rng: np.random.Generator, size: int, shapes: int = 1) -> Scene:
    """A square image of `shapes` random shapes, with their kinds and outlines."""
    dark, light = rng.uniform(30, 100, 3), rng.uniform(150, 225, 3)
    background, foreground = (dark, light) if rng.random() < 0.5 else (light, dark)
    image = _texture(rng, size, background)
    kinds = [int(kind) for kind in rng.integers(len(SHAPES), size=shapes)]
    outlines = [_place_randomly(rng, _OUTLINES[SHAPES[kind]], size, shapes) for kind in kinds]
    for outline in outlines:
        mask = np.zeros((size, size), np.uint8)
        cv2.fillPoly(mask, [(outline * 16).round().astype(np.int32)], (1,), shift=4)
        image = np.where(mask[..., None], _texture(rng, size, foreground), image)
    return Scene(image, kinds, outlines)


def _place_randomly(rng: np.random.Generator, outline: Outline, size: int, shapes: int) -> Outline:
    radius = size * rng.uniform(0.22, 0.4) / np.sqrt(shapes)
    angle = rng.uniform(-0.5, 0.5)
    rotation = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    placed: Outline = outline @ rotation * radius + rng.uniform(radius, size - radius, 2)
    return placed


def _texture(rng: np.random.Generator, size: int, colour: NDArray[np.float64]) -> NDArray[np.uint8]:
    coarse = colour + rng.normal(0, 22, (size // 4 + 2, size // 4 + 2, 3))
    smooth = cv2.resize(coarse, (size, size), interpolation=cv2.INTER_LINEAR)
    return np.asarray(smooth.clip(0, 255), dtype=np.uint8)
