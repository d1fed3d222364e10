"""`expframe.load`: a finished run in the caller's own process, whose state it leaves alone."""

import io
import os
import reprlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from expframe.data.io.decoding import read_image
from expframe.data.io.images import sample_of
from expframe.data.pixels import LazyImage, pixels_of
from expframe.errors import InputError, RunFailed
from expframe.interfaces.task import Sample, Task
from expframe.runs.folder import RunFolder
from expframe.runs.identity_file import recorded_config
from expframe.utils.device import CPU, default_device, kernel_settings_preserved
from expframe.utils.seeding import generators_preserved
from expframe.utils.tensors import holds_nan
from expframe.workflows.load import FinishedRun


@dataclass(repr=False)
class Prediction:
    output: Any
    """The task's own prediction, as tensors in the pixels of the input."""
    _task: Task
    _sample: Sample = field(compare=False)

    @cached_property
    def data(self) -> dict[str, Any]:
        """Its gist in plain Python values, with the classes' names."""
        return self._task.as_row(self.output)

    @cached_property
    def picture(self) -> Image.Image | None:
        return self._task.draw(self.output, self._sample)

    def __repr__(self) -> str:
        return f"Prediction({reprlib.repr(self.data)})"

    def _repr_png_(self) -> bytes | None:
        """How a notebook shows it."""
        if self.picture is None:
            return None
        self.picture.save(content := io.BytesIO(), "PNG")
        return content.getvalue()


class LoadedRun:
    def __init__(self, run: FinishedRun, folder: RunFolder, device: torch.device | str | None):
        with _state_preserved(CPU):
            trained = run.load_model(on_cpu=True)
        if device is None:  # a quantised model's graph belongs to the device that traced it
            device = CPU if trained.quantization else default_device()
        if trained.quantization and torch.device(device) != CPU:
            raise InputError(f"{folder.path} is quantised, and loads on the CPU. Drop device=.")
        try:
            self.model = trained.model.to(device).eval()
        except (AssertionError, RuntimeError) as error:
            raise InputError(f"device={device!r} cannot be used: {error}") from None
        self._trained = replace(trained, device=torch.device(device))
        self.task, self.classes = trained.task, trained.facts.get("classes")
        self.config, self.result = recorded_config(folder), folder.read_result()

    @property
    def history(self) -> list[dict[str, Any]]:
        """A row for each epoch of each stage."""
        return [
            {"stage": name, **{key: epoch[key] for key in ("epoch", "step", "loss")}}
            | {f"loss/{term}": value for term, value in epoch["terms"].items()}
            | epoch["metrics"]
            for name, stage in self.result.get("stages", {}).items()
            for epoch in stage["history"]
        ]

    def predict(self, *images: Any, threshold: float | None = None) -> Any:
        """A `Prediction` for an image, or for the two of a pair. A list of images or of pairs gives
        a list. An image is a path, a PIL image, an array (H, W, C) or a tensor (C, H, W)."""
        self._trained.check_threshold(threshold)
        if len(images) == 1 and isinstance(images[0], list):
            samples = (x if isinstance(x, tuple | list) else [x] for x in images[0])
            return [self.predict(*sample, threshold=threshold) for sample in samples]
        if len(images) != (count := self.task.images_per_sample):
            raise InputError(
                f"predict takes {count} image{'s' * (count > 1)} a sample, and got {len(images)}. "
                "For several samples, pass a list."
            )
        with _state_preserved(self._trained.device):
            sample = self._trained.eval_transforms.adopt(self._sample_of(images))
            output = self._trained.predict(sample, threshold)
        if holds_nan(output):
            raise RunFailed("The prediction holds a NaN. Check the input and the weights.")
        return Prediction(self.task.in_input_pixels(output), self.task, sample)

    def _sample_of(self, images: tuple[Any, ...]) -> Sample:
        paths = [Path(x).expanduser() for x in images if isinstance(x, str | os.PathLike)]
        if len(paths) < len(images) or type(self.task).read_inputs is Task.read_inputs:
            return sample_of(list(map(_as_image, images)))
        if missing := next((path for path in paths if not path.is_file()), None):
            raise InputError(f"{missing} is no file. For several, pass a list of their paths.")
        return next(iter(self.task.read_inputs(paths).values()))


def _as_image(given: Any) -> Image.Image:
    if isinstance(given, str | os.PathLike):
        return read_image(Path(given).expanduser())
    if isinstance(given, Image.Image):
        is_deep = given.mode[0] in "IF"
        return (
            _as_image(np.asarray(given))
            if is_deep
            else ImageOps.exif_transpose(given).convert("RGB")
        )
    if not isinstance(given, np.ndarray | torch.Tensor) or given.ndim not in (2, 3):
        raise InputError(
            f"A {type(given).__name__} of this form is no image. Pass a list of images."
        )
    pixels = pixels_of(given.detach().cpu() if isinstance(given, torch.Tensor) else given)
    pixels = np.repeat(pixels, 3, axis=2) if pixels.shape[2] == 1 else pixels
    image = LazyImage.of(np.ascontiguousarray(pixels))
    return image.altered(is_deep=pixels.dtype != np.uint8, path=Path("The array"))


@contextmanager
def _state_preserved(device: torch.device) -> Iterator[None]:
    with kernel_settings_preserved(), generators_preserved(device):
        yield
