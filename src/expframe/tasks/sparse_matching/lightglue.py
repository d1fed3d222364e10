"""LightGlue (Lindenberger et al., ICCV 2023), with its early stop and without its point pruning."""

import math
from collections.abc import Iterator

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from expframe import Batch, InputError
from expframe.tasks.sparse_matching.assignment import MASKED, Matches, fill_padding_, mutual_matches
from expframe.tasks.sparse_matching.layers import (
    FIXED_OPTIONS,
    Comparison,
    Embedding,
    attend,
    init_small,
    split_heads,
)
from expframe.utils.constraints import Probability, ProbabilityBelowOne


class _Update(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.merge = nn.Linear(width, width)
        self.hidden = nn.Sequential(nn.Linear(2 * width, 2 * width), nn.LayerNorm(2 * width))
        self.last = nn.Linear(2 * width, width)

    def forward(self, features: Tensor, message: Tensor) -> Tensor:
        hidden = self.hidden(torch.cat([features, self.merge(message)], dim=-1))
        update: Tensor = self.last(F.gelu(hidden))
        return features + update


class _Layer(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.within, self.within_update = nn.Linear(width, 3 * width), _Update(width)
        self.across_key, self.across_value = nn.Linear(width, width), nn.Linear(width, width)
        self.across_update = _Update(width)

    def forward(self, features: Tensor, angles: Tensor, mask: Tensor) -> Tensor:
        query, key, value = (split_heads(t, self.heads) for t in self.within(features).chunk(3, -1))
        message = attend(_apply_rotary(query, angles), _apply_rotary(key, angles), value, mask)
        features = self.within_update(features, message)

        keys, values = self.across_key(features), self.across_value(features)
        query, key, value = (
            split_heads(t, self.heads) for t in (keys, keys.flip(1), values.flip(1))
        )
        updated: Tensor = self.across_update(features, attend(query, key, value, mask.flip(1)))
        return updated


def _apply_rotary(heads: Tensor, angles: Tensor) -> Tensor:
    """The rotary position encoding, by which attention depends only on relative positions."""
    even, odd = heads.unflatten(-1, (-1, 2)).unbind(-1)
    cos, sin = angles.cos(), angles.sin()
    return torch.stack([even * cos - odd * sin, even * sin + odd * cos], dim=-1).flatten(-2)


class _Assignment(nn.Module):
    def __init__(self, width: int, descriptor_start: bool) -> None:
        super().__init__()
        self.comparison = Comparison(width, descriptor_start, product_scale=width**-0.5)
        self.matchability = nn.Linear(width, 1)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        scores = fill_padding_(self.comparison(features, mask)[1], mask, MASKED)
        logits = self.matchability(features)[..., 0].float()
        matchable, unmatchable = F.logsigmoid(logits), F.logsigmoid(-logits)
        inner = scores.log_softmax(dim=2) + scores.log_softmax(dim=1)
        inner.add_(matchable[:, 0, :, None]).add_(matchable[:, 1, None, :])
        rows = torch.cat([fill_padding_(inner, mask, MASKED), unmatchable[:, 0, :, None]], dim=2)
        return torch.cat([rows, F.pad(unmatchable[:, 1, None, :], (0, 1))], dim=1)


class LightGlue(nn.Module):
    """With `descriptor_start`, the untrained network matches by the descriptors' distances. A pair
    stops at the first layer at which over `stop_share` of its keypoints are confident."""

    fixed_options = FIXED_OPTIONS

    def __init__(
        self,
        descriptor_size: PositiveInt = 256,
        width: PositiveInt = 256,
        layers: PositiveInt = 9,
        heads: PositiveInt = 4,
        min_confidence: ProbabilityBelowOne = 0.1,
        stop_share: Probability = 0.95,
        descriptor_start: bool = False,
        use_scale_and_orientation: bool = False,
    ) -> None:
        super().__init__()
        if width % (2 * heads):
            raise ValueError(f"Twice the {heads} heads do not divide a width of {width}.")
        self.min_confidence, self.stop_share = min_confidence, stop_share
        self.extra_inputs = ("scales", "orientations") if use_scale_and_orientation else ()
        self.descriptor_start, self.heads = descriptor_start, heads
        self.embedding = Embedding(descriptor_size, width, descriptor_start)
        self.angles = nn.Linear(2 + len(self.extra_inputs), width // heads // 2, bias=False)
        nn.init.normal_(self.angles.weight)
        self.layers = nn.ModuleList(_Layer(width, heads) for _ in range(layers))
        self.assignments = nn.ModuleList(
            _Assignment(width, descriptor_start) for _ in range(layers)
        )
        self.confidences = nn.ModuleList(nn.Linear(width, 1) for _ in range(layers - 1))
        if descriptor_start:
            init_small(*(module.last for module in self.modules() if isinstance(module, _Update)))

    def forward(self, batch: Batch) -> dict[str, Tensor | list[Tensor]]:
        """`log_assignment` (pairs, N + 1, N + 1), the `earlier_assignments` of the other layers,
        and those layers' `confidences` (pairs, 2, N) as logits."""
        states = list(self._layer_outputs(batch))
        *earlier, last = (
            head(state, batch["mask"]) for head, state in zip(self.assignments, states, strict=True)
        )
        heads = zip(self.confidences, states, strict=False)
        confidences = [head(state.detach())[..., 0] for head, state in heads]
        return {"log_assignment": last, "earlier_assignments": earlier, "confidences": confidences}

    def match(self, batch: Batch) -> Matches:
        mask = batch["mask"]
        partners = torch.full_like(mask[:, 0], -1, dtype=torch.long)
        confidence = torch.zeros_like(mask[:, 0], dtype=torch.float32)
        is_running = mask.new_ones(mask.shape[0])
        may_skip = not torch.compiler.is_exporting()  # a graph has no branches, and runs all layers
        for number, state in enumerate(self._layer_outputs(batch)):
            stops = is_running & self._can_stop(number, state, mask)
            if may_skip and not stops.any():
                continue
            log_assignment = self.assignments[number](state, mask)
            matches, scores = mutual_matches(log_assignment, self.min_confidence)
            partners = matches.where(stops[:, None], partners)
            confidence = scores.where(stops[:, None], confidence)
            is_running = is_running & ~stops
            if may_skip and not is_running.any():
                break
        return partners, confidence

    def _layer_outputs(self, batch: Batch) -> Iterator[Tensor]:
        features = self.embedding(batch)
        if not batch.keys() >= {*self.extra_inputs}:
            raise InputError(
                "model.use_scale_and_orientation needs features that have both, as SIFT's do. "
                "Change it or task.features."
            )
        inputs = [2 * batch["positions"], *(batch[key][..., None] for key in self.extra_inputs)]
        angles = self.angles(torch.cat(inputs, dim=-1)).flatten(0, 1)[:, None]
        for layer in self.layers:
            features = layer(features, angles, batch["mask"])
            yield features

    def _can_stop(self, layer: int, state: Tensor, mask: Tensor) -> Tensor:
        if layer == len(self.confidences):
            return mask.new_ones(mask.shape[0])
        threshold = 0.8 + 0.1 * math.exp(-4 * layer / len(self.layers))
        confident: Tensor = (self.confidences[layer](state)[..., 0].sigmoid() > threshold) & mask
        return confident.sum(dim=(1, 2)) > self.stop_share * mask.sum(dim=(1, 2))
