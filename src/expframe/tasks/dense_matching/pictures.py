"""Flow in colour: its hue is the direction, and its saturation the length."""

import math

import torch
from PIL import Image
from torch import Tensor

from expframe.data.drawing import drawn_size, side_by_side, to_picture
from expframe.tasks.dense_matching.flow import warp

_MIN_WIDTH = 160


def draw_flow(
    target: Tensor,
    source: Tensor,
    truth: tuple[Tensor, Tensor] | None,
    prediction: dict[str, Tensor] | None,
) -> Image.Image:
    flows = {}
    if truth is not None:
        flows["true flow"] = truth
    if prediction is not None:
        flows["flow"] = prediction["flow"], torch.ones_like(target[0], dtype=torch.bool)
    panels = {"target": to_picture(target), "source": to_picture(source)}
    if flows:
        shown, valid = [*flows.values()][-1]
        panels["source, warped"] = to_picture(warp(source[None], shown[None])[0] * valid)
        first, valid = next(iter(flows.values()))
        longest = max(float((first * valid).norm(dim=0).max()), 1e-3)
        for name, (flow, valid) in flows.items():
            panels[f"{name}, to {longest:.3g} px"] = _flow_to_rgb(flow, valid, longest)
    if prediction is not None and "confidence" in prediction:
        confidence = prediction["confidence"][None]
        highest = max(float(confidence.max()), 1e-6)
        panels[f"confidence, to {highest:.2f}"] = to_picture(confidence / highest)
    zooms = {title: math.ceil(_MIN_WIDTH / panel.width) for title, panel in panels.items()}
    return side_by_side(
        {t: p.resize(drawn_size(p.size, zooms[t], 3)) for t, p in panels.items()}, 3
    )


def _flow_to_rgb(flow: Tensor, valid: Tensor, longest: float) -> Image.Image:
    hue = torch.atan2(flow[1], flow[0]) / (2 * torch.pi) % 1
    channels = torch.stack([hue, (flow.norm(dim=0) / longest).clamp(max=1), valid.float()])
    bands = [Image.fromarray(band) for band in (channels * 255).byte().numpy()]
    return Image.merge("HSV", bands).convert("RGB")
