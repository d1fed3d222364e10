"""From scores between two sets of keypoints to matches. `mask` is (pairs, 2, N)."""

from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from expframe.utils.device import full_precision

MASKED = -1e4
"""The score of padding. Infinity would make NaNs where a whole row is padding."""

_ITERATIONS_PER_ABSORPTION = 8
_SGMNET_EPSILON = 1e-8

Matches = tuple[Tensor, Tensor]
"""Two tensors (pairs, N): each keypoint's match in the second image or -1, and its confidence."""


def pair_mask(mask: Tensor) -> Tensor:
    return mask[:, 0, :, None] & mask[:, 1, None, :]


def sinkhorn(scores: Tensor, dustbin: Tensor, mask: Tensor, iterations: int) -> Tensor:
    """Log probabilities (pairs, N + 1, N + 1), with the dustbins last (Sarlin et al., CVPR 2020).

    A keypoint has a mass of 1, and a dustbin as much as the other image has keypoints. Most
    iterations only update scaling vectors, which is much cheaper than a log-sum-exp. These are
    absorbed into the log couplings before they can overflow (Schmitzer, 2019).
    """
    with full_precision(scores.device):
        masses = torch.cat([mask, mask.sum(dim=2, keepdim=True).flip(1)], dim=2).float()
        is_absent = masses == 0
        couplings = F.pad(scores.float() - dustbin, (0, 1, 0, 1))
        couplings = couplings.masked_fill(~pair_mask(~is_absent), MASKED)
        rows, columns = masses[:, 0, :, None], masses[:, 1, None, :]
        no_row, no_column = is_absent[:, 0, :, None], is_absent[:, 1, None, :]
        for done in range(0, iterations, _ITERATIONS_PER_ABSORPTION):
            couplings = couplings + _log_scaling(couplings, rows, no_row, dim=2)
            couplings = couplings + _log_scaling(couplings, columns, no_column, dim=1)
            kernel = couplings.exp()
            u, v = torch.ones_like(rows), torch.ones_like(columns)
            for _ in range(1, min(_ITERATIONS_PER_ABSORPTION, iterations - done)):
                u = (rows + no_row) / ((v @ kernel.mT).mT + no_row)
                v = (columns + no_column) / (u.mT @ kernel + no_column)
            couplings = couplings + u.log() + v.log()
        return couplings


def sinkhorn_of_sgmnet(scores: Tensor, dustbin: Tensor, mask: Tensor, iterations: int) -> Tensor:
    """As SGMNet's weights were trained. A dustbin's mass is one more than its own image has
    keypoints, so with unequal counts the two totals differ, and the iterations never converge."""
    with full_precision(scores.device):
        masses = torch.cat([mask, mask.sum(dim=2, keepdim=True) + 1], dim=2).float()
        couplings = F.pad(scores.float() - dustbin, (0, 1, 0, 1))
        kernel = couplings.masked_fill(~pair_mask(masses > 0), -1e30).softmax(dim=2)
        rows, columns = masses[:, 0, :, None], masses[:, 1, None, :]
        u, v = rows.sign(), columns.sign()
        for _ in range(iterations):
            u = rows / ((v @ kernel.mT).mT + _SGMNET_EPSILON)
            v = columns / (u.mT @ kernel + _SGMNET_EPSILON)
        return (kernel * u * v).clamp(min=1e-30).log()


SinkhornKind = Literal["balanced", "sgmnet"]
SINKHORNS = {"balanced": sinkhorn, "sgmnet": sinkhorn_of_sgmnet}


def _log_scaling(couplings: Tensor, masses: Tensor, is_absent: Tensor, dim: int) -> Tensor:
    log_masses = masses.clamp(min=1).log()
    return (log_masses - couplings.logsumexp(dim, keepdim=True)).masked_fill(is_absent, 0)


def best_partners(scores: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each row's best score, its column, and whether that column's best row is this one."""
    best, partners = scores.max(dim=2)
    rows = torch.arange(scores.shape[1], device=scores.device)
    return best, partners, scores.max(dim=1).indices.gather(1, partners) == rows


def mutual_matches(log_assignment: Tensor, min_confidence: float) -> Matches:
    best, partners, is_mutual = best_partners(log_assignment[:, :-1, :-1])
    confidence = best.exp()
    return partners.where(is_mutual & (confidence > min_confidence), -1), confidence


def descriptor_distances(descriptors: Tensor, mask: Tensor) -> Tensor:
    """(pairs, N, N) between descriptors of length 1. Padding is far from everything."""
    with full_precision(descriptors.device):
        squares = 2 - 2 * descriptors[:, 0] @ descriptors[:, 1].mT
    return squares.clamp(min=1e-12).sqrt().masked_fill(~pair_mask(mask), -MASKED)
