"""Loss terms for sparse matching. A mean over no keypoints is 0."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from expframe import Batch, InputError
from expframe.tasks.sparse_matching.labels import UNMATCHABLE
from expframe.tasks.sparse_matching.seeds import Seeds

Output = Mapping[str, Any]


def _mean(values: Tensor, chosen: Tensor) -> Tensor:
    """For each pair."""
    return values.where(chosen, 0).flatten(1).sum(1) / chosen.flatten(1).sum(1).clamp(min=1)


def _surprises(log_assignment: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
    """The mean surprise at the true matches, and each keypoint's at its dustbin (pairs, 2, N)."""
    at_partner = log_assignment[:, :-1].gather(2, labels[:, 0, :, None].clamp(min=0))[..., 0]
    at_dustbin = torch.stack([log_assignment[:, :-1, -1], log_assignment[:, -1, :-1]], dim=1)
    return _mean(-at_partner, labels[:, 0] >= 0), -at_dustbin


class Assignment(nn.Module):
    """The surprise at the true matches, plus half that of each image's unmatchable keypoints. It is
    taken of the `final` assignment, or summed over the `earlier` ones."""

    def __init__(self, of: Literal["final", "earlier"] = "final") -> None:
        super().__init__()
        self.of = of

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        labels, total = batch["labels"], output["log_assignment"].new_zeros(len(batch["labels"]))
        is_final = self.of == "final"
        for assignment in [output["log_assignment"]] if is_final else output["earlier_assignments"]:
            matched, alone = _surprises(assignment, labels)
            first, second = (_mean(alone[:, n], labels[:, n] == UNMATCHABLE) for n in (0, 1))
            total = total + matched + (first + second) / 2
        loss: Tensor = total
        return loss


class SeedInliers(nn.Module):
    """SGM's: the balanced cross-entropy of the seeds' weights, as a mean over the layers. The
    paper divides it by the number of seeds as well, so its weight of 250 is 1.95 here."""

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        losses = []
        for seeds, logits in output["seeds"]:
            is_right = self._is_right(seeds, batch)
            right = _mean(F.softplus(-logits), seeds.mask & is_right)
            losses.append((right + _mean(F.softplus(logits), seeds.mask & ~is_right)) / 2)
        return torch.stack(losses).mean(dim=0)

    def _is_right(self, seeds: Seeds, batch: Batch) -> Tensor:
        if any(geometry is None for geometry in batch["geometry"]):
            raise InputError("Seeds are judged by a sample's 'homography' or 'pose'. Add one.")
        ends = seeds.gather(batch["keypoints"]).cpu().numpy()
        verdicts = [known.agrees(*own) for known, own in zip(batch["geometry"], ends, strict=True)]
        return torch.from_numpy(np.stack(verdicts)).to(seeds.mask)


class EveryLayer(nn.Module):
    """LightGlue's: half the surprise at the matches and half at the unmatchable keypoints of both
    images, as a mean over the layers."""

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        losses = []
        for assignment in [*output["earlier_assignments"], output["log_assignment"]]:
            matched, alone = _surprises(assignment, batch["labels"])
            losses.append((matched + _mean(alone, batch["labels"] == UNMATCHABLE)) / 2)
        return torch.stack(losses).mean(dim=0)


class Confidence(nn.Module):
    """LightGlue's: each earlier layer learns whether its choice for a keypoint is already final."""

    def forward(self, output: Output, batch: Batch, step: int) -> Tensor:
        final = self._choices(output["log_assignment"])
        total: Tensor = output["log_assignment"].new_zeros(len(final))
        for logits, assignment in zip(
            output["confidences"], output["earlier_assignments"], strict=True
        ):
            is_final = (self._choices(assignment) == final).float()
            errors = F.binary_cross_entropy_with_logits(logits.float(), is_final, reduction="none")
            total = total + _mean(errors, batch["mask"]) / len(output["confidences"])
        return total

    def _choices(self, assignment: Tensor) -> Tensor:
        of_rows, of_columns = assignment.detach()[:, :-1], assignment.detach()[:, :, :-1]
        return torch.stack([of_rows.max(dim=2).indices, of_columns.max(dim=1).indices], dim=1)
