"""Non-maximum suppression: from a score for every box and class to a list of detections."""

from dataclasses import dataclass

import torch
from pydantic import PositiveInt
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

from expframe.utils.constraints import Probability
from expframe.utils.device import float64_device
from expframe.utils.tensors import to_device

Detections = dict[str, Tensor]
"""`boxes` (n, 4) as corners in pixels, `scores` (n,) from the best down, `labels` (n,) from 0."""


@dataclass(frozen=True)
class NonMaxSuppression:
    min_score: Probability = 0.05
    nms_iou: Probability = 0.5
    max_detections: PositiveInt = 200
    vote_iou: Probability | None = None
    """A kept box becomes the mean of those that overlap it by this much, weighted by their scores
    (Gidaris and Komodakis, ICCV 2015)."""

    def __call__(self, boxes: Tensor, scores: Tensor) -> list[Detections]:
        """`boxes` is (N, D, 4) and `scores` is (N, classes, D)."""
        top_scores, indices = scores.topk(min(self.max_detections, scores.shape[2]), dim=2)
        candidates = to_device((boxes, top_scores, indices), float64_device(boxes.device))
        return [self._suppress(*image) for image in zip(*candidates, strict=True)]

    def _suppress(self, boxes: Tensor, scores: Tensor, indices: Tensor) -> Detections:
        # Not `>`: a NaN must pass, so that it is reported.
        labels, ranks = torch.nonzero(~(scores <= self.min_score), as_tuple=True)
        boxes, scores = boxes[indices[labels, ranks]], scores[labels, ranks]
        # In float64, because torchvision may separate the classes by adding offsets to the boxes.
        kept = batched_nms(boxes.double(), scores.double(), labels, self.nms_iou)
        kept = kept[: self.max_detections]
        kept_boxes = boxes[kept]
        if self.vote_iou is not None:
            is_same_class = labels[kept, None] == labels
            is_voter = (box_iou(kept_boxes, boxes) >= self.vote_iou) & is_same_class
            is_voter[torch.arange(len(kept)), kept] = True  # a box without area overlaps nothing
            votes = is_voter * scores.double()
            kept_boxes = (votes @ boxes.double() / votes.sum(dim=1, keepdim=True)).to(boxes)
        return {"boxes": kept_boxes, "scores": scores[kept], "labels": labels[kept]}
