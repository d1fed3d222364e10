"""The seeded graph matcher (Chen et al., ICCV 2021), whose attention is linear in the keypoints."""

from typing import Any

import torch
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import Tensor, nn

from expframe import Batch
from expframe.tasks.sparse_matching.assignment import (
    SINKHORNS,
    Matches,
    SinkhornKind,
    descriptor_distances,
    mutual_matches,
)
from expframe.tasks.sparse_matching.layers import (
    FIXED_OPTIONS,
    START_DUSTBIN,
    AttentionUnit,
    Comparison,
    Embedding,
    Mlp,
    init_small,
    keypoint_inputs,
)
from expframe.tasks.sparse_matching.masked_norm import MaskedBatchNorm
from expframe.tasks.sparse_matching.seeds import Seeds, SeedSelector
from expframe.utils.constraints import ProbabilityBelowOne
from expframe.utils.tensors import constant


class _InlierClassifier(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.shortcut = nn.Linear(width, 1)
        self.norms = nn.ModuleList(MaskedBatchNorm(width) for _ in range(2))
        self.linears = nn.ModuleList([nn.Linear(width, width), nn.Linear(width, 1)])

    def forward(self, joined: Tensor, mask: Tensor) -> Tensor:
        """Inlier logits (pairs, k), from the concatenated features of each seed's two keypoints."""
        weights = (mask / mask.sum(dim=1, keepdim=True).clamp(min=1))[..., None]
        features = joined
        for norm, linear in zip(self.norms, self.linears, strict=True):
            centred = features - (features * weights).sum(dim=1, keepdim=True)
            variance = (centred.square() * weights).sum(dim=1, keepdim=True)
            features = linear(norm(centred * (variance + 1e-3).rsqrt(), mask).relu())
        logits: Tensor = features + self.shortcut(joined)
        return logits[..., 0].float()


class _SeededLayer(nn.Module):
    def __init__(self, width: int, heads: int, radii: tuple[float, ...] | None) -> None:
        super().__init__()
        self.radii = radii
        self.pool, self.across, self.within, self.unpool = (
            AttentionUnit(width, heads) for _ in range(4)
        )
        self.fuse = Mlp(2 * width, 2 * width, 2 * width)
        self.classifier = _InlierClassifier(2 * width)

    def forward(
        self, features: Tensor, keypoints: Tensor, mask: Tensor, seeds: Seeds
    ) -> tuple[Tensor, Tensor]:
        """The updated features, and each seed's inlier logit."""
        seed_mask, anchors = seeds.mask_per_image, seeds.gather(keypoints)
        tokens = self.pool(seeds.gather(features), seed_mask, features, mask)
        tokens = torch.stack(self.fuse(_concat_images(tokens), seeds.mask).chunk(2, dim=-1), dim=1)
        tokens = self.across(tokens, seed_mask, tokens.flip(1), seed_mask)
        bias = self._distance_bias(anchors, anchors, seed_mask.float())
        tokens = self.within(tokens, seed_mask, tokens, seed_mask, bias=bias)
        logits = self.classifier(_concat_images(tokens), seeds.mask)
        weights = logits.sigmoid()[:, None] * seed_mask
        bias = self._distance_bias(keypoints, anchors, weights)
        return self.unpool(features, mask, tokens, seed_mask, weights, bias), logits

    @torch.no_grad()
    def _distance_bias(self, points: Tensor, anchors: Tensor, weights: Tensor) -> Tensor | None:
        """An attention bias (pairs, 2, heads, points, k) towards the likely inliers near each
        point. Radii are in units of the seeds' spacing, so rotation and zoom do not change it."""
        if self.radii is None:
            return None
        total = weights.sum(dim=2, keepdim=True).clamp(min=1)
        centre = (anchors * weights[..., None]).sum(dim=2, keepdim=True) / total[..., None]
        spread = ((anchors - centre).square().sum(dim=3) * weights).sum(dim=2, keepdim=True) / total
        spacing = (spread / total).clamp(min=1)[..., None, None]  # squared, as the distances are
        dx, dy = (points[..., :, None, n] - anchors[..., None, :, n] for n in (0, 1))
        squares = dx.square_().addcmul_(dy, dy)[:, :, None]
        radii = constant(self.radii, squares.device, squares.dtype)[:, None, None]
        # A heavy tail: far from all seeds, a Gaussian would attend only to the nearest.
        falloff = (squares / (8 * radii**2 * spacing)).add_(1).log_().mul_(-4)
        return falloff.add_(weights.clamp(min=1e-6).log()[:, :, None, None])


def _concat_images(features: Tensor) -> Tensor:
    return torch.cat(features.unbind(1), dim=-1)


class Sgm(nn.Module):
    """Two options are not in the paper, and let a short training work. With `descriptor_start`, the
    untrained network matches by the descriptors' distances. With `attention_radii`, one for each
    head, keypoints attend mostly to the seeds near them."""

    fixed_options = FIXED_OPTIONS

    def __init__(
        self,
        descriptor_size: PositiveInt = 128,
        width: PositiveInt = 128,
        layers: PositiveInt = 9,
        heads: PositiveInt = 4,
        use_scores: bool = False,
        reseed_before: tuple[PositiveInt, ...] = (6,),
        seeds: PositiveInt = 128,
        eval_seeds: PositiveInt = 256,
        seed_radius: NonNegativeFloat = 0.01,
        min_ratio: PositiveFloat = 1.0,
        eval_min_ratio: PositiveFloat = 1.11,
        min_reseed_confidence: ProbabilityBelowOne = 0.1,
        detach_steps: NonNegativeInt = 140_000,
        reseed_iterations: PositiveInt = 10,
        sinkhorn_iterations: PositiveInt = 100,
        min_confidence: ProbabilityBelowOne = 0.2,
        descriptor_start: bool = False,
        attention_radii: tuple[PositiveFloat, ...] | None = None,
        sinkhorn: SinkhornKind = "balanced",
    ) -> None:
        super().__init__()
        if any(layer >= layers for layer in reseed_before):
            raise ValueError(f"reseed_before must name layers below {layers}, counted from 0.")
        if attention_radii is not None and len(attention_radii) != heads:
            raise ValueError(f"attention_radii needs a radius for each of the {heads} heads.")
        self.use_scores, self.reseed_before = use_scores, sorted(set(reseed_before))
        self.seeds, self.eval_seeds, self.seed_radius = seeds, eval_seeds, seed_radius
        self.min_ratio, self.eval_min_ratio = min_ratio, eval_min_ratio
        self.min_reseed_confidence, self.min_confidence = min_reseed_confidence, min_confidence
        self.reseed_iterations, self.sinkhorn_iterations = reseed_iterations, sinkhorn_iterations
        self.detach_steps, self.attention_radii = detach_steps, attention_radii
        self.sinkhorn = sinkhorn
        self.descriptor_start, self.heads = descriptor_start, heads

        self.embedding = Embedding(descriptor_size, width, descriptor_start)
        self.position_encoder = Mlp(2 + use_scores, 32, 64, 128, 256, width)
        blocks = [_SeededLayer(width, heads, attention_radii) for _ in range(layers)]
        self.layers = nn.ModuleList(blocks)
        self.reseed_comparison = Comparison(width, descriptor_start) if reseed_before else None
        self.comparison = Comparison(width, descriptor_start)
        dustbins = torch.tensor([2.0] * len(self.reseed_before) + [1.5])
        if descriptor_start:
            dustbins.fill_(START_DUSTBIN)
            init_small(self.position_encoder.last, *(block.unpool.update.last for block in blocks))
        self.dustbins = nn.Parameter(dustbins)

    def forward(self, batch: Batch, keep_earlier: bool = True) -> dict[str, Any]:
        """`log_assignment` (pairs, N + 1, N + 1), the `earlier_assignments` that gave new seeds,
        and `seeds`: each layer's `Seeds` with their logits."""
        mask, keypoints, sinkhorn = batch["mask"], batch["keypoints"], SINKHORNS[self.sinkhorn]
        positions = keypoint_inputs(batch, self.use_scores)
        features = self.embedding(batch) + self.position_encoder(positions, mask)
        seeds = self._first_seeds(batch)

        earlier: list[Tensor] = []
        seeds_with_logits = []
        for number, layer in enumerate(self.layers):
            if self.reseed_comparison is not None and number in self.reseed_before:
                features, scores = self.reseed_comparison(features, mask)
                dustbin = self.dustbins[self.reseed_before.index(number)]
                scores = sinkhorn(scores, dustbin, mask, self.reseed_iterations)
                seeds = self._new_seeds(scores.detach()[:, :-1, :-1], batch)
                if keep_earlier:
                    earlier.append(scores)
                del scores  # N x N values
                if batch.get("step", self.detach_steps) < self.detach_steps:
                    features = features.detach()
            features, logits = layer(features, keypoints, mask, seeds)
            seeds_with_logits.append((seeds, logits))
        _, scores = self.comparison(features, mask)
        return {
            "log_assignment": sinkhorn(scores, self.dustbins[-1], mask, self.sinkhorn_iterations),
            "earlier_assignments": earlier,
            "seeds": seeds_with_logits,
        }

    def match(self, batch: Batch) -> Matches:
        output = self(batch, keep_earlier=False)
        return mutual_matches(output["log_assignment"], self.min_confidence)

    def _first_seeds(self, batch: Batch) -> Seeds:
        """By the ratio test."""
        distances = descriptor_distances(batch["descriptors"], batch["mask"])
        nearest, second = distances.topk(2, dim=2, largest=False).values.unbind(2)
        select = self._seed_selector(self.min_ratio if self.training else self.eval_min_ratio)
        return select(distances.neg_(), second / nearest, batch["keypoints"], batch["mask"])

    def _new_seeds(self, scores: Tensor, batch: Batch) -> Seeds:
        select = self._seed_selector(self.min_reseed_confidence)
        return select(scores, scores.amax(dim=2).exp(), batch["keypoints"], batch["mask"])

    def _seed_selector(self, min_quality: float) -> SeedSelector:
        count = self.seeds if self.training else self.eval_seeds
        return SeedSelector(count, min_quality, self.seed_radius, pad_with_rejected=self.training)
