"""Choosing a few likely and well-spread matches, through which SGM passes its messages."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from expframe.tasks.sparse_matching.assignment import best_partners
from expframe.utils.device import full_precision

_EXTRA_SEEDS = 2
_BLOCK_ROWS = 128


@dataclass(frozen=True)
class Seeds:
    indices: Tensor
    """(pairs, 2, k): each seed's keypoint in either image."""
    mask: Tensor
    """(pairs, k): false on padding."""

    @property
    def mask_per_image(self) -> Tensor:
        return self.mask[:, None].expand_as(self.indices)

    def gather(self, values: Tensor) -> Tensor:
        """From (pairs, 2, N, C) to (pairs, 2, k, C)."""
        return values.gather(2, self.indices[..., None].expand(-1, -1, -1, values.shape[3]))


@dataclass(frozen=True)
class SeedSelector:
    count: int
    min_quality: float
    radius: float
    """For non-maximum suppression, as a share of the mean distance between keypoints."""
    pad_with_rejected: bool
    """Whether rejected proposals fill up to `count`, as in training."""

    @torch.no_grad()
    def __call__(self, scores: Tensor, quality: Tensor, keypoints: Tensor, mask: Tensor) -> Seeds:
        """Each keypoint of the first image proposes its best partner by `scores` (pairs, N, N), and
        that proposal has a `quality` (pairs, N) above 0."""
        _, partners, is_mutual = best_partners(scores)
        is_real = mask[:, 0] & mask[:, 1].any(dim=1, keepdim=True)
        strength = quality.where(is_mutual & is_real, -1)
        ends = (keypoints[:, 0], keypoints[:, 1].gather(1, partners[..., None].expand(-1, -1, 2)))
        rivals = torch.maximum(*(self._strongest_near(end, strength, is_real) for end in ends))
        is_accepted = (strength >= rivals) & (strength >= self.min_quality)

        # Rejected proposals rank last, by quality: ranking by index would depend on the order.
        rank = torch.where(is_accepted, quality, -1 / quality.clamp(min=1e-30))
        count = torch.sym_min(self.count, rank.shape[1])  # an export leaves the keypoints free
        chosen = rank.where(is_real, -torch.inf).topk(count).indices
        is_seed = is_real.gather(1, chosen)
        if not self.pad_with_rejected:
            limit = is_accepted.sum(dim=1, keepdim=True) + _EXTRA_SEEDS
            is_seed &= torch.arange(chosen.shape[1], device=chosen.device) < limit
        return Seeds(torch.stack([chosen, partners.gather(1, chosen)], dim=1), is_seed)

    def _strongest_near(self, points: Tensor, strength: Tensor, is_real: Tensor) -> Tensor:
        """For each point, the greatest strength within the radius, or else 0."""
        with full_precision(points.device):
            x, y = points.permute(2, 0, 1).contiguous()
            weights = is_real / is_real.sum(dim=1, keepdim=True).clamp(min=1)

            def distances() -> Iterator[Tensor]:
                for xs, ys in zip(_row_blocks(x), _row_blocks(y), strict=True):
                    dx, dy = xs[:, :, None] - x[:, None], ys[:, :, None] - y[:, None]
                    yield dx.square_().addcmul_(dy, dy).sqrt_()

            means = torch.cat([block @ weights[:, :, None] for block in distances()], dim=1)
            radius = self.radius * (weights[:, None] @ means)
            # In place and in floats, which is several times faster than with a mask.
            near = (block.lt_(radius).mul_(strength[:, None]) for block in distances())
            return torch.cat([block.amax(dim=2) for block in near], dim=1)


def _row_blocks(values: Tensor) -> Sequence[Tensor]:
    """On a CPU, what is computed from a block stays in the processor's cache."""
    is_whole = not values.is_cpu or torch.compiler.is_compiling()
    return [values] if is_whole else values.split(_BLOCK_ROWS, dim=1)
