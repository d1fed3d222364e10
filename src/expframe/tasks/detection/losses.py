"""Loss terms for detection."""

from collections.abc import Mapping, Sequence
from typing import Literal

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, NonNegativeInt
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from torchvision.ops import box_convert

from expframe import Batch
from expframe.tasks.detection.default_boxes import decode, encode
from expframe.utils.constraints import Probability
from expframe.utils.tensors import constant


def match(
    boxes: Sequence[Tensor], labels: Sequence[Tensor], defaults: Tensor, min_iou: float = 0.5
) -> tuple[Tensor, Tensor]:
    """Assigns objects to default boxes. Returns each default box's target corners (N, D, 4) and
    class (N, D), counted from 1. A background box gets class 0 and its own corners.

    Every object is forced onto the first of the boxes that it overlaps most. If several objects
    share that box, the largest overlap wins, and then the first object.
    """
    corners = box_convert(defaults, "cxcywh", "xyxy")
    # One more row of padding keeps the shapes valid in a batch without objects.
    objects = F.pad(pad_sequence(list(boxes), batch_first=True), (0, 0, 0, 1))
    classes = F.pad(pad_sequence([label + 1 for label in labels], batch_first=True), (0, 1))
    overlaps = _overlaps(objects, corners)
    best, best_box = overlaps.max(dim=2, keepdim=True)
    overlaps.scatter_(2, best_box, best + 2 * (classes > 0)[..., None])
    priority, assigned = overlaps.max(dim=1)
    is_positive = priority > min_iou
    targets = objects.gather(1, assigned[..., None].expand(-1, -1, 4))
    return targets.where(is_positive[..., None], corners), classes.gather(1, assigned) * is_positive


def _overlaps(objects: Tensor, corners: Tensor) -> Tensor:
    """The IoUs (N, objects, D). torchvision's has x and y innermost, which does not vectorise."""
    left, top, right, bottom = objects.movedim(2, 0)[..., None]
    lefts, tops, rights, bottoms = corners.T.contiguous()
    widths = right.minimum(rights).sub_(left.maximum(lefts)).relu_()
    shared = widths.mul_(bottom.minimum(bottoms).sub_(top.maximum(tops)).relu_())
    areas = (right - left) * (bottom - top) + (rights - lefts) * (bottoms - tops)
    ious: Tensor = shared.div_(areas.sub_(shared))
    return ious


def giou_loss(boxes: Tensor, targets: Tensor, epsilon: float = 1e-7) -> Tensor:
    """One minus the generalised IoU (Rezatofighi et al., 2019), of corners (..., 4). torchvision's
    selects by a mask, for which the host would wait."""
    (low, high), (target_low, target_high) = (
        corners.movedim(-1, 0).contiguous().chunk(2) for corners in (boxes, targets)
    )
    overlap = _area((high.minimum(target_high) - low.maximum(target_low)).relu())
    union = _area(high - low) + _area(target_high - target_low) - overlap
    iou = overlap / (union + epsilon)
    hull = _area(high.maximum(target_high) - low.minimum(target_low))
    return 1 - (iou - (hull - union) / (hull + epsilon))


def _area(sides: Tensor) -> Tensor:
    width, height = sides.unbind()
    return width * height


class MultiBox(nn.Module):
    """SSD's loss: the box and class losses of an image's positives and the class loss of its
    hardest negatives, divided by the number of positives. At least `min_negatives` are mined."""

    def __init__(
        self,
        min_iou: Probability = 0.5,
        negatives_per_positive: NonNegativeFloat = 3,
        min_negatives: NonNegativeInt = 3,
        box_loss: Literal["smooth_l1", "giou"] = "smooth_l1",
        box_weight: NonNegativeFloat = 1,
    ) -> None:
        super().__init__()
        self.min_iou, self.box_loss, self.box_weight = min_iou, box_loss, box_weight
        self.negatives_per_positive, self.min_negatives = negatives_per_positive, min_negatives

    def forward(self, output: Mapping[str, Tensor], batch: Batch, step: int) -> Tensor:
        defaults, (height, width) = output["defaults"], batch["image"].shape[2:]
        sides = constant([width, height] * 2, defaults.device)
        boxes = [box / sides for box in batch["boxes"]]
        corners, classes = match(boxes, batch["labels"], defaults, self.min_iou)
        is_positive = classes > 0
        positives = is_positive.sum(dim=1)

        offsets = output["offsets"].float().mT
        if self.box_loss == "giou":
            box_loss = giou_loss(decode(offsets, defaults), corners)
        else:
            box_loss = F.smooth_l1_loss(offsets, encode(corners, defaults), reduction="none").sum(2)

        class_loss = -output["logits"].float().log_softmax(dim=1).gather(1, classes[:, None])[:, 0]
        negative_loss = class_loss.detach().masked_fill(is_positive, -1)
        hardest = negative_loss.argsort(stable=True, descending=True)
        negatives = (self.negatives_per_positive * positives).clamp(min=self.min_negatives)
        is_mined = torch.arange(len(defaults), device=defaults.device) < negatives[:, None]
        is_counted = is_positive | torch.empty_like(is_mined).scatter_(1, hardest, is_mined)

        total = self.box_weight * box_loss * is_positive + class_loss * is_counted
        loss: Tensor = total.sum(dim=1) / positives.clamp(min=1)
        return loss


class OwnLosses(nn.Module):
    """The sum of the losses that a model computes itself, as torchvision's detectors do."""

    def forward(self, output: Mapping[str, Tensor], batch: Batch, step: int) -> Tensor:
        return torch.stack([value.float() for value in output.values()]).sum(dim=0)
