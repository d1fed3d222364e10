"""Flow in colour: its hue is the direction, and its saturation the length."""

import math

import torch
from PIL import Image
from torch import Tensor

from expframe.data.drawing import drawn_size, side_by_side, to_picture
from expframe.data.pixels import AnyImage, image_tensor, size_of
from expframe.tasks.dense_matching.flow import pixel_grid, sample_at

_MIN_WIDTH = 160
_COLUMNS = 3


def draw_flow(
    target: AnyImage,
    source: AnyImage,
    truth: tuple[Tensor, Tensor] | None,
    prediction: dict[str, Tensor] | None,
) -> Image.Image:
    """Of a large flow, only so many rows and columns are drawn as the picture has room for."""
    stride = max(size_of(target)) // max(drawn_size(size_of(target), columns=_COLUMNS))
    flows = {}
    if truth is not None:
        flows["true flow"] = truth[0][:, ::stride, ::stride], truth[1][::stride, ::stride]
    if prediction is not None:
        flow = prediction["flow"][:, ::stride, ::stride]
        flows["flow"] = flow, torch.ones_like(flow[0], dtype=torch.bool)
    panels = {
        name: to_picture(image, drawn_size(size_of(image), columns=_COLUMNS))
        for name, image in (("target", target), ("source", source))
    }
    if flows:
        shown, valid = [*flows.values()][-1]
        points, size = stride * pixel_grid(shown) + shown, size_of(source)[::-1]
        warped = sample_at(image_tensor(panels["source"])[None], points[None], size)
        panels["source, warped"] = to_picture(warped[0] * valid)
        first, valid = next(iter(flows.values()))
        longest = max(float((first * valid).norm(dim=0).max()), 1e-3)
        for name, (flow, valid) in flows.items():
            panels[f"{name}, to {longest:.3g} px"] = _flow_to_rgb(flow, valid, longest)
    if prediction is not None and "confidence" in prediction:
        confidence = prediction["confidence"][None, ::stride, ::stride]
        highest = max(float(confidence.max()), 1e-6)
        panels[f"confidence, to {highest:.2f}"] = to_picture(confidence / highest)
    zooms = {title: math.ceil(_MIN_WIDTH / panel.width) for title, panel in panels.items()}
    return side_by_side(
        {t: p.resize(drawn_size(p.size, zooms[t], _COLUMNS)) for t, p in panels.items()}, _COLUMNS
    )


def _flow_to_rgb(flow: Tensor, valid: Tensor, longest: float) -> Image.Image:
    hue = torch.atan2(flow[1], flow[0]) / (2 * torch.pi) % 1
    channels = torch.stack([hue, (flow.norm(dim=0) / longest).clamp(max=1), valid.float()])
    bands = [Image.fromarray(band) for band in (channels * 255).byte().numpy()]
    return Image.merge("HSV", bands).convert("RGB")
