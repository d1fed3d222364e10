"""A matcher in the style of SuperGlue (Sarlin et al., CVPR 2020), as SGMNet's authors built it."""

import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from expframe import Batch
from expframe.tasks.sparse_matching.assignment import (
    SINKHORNS,
    Matches,
    SinkhornKind,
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
from expframe.utils.constraints import ProbabilityBelowOne


class SuperGlue(nn.Module):
    """With `descriptor_start`, the untrained network matches by the descriptors' distances."""

    fixed_options = FIXED_OPTIONS

    def __init__(
        self,
        descriptor_size: PositiveInt = 128,
        width: PositiveInt = 128,
        layers: PositiveInt = 9,
        heads: PositiveInt = 4,
        use_scores: bool = True,
        sinkhorn_iterations: PositiveInt = 100,
        min_confidence: ProbabilityBelowOne = 0.2,
        descriptor_start: bool = False,
        sinkhorn: SinkhornKind = "balanced",
    ) -> None:
        super().__init__()
        self.use_scores, self.min_confidence = use_scores, min_confidence
        self.sinkhorn, self.sinkhorn_iterations = sinkhorn, sinkhorn_iterations
        self.descriptor_start, self.heads = descriptor_start, heads
        self.embedding = Embedding(descriptor_size, width, descriptor_start)
        self.position_encoder = Mlp(2 + use_scores, 32, 64, 128, 256, width)
        within, across = ([AttentionUnit(width, heads) for _ in range(layers)] for _ in range(2))
        self.within, self.across = nn.ModuleList(within), nn.ModuleList(across)
        self.comparison = Comparison(width, descriptor_start)
        self.dustbin = nn.Parameter(torch.tensor(START_DUSTBIN if descriptor_start else 1.0))
        if descriptor_start:
            init_small(self.position_encoder.last, *(unit.update.last for unit in within + across))

    def forward(self, batch: Batch) -> dict[str, Tensor]:
        """`log_assignment` (pairs, N + 1, N + 1), with the dustbins last."""
        mask, positions = batch["mask"], keypoint_inputs(batch, self.use_scores)
        features = self.embedding(batch) + self.position_encoder(positions, mask)
        for within, across in zip(self.within, self.across, strict=True):
            features = within(features, mask, features, mask)
            features = across(features, mask, features.flip(1), mask.flip(1))
        _, scores = self.comparison(features, mask)
        sinkhorn = SINKHORNS[self.sinkhorn]
        return {"log_assignment": sinkhorn(scores, self.dustbin, mask, self.sinkhorn_iterations)}

    def match(self, batch: Batch) -> Matches:
        return mutual_matches(self(batch)["log_assignment"], self.min_confidence)
