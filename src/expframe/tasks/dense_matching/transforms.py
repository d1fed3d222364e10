"""Transforms of a pair with its flow."""

import random

from PIL import Image, ImageFilter
from pydantic import NonNegativeFloat
from torchvision.transforms import ColorJitter

from expframe import InputError, Sample, SampleTransform
from expframe.data.transforms import Size, height_and_width
from expframe.tasks.dense_matching.flow import flow_to_resized_source, resize_masked_flow
from expframe.tasks.dense_matching.samples import flow_of


class Resize(SampleTransform):
    """Resizes both images and the flow. Unknown flow never blends into known flow."""

    def __init__(self, size: Size) -> None:
        self.size = height_and_width(size)

    def __call__(self, sample: Sample) -> Sample:
        size, bilinear = self.size[::-1], Image.Resampling.BILINEAR
        resized = {key: sample[key].resize(size, bilinear) for key in ("image0", "image1")}
        if "flow" not in sample:
            return sample | resized
        flow, valid = flow_of(sample)
        flow = flow_to_resized_source(flow[None], sample["image1"].size[::-1], valid.shape)
        flow, valid = resize_masked_flow(flow, valid[None], self.size)
        return sample | resized | {"flow": flow[0], "valid": valid[0]}


class RandomCrop(SampleTransform):
    """Crops the same window out of both images."""

    def __init__(self, size: Size) -> None:
        self.size = height_and_width(size)

    def __call__(self, sample: Sample) -> Sample:
        (height, width), first, second = self.size, sample["image0"], sample["image1"]
        spare = min(first.width, second.width) - width, min(first.height, second.height) - height
        if min(spare) < 0:
            raise InputError("An image is smaller than the crop. Lower transforms.size.")
        left, top = (random.randint(0, pixels) for pixels in spare)
        box = (left, top, left + width, top + height)
        window = (slice(top, top + height), slice(left, left + width))
        flow, valid = flow_of(sample)
        images = {"image0": first.crop(box), "image1": second.crop(box)}
        return sample | images | {"flow": flow[:, *window], "valid": valid[window]}


class RecolourSource(SampleTransform):
    """Colour jitter, and sometimes grey or blur, of the source. A `strength` of 1 is GLU-Net's."""

    def __init__(self, strength: NonNegativeFloat = 1) -> None:
        self.strength = strength
        self.jitter = ColorJitter(*[0.6 * strength] * 3, hue=min(0.5, 0.2 * strength))

    def __call__(self, sample: Sample) -> Sample:
        image = self.jitter(sample["image1"])
        if random.random() < 0.2 * self.strength:
            image = image.convert("L").convert("RGB")
        if random.random() < 0.5:
            image = image.filter(ImageFilter.GaussianBlur(random.uniform(0.2, 2) * self.strength))
        return sample | {"image1": image}
