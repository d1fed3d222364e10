"""Loss terms for sparse matching. A mean over no keypoints is 0."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from expframe import Batch, InputError
from expframe.tasks.sparse_matching.labels import UNMATCHABLE
from expframe.tasks.sparse_matching.seeds import Seeds
from expframe.utils.device import float64_device

Output = Mapping[str, Any]


def _masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    """One mean for each pair."""
    return values.where(mask, 0).flatten(1).sum(1) / mask.flatten(1).sum(1).clamp(min=1)


def _assignment_nll(log_assignment: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean negative log likelihood (NLL) of the true matches, and each keypoint's NLL of having
    no match (pairs, 2, N)."""
    at_partner = log_assignment[:, :-1].gather(2, labels[:, 0, :, None].clamp(min=0))[..., 0]
    at_dustbin = torch.stack([log_assignment[:, :-1, -1], log_assignment[:, -1, :-1]], dim=1)
    return _masked_mean(-at_partner, labels[:, 0] >= 0), -at_dustbin


class Assignment(nn.Module):
    """The NLL of the true matches, plus half that of each image's unmatchable keypoints. It is
    computed for the `final` assignment, or summed over the `earlier` ones."""

    def __init__(self, of: Literal["final", "earlier"] = "final") -> None:
        super().__init__()
        self.of = of

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        labels, total = batch["labels"], output["log_assignment"].new_zeros(len(batch["labels"]))
        is_final = self.of == "final"
        assignments = [output["log_assignment"]] if is_final else output["earlier_assignments"]
        for assignment in assignments:
            matched, unmatched = _assignment_nll(assignment, labels)
            is_unmatchable = labels == UNMATCHABLE
            first, second = (_masked_mean(unmatched[:, n], is_unmatchable[:, n]) for n in (0, 1))
            total = total + matched + (first + second) / 2
        loss: Tensor = total
        return loss


class SeedInliers(nn.Module):
    """SGM's loss: the balanced cross-entropy of the seeds' inlier logits, averaged over layers. The
    paper also divides it by the number of seeds, so its weight of 250 is 1.95 here."""

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        layers, losses = output["seeds"], []
        inliers = self._is_inlier([seeds for seeds, _ in layers], batch)
        for (seeds, logits), is_inlier in zip(layers, inliers, strict=True):
            inlier_loss = _masked_mean(F.softplus(-logits), seeds.mask & is_inlier)
            outlier_loss = _masked_mean(F.softplus(logits), seeds.mask & ~is_inlier)
            losses.append((inlier_loss + outlier_loss) / 2)
        return torch.stack(losses).mean(dim=0)

    def _is_inlier(self, layers: Sequence[Seeds], batch: Batch) -> Sequence[Tensor]:
        if any(geometry is None for geometry in batch["geometry"]):
            raise InputError("Seeds are judged by a sample's 'homography' or 'pose'. Add one.")
        ends = torch.cat([seeds.gather(batch["keypoints"]) for seeds in layers], dim=2)
        pairs = zip(batch["geometry"], ends.to(float64_device(ends.device)), strict=True)
        inliers = torch.stack([geometry.is_inlier(*points) for geometry, points in pairs])
        return torch.split(
            inliers.to(ends.device), [seeds.mask.shape[1] for seeds in layers], dim=1
        )


class EveryLayer(nn.Module):
    """LightGlue's loss: the mean of the matches' NLL and the unmatchable keypoints' NLL, averaged
    over layers."""

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        losses = []
        for assignment in [*output["earlier_assignments"], output["log_assignment"]]:
            matched, unmatched = _assignment_nll(assignment, batch["labels"])
            losses.append((matched + _masked_mean(unmatched, batch["labels"] == UNMATCHABLE)) / 2)
        return torch.stack(losses).mean(dim=0)


class Confidence(nn.Module):
    """LightGlue's loss for early stopping: each layer predicts which of its matches are final."""

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        final = self._best_matches(output["log_assignment"])
        total: Tensor = output["log_assignment"].new_zeros(len(final))
        layers = zip(output["confidences"], output["earlier_assignments"], strict=True)
        for logits, assignment in layers:
            is_final = (self._best_matches(assignment) == final).float()
            errors = F.binary_cross_entropy_with_logits(logits.float(), is_final, reduction="none")
            total = total + _masked_mean(errors, batch["mask"]) / len(output["confidences"])
        return total

    def _best_matches(self, assignment: Tensor) -> Tensor:
        of_rows, of_columns = assignment.detach()[:, :-1], assignment.detach()[:, :, :-1]
        return torch.stack([of_rows.max(dim=2).indices, of_columns.max(dim=1).indices], dim=1)
