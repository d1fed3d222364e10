"""Layers on padded keypoints, (..., N, channels), whose results do not depend on the padding.

With `descriptor_start`, they are initialised so that the untrained network matches by the distances
between descriptors.
"""

import math
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from expframe import Batch, InputError
from expframe.tasks.sparse_matching.assignment import MASKED, has_no_padding
from expframe.tasks.sparse_matching.masked_norm import MaskedBatchNorm
from expframe.utils.device import full_precision

_START_TEMPERATURE = 40.0
_START_RESIDUAL = 0.1
START_DUSTBIN = -3.0
FIXED_OPTIONS = ("descriptor_start", "heads")


class Mlp(nn.Module):
    """Linear layers, with BatchNorm and ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__()
        self.hidden = nn.ModuleList(nn.Linear(*pair) for pair in pairwise(widths[:-1]))
        self.norms = nn.ModuleList(MaskedBatchNorm(width) for width in widths[1:-1])
        self.last = nn.Linear(widths[-2], widths[-1])

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        for linear, norm in zip(self.hidden, self.norms, strict=True):
            features = norm(linear(features), mask).relu_()
        output: Tensor = self.last(features)
        return output


def split_heads(features: Tensor, heads: int) -> Tensor:
    """(pairs, 2, N, C) as (pairs * 2, heads, N, C / heads)"""
    return torch.unflatten(features.flatten(0, 1), 2, (heads, -1)).transpose(1, 2)


def attend(
    query: Tensor, key: Tensor, value: Tensor, key_mask: Tensor, bias: Tensor | None = None
) -> Tensor:
    """Attention over split heads, returned as (pairs, 2, N, C). It is 0 if every key is masked."""
    bias = None if bias is None else bias.flatten(0, 1).to(query)
    if has_no_padding(key_mask):
        message = F.scaled_dot_product_attention(query, key, value, bias)
    else:
        is_real = key_mask.flatten(0, 1)[:, None, None]
        padding = torch.where(is_real, 0.0, MASKED).to(query)
        bias = padding if bias is None else bias + padding
        message = F.scaled_dot_product_attention(query, key, value, bias)
        message = message * is_real.any(dim=3, keepdim=True)
    return torch.unflatten(message.transpose(1, 2).flatten(2), 0, (-1, 2))


class AttentionUnit(nn.Module):
    """A residual update of `features` by attention over `source`."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        if width % heads:
            raise ValueError(f"{heads} heads do not divide a width of {width}.")
        self.heads = heads
        self.query, self.key, self.value, self.merge = (nn.Linear(width, width) for _ in range(4))
        self.update = Mlp(2 * width, 2 * width, width)

    def forward(
        self,
        features: Tensor,
        mask: Tensor,
        source: Tensor,
        source_mask: Tensor,
        weights: Tensor | None = None,
        bias: Tensor | None = None,
    ) -> Tensor:
        """`weights` scale the source's values, and `bias` is added to the attention's logits."""
        values = self.value(source) if weights is None else self.value(source) * weights[..., None]
        query, key, value = (
            split_heads(part, self.heads)
            for part in (self.query(features), self.key(source), values)
        )
        message = self.merge(attend(query, key, value, source_mask, bias))
        update: Tensor = self.update(torch.cat([features, message], dim=-1), mask)
        return features + update


class Embedding(nn.Module):
    """Projects descriptors to the network's width. With `descriptor_start` their values are scaled
    to about 1, so that the optimiser's first steps do not swamp them."""

    def __init__(self, descriptor_size: int, width: int, descriptor_start: bool) -> None:
        super().__init__()
        self.descriptor_size = descriptor_size
        self.gain = math.sqrt(width) if descriptor_start else 1
        self.projection = None if descriptor_size == width else nn.Linear(descriptor_size, width)
        if self.projection is not None and descriptor_start:
            ratio = min(1, width / descriptor_size)
            nn.init.orthogonal_(self.projection.weight, gain=ratio**-0.5)
            nn.init.zeros_(self.projection.bias)

    def forward(self, batch: Batch) -> Tensor:
        descriptors: Tensor = batch["descriptors"]
        if (found := descriptors.shape[-1]) != self.descriptor_size:
            raise InputError(
                f"The descriptors have {found} values, and the model takes {self.descriptor_size}. "
                f"Change task.features, or train with model.descriptor_size={found}."
            )
        descriptors = descriptors * self.gain
        return descriptors if self.projection is None else self.projection(descriptors)


class Comparison(nn.Module):
    """Projects both images' features, and scores each keypoint against each of the other image: by
    their product, or for a `descriptor_start` by their squared distance."""

    def __init__(self, width: int, descriptor_start: bool, product_scale: float = 1) -> None:
        super().__init__()
        self.projection, self.by_distance = nn.Linear(width, width), descriptor_start
        self.scale = _START_TEMPERATURE / width if descriptor_start else product_scale
        if descriptor_start:
            nn.init.eye_(self.projection.weight)
            nn.init.zeros_(self.projection.bias)

    def forward(self, features: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """The projected features, and the scores (pairs, N, N)."""
        projected = self.projection(features)
        with full_precision(features.device):
            first, second = projected.float().unbind(1)
            scores = (self.scale * first) @ second.mT
            if self.by_distance:
                half_norms = self.scale / 2 * projected.float().square().sum(dim=-1)
                # Sinkhorn divides a match's odds by the number of matches. Scores of at most 0
                # cannot make up for that, so the log of the number of keypoints is added.
                log_count = mask.sum(dim=2).amin(dim=1).clamp(min=1).log()[:, None, None]
                half_norms = half_norms - log_count / 2
                scores.sub_(half_norms[:, 0, :, None]).sub_(half_norms[:, 1, None, :])
        return projected, scores


@torch.no_grad()
def init_small(*last_layers: nn.Linear) -> None:
    """Scales down the last layers of residual branches, so that the descriptors pass through."""
    for layer in last_layers:
        layer.weight *= _START_RESIDUAL
        layer.bias.zero_()


def keypoint_inputs(batch: Batch, use_scores: bool) -> Tensor:
    """The position encoder's input: each keypoint's position, and optionally its score."""
    positions: Tensor = batch["positions"]
    return torch.cat([positions, batch["scores"][..., None]], dim=-1) if use_scores else positions
