"""Looking at a few samples, to find a run's number of channels and the range of its deep images."""

from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import numpy as np
from PIL.Image import Image
from torch import Tensor

from expframe.data.apart import call_in_worker
from expframe.data.dataset import SplitDataset
from expframe.data.pipeline import Pipeline
from expframe.data.pixels import ImageFormat, as_deep, image_keys, is_lazy
from expframe.errors import InputError
from expframe.utils.seeding import seed_host

_SAMPLES_FOR_CHANNELS, _SAMPLES_FOR_RANGE = 16, 256
_OUTLYING_SHARE = 1e-4  # of an image's values at each end, so that a dead pixel sets no range


def probe_images(split: SplitDataset, measure_range: bool) -> dict[str, Any]:
    """The fields of `ImageFormat` that differ from its defaults."""
    return call_in_worker(lambda: _probe(split, measure_range))


def _probe(split: SplitDataset, measure_range: bool) -> dict[str, Any]:
    images, found = list(_some_images(split, _SAMPLES_FOR_CHANNELS)), dict[str, Any]()
    counts = Counter(_channels_of(image, split.pipeline) for image in images)
    if counts and (channels := counts.most_common(1)[0][0]) != ImageFormat.channels:
        found["channels"] = channels
    if measure_range and any(map(_is_deep, images)):
        ends = [end for image in _some_images(split, _SAMPLES_FOR_RANGE) for end in _ends(image)]
        if len(set(ends)) > 1:
            found["range"] = [min(ends), max(ends)]
    return found


def _some_images(split: SplitDataset, count: int) -> Iterator[Any]:
    for source in split.sources:
        for position in source.spread(count):
            seed_host(position)
            try:
                sample = source.read(position)
            except Exception:  # it is reported when the run comes to it
                continue
            images = (sample[key] for key in image_keys(sample))
            # A user's transform or collate may expect the data set's own values.
            is_ours = split.pipeline.steps and split.pipeline.is_built_in
            yield from map(as_deep, images) if is_ours else images


def _channels_of(image: Any, pipeline: Pipeline) -> int:
    """A data set's own image counts only if no user's transform could change its channels."""
    if is_lazy(image) and (image.path or image.is_deep):
        return int(image.channels)
    if pipeline.is_built_in and pipeline.steps and isinstance(image, Image) and image.mode == "L":
        return 1
    if pipeline.is_built_in and isinstance(image, Tensor | np.ndarray) and image.ndim == 3:
        return int(image.shape[0 if isinstance(image, Tensor) else 2])
    return ImageFormat.channels


def _is_deep(image: Any) -> bool:
    return is_lazy(image) and image.is_deep


def _ends(image: Any) -> list[float]:
    with suppress(InputError):
        if _is_deep(image) and (values := (raw := image.values())[np.isfinite(raw)]).size:
            shares = [_OUTLYING_SHARE, 1 - _OUTLYING_SHARE]
            return [float(end) for end in np.quantile(values, shares, method="nearest")]
    return []
