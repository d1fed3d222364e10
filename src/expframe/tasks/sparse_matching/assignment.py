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


def has_no_padding(mask: Tensor) -> bool:
    """False where it cannot be known: a GPU's host would wait, and a graph has no branches."""
    return mask.is_cpu and not torch.compiler.is_compiling() and bool(mask.all())


def fill_padding_(scores: Tensor, mask: Tensor, value: float) -> Tensor:
    if has_no_padding(mask):
        return scores
    return scores.masked_fill_(~mask[:, 0, :, None], value).masked_fill_(~mask[:, 1, None], value)


def sinkhorn(scores: Tensor, dustbin: Tensor, mask: Tensor, iterations: int) -> Tensor:
    """Log probabilities (pairs, N + 1, N + 1), with the dustbins last (Sarlin et al., CVPR 2020).

    A keypoint has a mass of 1, and a dustbin as much as the other image has keypoints. Most
    iterations only update scaling vectors, which is much cheaper than a log-sum-exp. These are
    absorbed into the log couplings before they can overflow (Schmitzer, 2019).
    """
    with full_precision(scores.device):
        masses = torch.cat([mask, mask.sum(dim=2, keepdim=True).flip(1)], dim=2).float()
        rows, columns = masses[:, 0, :, None], masses[:, 1, None, :]
        couplings = _with_dustbins(scores, dustbin).masked_fill_(columns == 0, MASKED)
        spare = _spare_like(couplings)
        for left in range(iterations, 0, -_ITERATIONS_PER_ABSORPTION):
            count = min(left, _ITERATIONS_PER_ABSORPTION)
            kernel = torch.softmax(couplings, dim=2, out=spare)
            log_u, log_v = _log_scalings(kernel, rows, columns, count)
            if left > count:  # the next softmax makes up for the rows' scaling
                couplings += log_v
        couplings = torch.log_softmax(couplings, dim=2, out=spare)
        return torch.add(couplings, log_v, out=spare).add_(log_u.masked_fill(rows == 0, MASKED))


def _spare_like(matrix: Tensor) -> Tensor | None:
    """Where no graph keeps them, results take turns in one matrix: the fresh pages of a large one
    cost more than its arithmetic."""
    is_kept = matrix.requires_grad or torch.compiler.is_compiling()
    return None if is_kept else torch.empty_like(matrix)


def _with_dustbins(scores: Tensor, dustbin: Tensor) -> Tensor:
    """Less the dustbin's score, which changes no probability. In place, to spare a copy."""
    rows, columns = (F.pad(dustbin.new_ones(count), (0, 1)) for count in scores.shape[1:])
    return F.pad(scores.float(), (0, 1, 0, 1)).addcmul_(rows[:, None], -dustbin * columns)


def _log_scalings(
    kernel: Tensor, rows: Tensor, columns: Tensor, iterations: int
) -> tuple[Tensor, Tensor]:
    """The kernel's rows each add up to 1. Padding, which has no mass, gets 0."""
    no_row, no_column, u = rows == 0, columns == 0, rows
    v = columns / (u.mT @ kernel + no_column)
    for _ in range(1, iterations):
        u = rows / ((v @ kernel.mT).mT + no_row)
        v = columns / (u.mT @ kernel + no_column)
    return (u + no_row).log(), (v + no_column).log()


def sinkhorn_of_sgmnet(scores: Tensor, dustbin: Tensor, mask: Tensor, iterations: int) -> Tensor:
    """As SGMNet's weights were trained. A dustbin's mass is one more than its own image has
    keypoints, so with unequal counts the two totals differ, and the iterations never converge."""
    with full_precision(scores.device):
        masses = torch.cat([mask, mask.sum(dim=2, keepdim=True) + 1], dim=2).float()
        kernel = fill_padding_(_with_dustbins(scores, dustbin), masses > 0, -1e30).softmax(dim=2)
        rows, columns = masses[:, 0, :, None], masses[:, 1, None, :]
        u, v = rows.sign(), columns.sign()
        for _ in range(iterations):
            u = rows / ((v @ kernel.mT).mT + _SGMNET_EPSILON)
            v = columns / (u.mT @ kernel + _SGMNET_EPSILON)
        return (kernel * u * v).clamp_(min=1e-30).log_()


SinkhornKind = Literal["balanced", "sgmnet"]
SINKHORNS = {"balanced": sinkhorn, "sgmnet": sinkhorn_of_sgmnet}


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
        squares = (-2 * descriptors[:, 0] @ descriptors[:, 1].mT).add_(2)
    return fill_padding_(squares.clamp_(min=1e-12), mask, MASKED**2).sqrt_()
