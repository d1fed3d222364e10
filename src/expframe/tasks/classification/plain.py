"""Classification of any (x, y) data set, whose inputs reach the model as they are."""

from collections.abc import Mapping, Sequence
from typing import Any

from PIL.Image import Image
from torch import Tensor
from torch.utils.data import default_collate

from expframe import Batch, InputError, Sample
from expframe.data.dataset import class_facts
from expframe.data.pixels import image_tensor
from expframe.interfaces.task import entry_of
from expframe.tasks.classification.losses import logits_of
from expframe.tasks.classification.task import Classification


class PlainClassification(Classification):
    """The model's output says how many classes there are, and they need no names."""

    def __init__(self, classes: Sequence[str] = ()) -> None:
        super().__init__(list(classes))

    @staticmethod
    def read_facts(dataset: Any) -> dict[str, Any]:
        return class_facts(dataset) if hasattr(dataset, "classes") else {}

    def name_of(self, label: int) -> str:
        return self.classes[label] if label < len(self.classes) else str(label)

    def check_sample(self, sample: Sample) -> None:
        if sample["label"] < 0:
            raise InputError(f"The label {sample['label']} is no class. Count them from 0.")

    def collate(self, samples: Sequence[Sample]) -> Batch:
        """As a `DataLoader` does, which cannot stack PIL images."""
        if isinstance(entry_of(samples[0], "image"), Image):
            samples = [sample | {"image": image_tensor(sample["image"])} for sample in samples]
        batch: Batch = default_collate(list(samples))
        return batch

    def measure(self, prediction: Tensor, sample: Sample) -> int:
        if not 0 <= sample["label"] < len(prediction):
            raise InputError(
                f"The label {int(sample['label'])} is outside the model's {len(prediction)} "
                "outputs. Count labels from 0, and give the model an output for each class."
            )
        return super().measure(prediction, sample)

    def _checked_logits(self, output: Tensor | Mapping[str, Tensor]) -> Tensor:
        logits = logits_of(output)
        if logits.ndim != 2 or logits.shape[1] < 2:
            raise InputError(
                f"The labels are whole numbers, and the model gives {list(logits.shape[1:])} "
                "values a sample, which is no score for each class. Add task=custom and a loss."
            )
        return logits
