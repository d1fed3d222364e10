"""Images as they travel from a file to a batch: as bytes, for as long as they can."""

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from expframe.data.cache import cache
from expframe.errors import InputError
from expframe.interfaces.task import Batch, Sample, Task

Pixels = NDArray[Any]
"""(H, W, C), as bytes or as floats in 0..1."""
AnyImage = Image.Image | Tensor | Pixels

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
_HUGE_PIXELS = 25_000_000  # SIFT takes 6 GB for so many
_IMAGE_KEY = re.compile(r"image\d*")


@dataclass(frozen=True)
class ImageFormat:
    """What all images of a run have in common. What is not the default is the fact `images`."""

    channels: int = 3
    range: Sequence[float] | None = None  # of images deeper than 8 bits: the values for 0 and 1
    mean: Sequence[float] = IMAGENET_MEAN  # what the model expects, for `Normalize`
    std: Sequence[float] = IMAGENET_STD


class LazyImage(Image.Image):
    """A PIL image that holds an array, or knows how to decode one. expframe's own transforms work
    on that array, at any depth and with any channels. Once used through PIL, it is 8-bit RGB."""

    path: object = None  # the file, for messages
    cache_key: object = None
    identity: object = None  # all that the pixels depend on, for caching what is made of them
    reductions: Sequence[int] = (1,)  # the factors by which `decode` can shrink it
    is_deep = False  # whether `decode` gives a sensor's own values, and not `Pixels`
    value_range: Sequence[float] | None = None
    is_loaded = False

    def __init__(self, size: tuple[int, int], channels: int, decode: Callable[[int], Pixels]):
        super().__init__()
        self._size, self._mode = size, "L" if channels == 1 else "RGB"
        self.channels, self.decode = channels, decode

    @classmethod
    def of(cls, pixels: Pixels) -> "LazyImage":
        return cls((pixels.shape[1], pixels.shape[0]), pixels.shape[2], lambda _: pixels)

    def altered(self, **attributes: Any) -> "LazyImage":
        altered = object.__new__(LazyImage)
        vars(altered).update(vars(self), info={}, **attributes)
        return altered

    def cached(self, key: object, compute: Callable[[], Pixels]) -> Pixels:
        if self.cache_key is None:
            return compute()
        return cache.get((self.cache_key, key), lambda: {"pixels": compute()})["pixels"]

    def values(self, reduction: int = 1) -> Pixels:
        return self.cached(reduction, lambda: self.decode(reduction))

    def scaled(self, values: Pixels) -> Pixels:
        if not self.is_deep:
            return values
        low, high = self.value_range or (0, 1 if values.dtype.kind == "f" else 2**16 - 1)
        pixels = np.nan_to_num((values - np.float64(low)) / (high - low), posinf=1, neginf=0)
        is_known = values.dtype.kind == "f" or values.itemsize == 2
        if self.value_range is None and not (is_known and -0.5 < pixels.min() <= pixels.max() < 2):
            raise InputError(
                f"{self.path} holds {values.dtype} values whose black and white are unknown. Set "
                "transforms.range=[LOW,HIGH], and let a data set pass the image on untouched."
            )
        return np.asarray(pixels.clip(-1, 2), np.float32)  # a hot pixel would swamp the rest

    def load(self) -> Any:
        if not self.is_loaded:
            if self.channels not in (1, 3):
                raise InputError(
                    f"{self.path or 'An image'} has {self.channels} channels, too many for PIL. "
                    "Use expframe's transforms, torchvision's v2 or Albumentations."
                )
            if (pixels := pixels_of(self)).dtype != np.uint8:
                pixels = (pixels * 255).round().clip(0, 255).astype(np.uint8)
            self.im = Image.frombytes(self.mode, self.size, pixels.tobytes()).im
            self.is_loaded = True
        return super().load()

    def __reduce__(self) -> tuple[Any, ...]:
        return LazyImage.of, (pixels_of(self),)


def for_channels(values: Sequence[float], channels: int) -> list[float]:
    """Statistics of other channels are replaced by their mean."""
    return list(values) if len(values) == channels else [sum(values) / len(values)] * channels


def is_lazy(image: Any) -> bool:
    return isinstance(image, LazyImage) and not image.is_loaded


def as_deep(image: Any) -> Any:
    """A data set's own PIL image or array of a sensor's values, like one from a file."""
    is_array = isinstance(image, np.ndarray) and image.dtype.kind in "iu" and image.itemsize > 1
    if is_array or (isinstance(image, Image.Image) and image.mode[0] in "IF"):
        return LazyImage.of(pixels_of(image)).altered(is_deep=True)
    return image


def image_keys(sample: Mapping[str, Any]) -> list[str]:
    """`image`, or `image0`, `image1` and so on."""
    return [key for key in sample if isinstance(key, str) and _IMAGE_KEY.fullmatch(key)]


def size_of(image: AnyImage) -> tuple[int, int]:
    """(width, height)"""
    if isinstance(image, Image.Image):
        return image.size
    return (image.shape[-1], image.shape[-2]) if isinstance(image, Tensor) else image.shape[1::-1]


def is_huge(image: AnyImage) -> bool:
    """Such an image stays in its file until it is used, and `predict` shrinks it to match it."""
    return math.prod(size_of(image)) > _HUGE_PIXELS


def pixels_of(image: Any) -> Pixels:
    if is_lazy(image):
        return np.asarray(image.scaled(image.values()))
    if isinstance(image, Tensor):
        return image.reshape(-1, *image.shape[-2:]).permute(1, 2, 0).numpy()
    return np.atleast_3d(np.asarray(image))


def channels_first(image: AnyImage) -> Tensor:
    """(C, H, W), in the image's own data type."""
    if isinstance(image, Tensor):
        return image
    return torch.from_numpy(pixels_of(image).transpose(2, 0, 1).copy())


def as_floats(images: Tensor) -> Tensor:
    return images.float().div_(255) if images.dtype == torch.uint8 else images


def image_tensor(image: AnyImage) -> Tensor:
    """Channels-first floats. Bytes are scaled to 0..1, and floats stay as they are."""
    return as_floats(channels_first(image))


def stack_images(images: Sequence[AnyImage]) -> Tensor | list[Tensor]:
    """One tensor, or a list if the shapes differ. Bytes stay bytes unless others are floats."""
    if all(map(is_lazy, images)):  # one copy, straight into the batch
        planes = [pixels_of(image).transpose(2, 0, 1) for image in images]
        if len({(plane.shape, plane.dtype) for plane in planes}) == 1:
            return torch.from_numpy(np.array(planes, order="C"))
    tensors = list(map(channels_first, images))
    if len({tensor.dtype for tensor in tensors}) > 1:
        tensors = list(map(as_floats, tensors))
    if len({tensor.shape for tensor in tensors}) > 1:
        return [tensor.clone() for tensor in tensors]  # batch transforms work in place
    return torch.stack(tensors)


class ByteImageTask(Task, ABC):
    """A task whose images reach the device as bytes, a quarter of their size as floats. A subclass
    that overrides `collate` gets floats that have been through all transforms, as any task does."""

    @abstractmethod
    def collate_bytes(self, samples: Sequence[Sample]) -> Batch:
        """With the images from `stack_images`, under the keys that they have in a sample."""

    def collate(self, samples: Sequence[Sample]) -> Batch:
        batch = self.collate_bytes(samples)
        for key in image_keys(batch):
            is_list = isinstance(images := batch[key], list)
            batch[key] = list(map(as_floats, images)) if is_list else as_floats(images)
        return batch
