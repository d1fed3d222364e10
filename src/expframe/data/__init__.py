"""Samplers, loading and transforms. The names exported here are for authors of data sets."""

from expframe.data.dataset import class_facts
from expframe.data.drawing import to_picture
from expframe.data.io.decoding import open_image, read_image
from expframe.data.io.images import single_images
from expframe.data.io.predictions import output_paths
from expframe.data.pixels import image_tensor
from expframe.data.synthetic import draw_scene
from expframe.utils.problems import reading_on
from expframe.utils.seeding import generator

__all__ = [
    "class_facts",
    "draw_scene",
    "generator",
    "image_tensor",
    "open_image",
    "output_paths",
    "read_image",
    "reading_on",
    "single_images",
    "to_picture",
]
