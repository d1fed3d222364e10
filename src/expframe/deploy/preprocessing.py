"""How to make an ONNX file's input from an image, told in its metadata."""

from typing import Any

from torch import Tensor

from expframe.data.pipeline import Pipeline
from expframe.data.transforms import CenterSquare, Normalize, Resize, height_and_width

_KINDS = (CenterSquare, Resize, Normalize)
_HOW = (
    "Turn the image upright by its EXIF tag. If center_square, crop the largest square, at offsets "
    "that are rounded down. Resize to size, which is [height, width], unless it is null; with "
    "keep_aspect, scale the long and short sides to fit into those of size, and round them. "
    "bilinear and bicubic are Pillow's, and area is OpenCV's INTER_AREA, or INTER_LINEAR to "
    "enlarge. Map range to 0..1, or deep_range for an image of more than 8 bits, and clip to "
    "-1..2. Subtract mean, divide by std, and stack as float32 NCHW."
)


def describe_preprocessing(pipeline: Pipeline, example: Tensor, is_free: bool) -> dict[str, Any]:
    """`example` is a batch of the input. A user's own transforms cannot be told."""
    channels, *size = example.shape[1:]
    described: dict[str, Any] = {"size": size, "free_size": is_free}
    steps: list[Any] = [
        next((s for s in pipeline.steps if isinstance(s, kind)), None) for kind in _KINDS
    ]
    is_built_in = all(type(step).__module__.startswith("expframe.") for step in pipeline.steps)
    if not is_built_in or list(map(id, filter(None, steps))) != list(map(id, pipeline.steps)):
        return described
    square, resize, normalize = steps
    if resize and resize.keep_aspect and not is_free:  # it fits images of one shape alone
        return described
    mean, std = normalize.statistics(channels) if normalize else ([0] * channels, [1] * channels)
    if is_free:
        described["size"] = resize and height_and_width(resize.size)
    return described | {
        "how": _HOW,
        "center_square": square is not None and isinstance(square.size, int),
        "keep_aspect": resize is not None and resize.keep_aspect,
        "interpolation": resize.interpolation if resize else "bilinear",
        "channels": "RGB" if channels == 3 else channels,
        "range": [0, 255],
        "deep_range": pipeline.images.range,
        "mean": mean,
        "std": std,
    }
