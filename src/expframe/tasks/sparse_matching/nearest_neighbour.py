"""Nearest-neighbour matching of descriptors, with no weights to train."""

from typing import Annotated

from pydantic import Field
from torch import nn

from expframe import Batch
from expframe.tasks.sparse_matching.assignment import Matches, best_partners, descriptor_distances


class NearestNeighbour(nn.Module):
    """With `ratio`, a match must be nearer than that share of the second nearest (Lowe, 2004)."""

    def __init__(
        self, ratio: Annotated[float, Field(gt=0, le=1)] | None = 0.8, mutual: bool = True
    ) -> None:
        super().__init__()
        self.ratio, self.mutual = ratio, mutual

    def match(self, batch: Batch) -> Matches:
        mask = batch["mask"]
        distances = descriptor_distances(batch["descriptors"], mask)
        _, partners, is_mutual = best_partners(-distances)
        nearest, second = distances.topk(2, dim=2, largest=False).values.unbind(2)
        is_kept = mask[:, 0] & mask[:, 1].any(dim=1, keepdim=True)
        if self.mutual:
            is_kept &= is_mutual
        if self.ratio is not None:
            is_kept &= nearest < self.ratio * second
        return partners.where(is_kept, -1), 1 - nearest / second
