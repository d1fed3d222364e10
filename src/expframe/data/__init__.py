"""Samplers, loading and transforms. The names exported here are for authors of data sets."""

from expframe.data.download import download_archive
from expframe.data.images import ImageFiles, image_tensor, list_images, read_image, to_picture
from expframe.data.scenes import SHAPES, draw_scene
from expframe.files import read_text
from expframe.seeding import generator
from expframe.unpickle import read_pickled_arrays

__all__ = [
    "SHAPES",
    "ImageFiles",
    "download_archive",
    "draw_scene",
    "generator",
    "image_tensor",
    "list_images",
    "read_image",
    "read_pickled_arrays",
    "read_text",
    "to_picture",
]
