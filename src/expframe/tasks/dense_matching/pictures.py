"""Flow in colour: its hue is the direction, and its saturation the length."""

import torch
from PIL import Image
from torch import Tensor

from expframe.data.drawing import side_by_side, to_picture
from expframe.tasks.dense_matching.flow import warp

_LEAST_WIDTH = 160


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
        shown, known = [*flows.values()][-1]
        panels["source, warped"] = to_picture(warp(source[None], shown[None])[0] * known)
        first, known = next(iter(flows.values()))
        longest = max(float((first * known).norm(dim=0).max()), 1e-3)
        panels |= {
            f"{name}, to {longest:.3g} px": _coloured(*f, longest) for name, f in flows.items()
        }
    if prediction is not None and "confidence" in prediction:
        most = max(float(prediction["confidence"].max()), 1e-6)
        panels[f"confidence, to {most:.2f}"] = to_picture(prediction["confidence"][None] / most)
    zoom = -(-_LEAST_WIDTH // target.shape[2])
    return side_by_side(
        {t: p.resize((p.width * zoom, p.height * zoom)) for t, p in panels.items()}, 3
    )


def _coloured(flow: Tensor, known: Tensor, longest: float) -> Image.Image:
    hue = torch.atan2(flow[1], flow[0]) / (2 * torch.pi) % 1
    channels = torch.stack([hue, (flow.norm(dim=0) / longest).clamp(max=1), known.float()])
    bands = [Image.fromarray(band) for band in (channels * 255).byte().numpy()]
    return Image.merge("HSV", bands).convert("RGB")
