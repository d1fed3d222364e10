"""Samplers, loading and transforms. The names exported here are for authors of data sets."""

from expframe.data.arrays import open_hdf5, read_array
from expframe.data.download import download_archive
from expframe.data.drawing import side_by_side, to_picture
from expframe.data.image_pairs import (
    HomographyPair,
    ImagePairs,
    list_photos,
    project,
    read_sequences,
)
from expframe.data.images import (
    ImageFiles,
    image_tensor,
    list_images,
    read_image,
    read_image_size,
    size_of,
)
from expframe.data.listings import (
    SPLIT_NAMES,
    Split,
    find_child,
    find_file,
    find_list,
    fingerprint_files,
    list_files,
    list_folder,
    listed_file,
    split_folder,
)
from expframe.data.lists import read_lines, read_path_rows, read_rows
from expframe.data.outputs import output_paths, write_predictions_file
from expframe.data.samples import class_facts
from expframe.data.scenes import SHAPES, draw_scene
from expframe.data.stacked import Stacked
from expframe.data.transforms import Probability, Size, height_and_width
from expframe.errors import abridge
from expframe.files import cache_folder, parse_json, read_text, read_yaml, write_atomically
from expframe.limits import require_text_size
from expframe.problems import reading_on
from expframe.seeding import generator
from expframe.unpickle import read_pickled_arrays

__all__ = [
    "SHAPES",
    "SPLIT_NAMES",
    "HomographyPair",
    "ImageFiles",
    "ImagePairs",
    "Probability",
    "Size",
    "Split",
    "Stacked",
    "abridge",
    "cache_folder",
    "class_facts",
    "download_archive",
    "draw_scene",
    "find_child",
    "find_file",
    "find_list",
    "fingerprint_files",
    "generator",
    "height_and_width",
    "image_tensor",
    "list_files",
    "list_folder",
    "list_images",
    "list_photos",
    "listed_file",
    "open_hdf5",
    "output_paths",
    "parse_json",
    "project",
    "read_array",
    "read_image",
    "read_image_size",
    "read_lines",
    "read_path_rows",
    "read_pickled_arrays",
    "read_rows",
    "read_sequences",
    "read_text",
    "read_yaml",
    "reading_on",
    "require_text_size",
    "side_by_side",
    "size_of",
    "split_folder",
    "to_picture",
    "write_atomically",
    "write_predictions_file",
]
