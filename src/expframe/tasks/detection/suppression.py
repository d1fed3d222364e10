"""From a score for every box and class to a short list of detections."""

from dataclasses import dataclass
from typing import Annotated

import torch
from pydantic import Field, PositiveInt
from torch import Tensor
from torchvision.ops import batched_nms, box_iou

Share = Annotated[float, Field(ge=0, le=1)]
Detections = dict[str, Tensor]
"""`boxes` (n, 4) as corners in pixels, `scores` (n,) from the best down, `labels` (n,) from 0."""


@dataclass(frozen=True)
class Suppression:
    min_score: Share = 0.05
    nms_iou: Share = 0.5
    max_detections: PositiveInt = 200
    vote_iou: Share | None = None
    """A kept box becomes the mean of those that overlap it by this much, weighted by their scores
    (Gidaris and Komodakis, ICCV 2015)."""

    def __call__(self, boxes: Tensor, scores: Tensor) -> list[Detections]:
        """`boxes` is (N, D, 4) and `scores` is (N, classes, D)."""
        best, places = scores.topk(min(self.max_detections, scores.shape[2]), dim=2)
        return [self._of_image(*image) for image in zip(boxes, best, places, strict=True)]

    def _of_image(self, boxes: Tensor, scores: Tensor, places: Tensor) -> Detections:
        # Written so that a NaN passes, and is reported.
        labels, ranks = torch.nonzero(~(scores <= self.min_score), as_tuple=True)
        boxes, scores = boxes[places[labels, ranks]], scores[labels, ranks]
        # In float64, because torchvision may set the classes apart by moving their boxes.
        kept = batched_nms(boxes.double(), scores.double(), labels, self.nms_iou)
        kept = kept[: self.max_detections]
        found = boxes[kept]
        if self.vote_iou is not None:
            is_voter = (box_iou(found, boxes) >= self.vote_iou) & (labels[kept, None] == labels)
            is_voter[torch.arange(len(kept)), kept] = True  # a box without area overlaps nothing
            votes = is_voter * scores.double()
            found = (votes @ boxes.double() / votes.sum(dim=1, keepdim=True)).to(boxes)
        return {"boxes": found, "scores": scores[kept], "labels": labels[kept]}
