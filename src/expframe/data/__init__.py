"""Samplers, loading and transforms. The names exported here are for authors of data sets."""

from expframe.data.drawing import to_picture
from expframe.data.images import image_tensor, read_image
from expframe.data.samples import class_facts
from expframe.data.scenes import draw_scene
from expframe.problems import reading_on
from expframe.seeding import generator

__all__ = [
    "class_facts",
    "draw_scene",
    "generator",
    "image_tensor",
    "read_image",
    "reading_on",
    "to_picture",
]
