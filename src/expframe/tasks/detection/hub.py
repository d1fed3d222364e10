"""transformers' detectors, such as DETR, RT-DETR and D-FINE. Images are RGB in 0..1."""

from collections.abc import Sequence
from types import SimpleNamespace

import torch
from pydantic import PositiveInt
from torch import Tensor
from torchvision.ops import box_convert

from expframe.models.hub_model import HubModel
from expframe.tasks.detection.suppression import Detections
from expframe.utils.constraints import Probability
from expframe.utils.tensors import constant


class HubDetector(HubModel):
    """If it knows all of `classes`, it keeps its whole head and passes over what it finds of other
    classes. `aliases` gives the published name of a class whose own name is another."""

    needs_targets = True
    _published_numbers: Tensor
    _own_numbers: Tensor

    def __init__(
        self,
        name: str,
        classes: list[str] | None = None,
        aliases: dict[str, str] | None = None,
        pretrained: bool = True,
        min_score: Probability = 0,
        image_channels: PositiveInt = 3,
    ) -> None:
        super().__init__("AutoModelForObjectDetection", name, pretrained, image_channels)
        self.require_whole_view()
        self.classes, self.min_score = classes or self.published_classes, min_score
        numbers = torch.arange(len(self.classes))
        if self.classes != self.published_classes or aliases:
            if None in (matched := self.match_classes(self.classes, aliases or {})):
                self.replace_head(self.classes, matched)
            else:
                numbers = torch.tensor(matched)
        own = torch.full([len(self.published_classes)], -1)
        own[numbers] = torch.arange(len(numbers))
        self.register_buffer("_published_numbers", numbers, persistent=False)
        self.register_buffer("_own_numbers", own, persistent=False)

    def forward(
        self, images: Tensor | list[Tensor], boxes: Sequence[Tensor], labels: Sequence[Tensor]
    ) -> dict[str, Tensor]:
        """The model's own loss. Images of several sizes go through one by one, without padding."""
        if isinstance(images, Tensor):
            return {"loss": self._loss(images, boxes, labels)}
        samples = zip(images, boxes, labels, strict=True)
        return {"loss": torch.stack([self._loss(i[None], [b], [c]) for i, b, c in samples])}

    def candidates(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Each query's logits, and its box as centre and size in shares of the image."""
        output = self.call_net((images - self.mean) / self.std)
        return output.logits, output.pred_boxes

    def detect(self, images: Tensor | list[Tensor]) -> list[Detections]:
        return list(map(self._detect, images))

    def _detect(self, image: Tensor) -> Detections:
        logits, boxes = (values.float() for values in self.candidates(image[None]))
        (found,) = self.processor.post_process_object_detection(
            SimpleNamespace(logits=logits, pred_boxes=boxes), self.min_score, [image.shape[1:]]
        )
        if logits.isnan().any():  # it has no detections then, and must be reported
            return {"boxes": boxes[0], "scores": logits.sum(dim=2)[0], "labels": found["labels"]}
        found["labels"] = self._own_numbers[found["labels"]]
        order = found["scores"].argsort(descending=True, stable=True)
        kept = order[found["labels"][order] >= 0]
        return {key: found[key][kept] for key in ("boxes", "scores", "labels")}

    def _loss(self, images: Tensor, boxes: Sequence[Tensor], labels: Sequence[Tensor]) -> Tensor:
        sides = constant([images.shape[3], images.shape[2]] * 2, images.device)
        targets = [
            {
                "boxes": box_convert(corners / sides, "xyxy", "cxcywh"),
                "class_labels": self._published_numbers[numbers],
            }
            for corners, numbers in zip(boxes, labels, strict=True)
        ]
        loss: Tensor = self.call_net((images - self.mean) / self.std, labels=targets).loss
        return loss.squeeze()
