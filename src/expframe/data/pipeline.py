"""A config's list of transforms, run on each sample and then on the batch."""

import copy
import itertools
import random
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import cv2
import numpy as np
import torch
from PIL import Image
from torch import Tensor

from expframe.config.instantiate import instantiate
from expframe.data import adapters, fields, pixels, transforms
from expframe.data.geometry import View
from expframe.data.pixels import ImageFormat, LazyImage, image_keys, is_lazy, size_of
from expframe.data.transforms import Geometry, RandomShift, Size
from expframe.errors import InputError
from expframe.interfaces.task import Batch, Sample
from expframe.interfaces.transform import BatchTransform, SampleTransform
from expframe.utils.seeding import seed_own_generators, uniforms
from expframe.utils.tensors import constant


class Pipeline:
    def __init__(
        self, key: str, nodes: Sequence[Mapping[str, Any]], size: Size | None, for_training: bool
    ) -> None:
        self._key, self._for_training, self.images = key, for_training, ImageFormat()
        self._targets, steps = [node["_target_"] for node in nodes], []
        for position, node in enumerate(nodes):
            step = instantiate(
                f"{key}.{position}", node, if_accepted={"size": size} if size else {}
            )
            steps.append(adapters.adapted(step, moves_depth=for_training))
        self._set_steps(steps)

    def first_steps(self, count: int) -> "Pipeline":
        (shortened := copy.copy(self))._set_steps(self.steps[:count])
        return shortened

    def describe_step(self, position: int) -> str:
        return f"{self._key}.{position} ({self._targets[position]})"

    def _set_steps(self, steps: list[Any]) -> None:
        self.steps = steps
        ends = (n + 1 for n, step in enumerate(self.steps) if not isinstance(step, BatchTransform))
        first_on_batch = max(ends, default=0)
        self._on_sample, self._on_batch = self.steps[:first_on_batch], self.steps[first_on_batch:]
        self.is_built_in = all(isinstance(step, Geometry) for step in self._on_sample)
        self.is_all_own = self.is_built_in and all(
            type(step).__module__.startswith("expframe.") for step in steps
        )

    def set_format(self, facts: Mapping[str, Any]) -> None:
        self.images = ImageFormat(**facts.get("images", {}))
        for step in self.steps:
            if isinstance(step, transforms.Normalize):
                step.images = self.images

    def __call__(self, sample: Sample) -> Sample:
        return self.finish_samples([self.begin(self.adopt(sample))], [random.getrandbits(64)])[0]

    def adopt(self, sample: Sample) -> Sample:
        """Gives the sample's images the run's range and channels, or refuses them."""
        return sample | {key: self._adopted(sample[key]) for key in image_keys(sample)}

    def _adopted(self, image: Any) -> Any:
        channels, value_range = self.images.channels, self.images.range
        if is_lazy(image := pixels.as_deep(image) if value_range else image):
            image = image.altered(value_range=value_range)
            if not image.path or image.channels == channels:
                return image
            if (image.channels, channels) == (3, 1):  # the model knows only grey
                grey = cv2.cvtColor(pixels.pixels_of(image), cv2.COLOR_RGB2GRAY)
                return LazyImage.of(grey[..., None])
            raise InputError(
                f"{image.path} has {image.channels} channels, and the model is for {channels}. "
                "Convert or remove it."
            )
        is_odd = isinstance(image, Image.Image) and image.mode in ("1", "P", "LA", "RGBA", "CMYK")
        return image.convert("RGB") if is_odd and self.steps and self.is_built_in else image

    def begin(self, sample: Sample) -> Sample:
        """Takes an adopted sample through all but the batch transforms at the pipeline's end."""
        for is_fused, steps in itertools.groupby(self._on_sample, _is_fusable):
            if is_fused:
                sample = transforms.apply_geometry(list(steps), sample, self._for_training)
            else:
                for step in steps:
                    seed_own_generators(step)
                    sample = _runner_of(step)(step, sample)
        files = [k for k, v in sample.items() if is_lazy(v) and v.path and not pixels.is_huge(v)]
        return sample | {key: LazyImage.of(pixels.pixels_of(sample[key])) for key in files}

    def finish_batch(self, batch: Batch, seeds: Sequence[int]) -> Batch:
        """From the bytes of `collate_bytes` to the model's input, on the batch's device."""
        steps = self._on_batch
        return batch | {key: _on_images(steps, key, batch[key], seeds) for key in image_keys(batch)}

    def finish_samples(self, samples: Sequence[Sample], seeds: Sequence[int]) -> list[Sample]:
        finished = list(map(dict, samples))
        for key in image_keys(samples[0]) if self._on_batch and samples else []:
            stacked = pixels.stack_images([sample[key] for sample in samples])
            images = _on_images(self._on_batch, key, stacked, seeds)
            for sample, image in zip(finished, images, strict=True):
                sample[key] = image
        return finished

    def leaves_alone(self, size: tuple[int, int]) -> bool:
        """Whether `begin` would do nothing to an image of this size."""
        view = View(*size)
        for step in self._on_sample:
            if type(step) not in (transforms.CenterSquare, transforms.Resize):
                return False
            view = step.view(view, random.Random(), {})
        return view == View(*size)

    def require_labels_to_follow(self) -> None:
        """In evaluation, a crop would also leave some of the truth unscored."""
        for position, step in enumerate(self.steps):
            is_crop = isinstance(step, transforms.CenterSquare | transforms.RandomResizedCrop)
            is_followed = self._for_training and (is_crop or isinstance(step, adapters.Adapter))
            moves = is_crop or isinstance(step, RandomShift) or adapters.moves_pixels(step)
            if moves and not is_followed:
                key = f"{self._key}.{position}"
                raise InputError(
                    f"{key} would move the pixels away from the labels or predictions. Use the "
                    "task's own transforms, or in training torchvision's v2.",
                    key,
                )


def _is_fusable(step: Any) -> bool:
    return type(step).__call__ is Geometry.__call__


def _runner_of(step: Any) -> Callable[[Any, Sample], Sample]:
    if isinstance(step, SampleTransform):
        return _run_on_sample
    return _run_as_batch_of_one if isinstance(step, BatchTransform) else _run_on_image


def _run_on_sample(step: SampleTransform, sample: Sample) -> Sample:
    if not _has_frame(sample) or isinstance(step, Geometry | adapters.Adapter):
        return step(sample)
    size, boxes = size_of(sample["image"]), sample.get("boxes", ())
    corners, sample = np.asarray(boxes).copy(), step(sample)
    if not _has_frame(sample) or size_of(sample["image"]) == size:
        return sample
    if len(boxes) and np.array_equal(boxes, corners) and sample.get("boxes") is boxes:
        raise InputError(
            f"{type(step).__name__} changes the image's size and not its boxes. Move them too, or "
            "return a copy of them if they stay in place."
        )
    return fields.with_frame(sample, "", View(*size).resize(*size_of(sample["image"])), size)


def _run_on_image(step: Any, sample: Sample) -> Sample:
    if "image" not in sample:
        raise InputError(
            f"{type(step).__name__} acts on a sample's 'image', and this one has "
            f"{', '.join(sample)}. Wrap it in an expframe.SampleTransform."
        )
    before, sample = sample["image"], sample | {"image": step(sample["image"])}
    if not _has_frame(sample) or (size := size_of(before)) == size_of(sample["image"]):
        return sample
    return fields.move_points(sample, "", View(*size).resize(*size_of(sample["image"])), size)


def _has_frame(sample: Sample) -> bool:
    """If so, a user's change of the image's size is taken for a resize."""
    is_image = isinstance(sample.get("image"), Image.Image | Tensor)
    return is_image and isinstance(sample.get("frame"), tuple)


def _run_as_batch_of_one(step: BatchTransform, sample: Sample) -> Sample:
    sample, seeds = dict(sample), [random.getrandbits(64)]
    for key in image_keys(sample):
        before = pixels.channels_first(sample[key])
        (image,) = _on_images([step], key, before[None].clone(), seeds)
        if step.keeps_range and before.dtype == torch.uint8:
            image = (image * 255).round().byte()
        is_pil = step.keeps_range and isinstance(sample[key], Image.Image)
        sample[key] = LazyImage.of(pixels.pixels_of(image)) if is_pil else image
    return sample


def _on_images(
    steps: Sequence[BatchTransform], key: str, images: Tensor | list[Tensor], seeds: Sequence[int]
) -> Any:
    if isinstance(images, list):
        pairs = zip(images, seeds, strict=True)
        return [_on_images(steps, key, image[None], [seed])[0] for image, seed in pairs]
    for position, step in enumerate(steps):
        if step.only in (None, key):
            numbers = constant(uniforms(seeds, position, step.draws), images.device)
            takes_bytes = type(step) in (RandomShift, transforms.Normalize)
            images = step(images if takes_bytes else pixels.as_floats(images).float(), numbers)
    return pixels.as_floats(images)
