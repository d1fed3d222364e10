"""A depth map as coloured points, in a binary PLY file."""

import numpy as np
from PIL import Image

from expframe.data.posed.reprojection import DepthMap

_TYPES = {"float": "<f4", "uchar": "u1"}
_PROPERTIES = dict.fromkeys("xyz", "float") | dict.fromkeys(("red", "green", "blue"), "uchar")


def as_ply(depth: DepthMap, image: Image.Image) -> bytes:
    """In the camera's frame: x right, y down, z forward."""
    colours = np.asarray(image.convert("RGB"))[depth.values != 0]
    layout = [(name, _TYPES[kind]) for name, kind in _PROPERTIES.items()]
    vertices = np.rec.fromarrays([*depth.points(), *colours.T], dtype=layout)
    header = ["ply", "format binary_little_endian 1.0", f"element vertex {len(vertices)}"]
    header += (f"property {kind} {name}" for name, kind in _PROPERTIES.items())
    return "\n".join([*header, "end_header", ""]).encode() + vertices.tobytes()
