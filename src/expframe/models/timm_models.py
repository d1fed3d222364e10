"""Building timm's models, with its errors turned into messages that name the config key."""

import difflib
from typing import Any

from torch import nn

from expframe.data.pixels import IMAGENET_MEAN, IMAGENET_STD
from expframe.data.transforms import Size, height_and_width
from expframe.errors import InputError


def create_timm_model(
    key: str, name: str, pretrained: bool, image_size: Size | None, channels: int, /, **options: Any
) -> Any:
    """`key` is the config key that holds `name`. A model of fixed input size gets `image_size`."""
    import timm  # here, since importing it takes a second

    if ":" not in name and not timm.is_model(name):
        nearest = difflib.get_close_matches(name, timm.list_models(), n=3)
        hint = f"Did you mean {' or '.join(nearest)}?" if nearest else "See timm.list_models()."
        raise InputError(f"{key}: timm has no model '{name}'. {hint}", key)
    try:
        defaults = None if ":" in name else timm.get_pretrained_cfg(name)
    except RuntimeError as error:  # an unknown tag
        raise InputError(f"{key}: {error} See timm.list_pretrained().", key) from None
    fixed_size = defaults.input_size[1:] if defaults and defaults.fixed_input_size else None
    if fixed_size and image_size and height_and_width(image_size) != fixed_size:
        options.setdefault("img_size", image_size)
    if channels != 3:  # timm spreads pretrained weights over them
        options.setdefault("in_chans", channels)
    try:
        return timm.create_model(name, pretrained, **options)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"timm cannot build '{name}': {error}\nCheck {key} and the connection to the "
            "hub, or set model.pretrained=false and give the weights' file as init.weights."
        ) from error


def normalisation_of(model: nn.Module) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """The mean and standard deviation that the timm model in `model` expects of RGB in 0..1."""
    found = (vars(module).get("pretrained_cfg") for module in model.modules())
    settings: dict[str, Any] = next(filter(None, found), {})
    return tuple(settings.get("mean", IMAGENET_MEAN)), tuple(settings.get("std", IMAGENET_STD))
