"""Resizing and cropping by a hub model's own image processor."""

from typing import Any

from PIL import Image

from expframe.data.drawing import to_picture
from expframe.data.pixels import LazyImage, pixels_of
from expframe.data.transforms import Size
from expframe.errors import InputError
from expframe.models.hub import find_source

_GEOMETRY_ALONE = {"do_rescale": False, "do_normalize": False, "do_pad": False}


class AsPublished:
    """Resizes and crops as the image processor of the model `name` does. A single `size` scales
    that, and a height and a width replace it."""

    def __init__(self, name: str, size: Size | None = None) -> None:
        self.processor = find_source("model.name", name).load("AutoImageProcessor")
        try:
            if size is not None:
                settings = self.processor.to_dict()
                self.processor = type(self.processor).from_dict(settings | _sizes(settings, size))
            found = self(Image.new("RGB", (64, 48))).size
        except (KeyError, TypeError, ValueError):
            found = None
        if found is None or (isinstance(size, tuple) and found != size[::-1]):
            raise InputError(
                f"The processor of {name} does not resize to transforms.size={size}. Give one "
                "side or null, or choose other transforms."
            )

    def __call__(self, image: Any) -> Image.Image:
        picture = image.convert("RGB") if isinstance(image, Image.Image) else to_picture(image)
        pixels = self.processor(picture, return_tensors="pt", **_GEOMETRY_ALONE)["pixel_values"][0]
        if pixels.is_floating_point():
            pixels = pixels.round().clamp(0, 255).byte()
        return LazyImage.of(pixels_of(pixels))


def _sizes(settings: dict[str, Any], size: Size) -> dict[str, Any]:
    if not isinstance(size, int):
        exact = {"size": {"height": size[0], "width": size[1]}, "do_center_crop": False}
        return exact | ({"keep_aspect_ratio": False} if "keep_aspect_ratio" in settings else {})
    keys = ["size", "crop_size"] if settings.get("do_center_crop") else ["size"]
    factor = size / min(settings[keys[-1]].values())
    return {key: {side: round(n * factor) for side, n in settings[key].items()} for key in keys}
