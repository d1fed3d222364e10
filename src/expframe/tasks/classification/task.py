"""The classification task. A sample is {"image": ..., "label": the index of its class}."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

import torch
from PIL import Image, ImageDraw, ImageOps
from pydantic import NonNegativeFloat
from torch import Tensor, nn
from torch.utils.data import default_collate

from expframe import Batch, ExportSpec, Findings, InputError, Sample, Terms
from expframe.data.dataset import class_facts
from expframe.data.drawing import drawn_size, is_picture, to_picture
from expframe.data.io.images import single_images
from expframe.data.io.predictions import write_predictions_file
from expframe.data.pixels import ByteImageTask, size_of, stack_images
from expframe.data.stacked import StackedSamples
from expframe.tasks.classification.analysis import Outcome, analyze_outcomes
from expframe.tasks.classification.losses import logits_of
from expframe.tasks.classification.metrics import DIRECTIONS, Rank, accuracies
from expframe.tasks.classification.mixing import mix

_PICTURE_SIDE = 192
_LINE_HEIGHT = 16


class Classifier(Protocol):
    """What the classification task asks of a model."""

    def forward(self, images: Tensor) -> Tensor | Mapping[str, Tensor]:
        """The logits (N, classes), or a dict with them as `logits`."""


class Classification(ByteImageTask):
    """A prediction is each class's probability."""

    metrics = DIRECTIONS
    read_facts = staticmethod(class_facts)

    def __init__(
        self, classes: list[str], mixup: NonNegativeFloat = 0, cutmix: NonNegativeFloat = 0
    ) -> None:
        self.classes, self.mixup, self.cutmix = classes, mixup, cutmix

    def name_of(self, label: int) -> str:
        return self.classes[label]

    def check_sample(self, sample: Sample) -> None:
        if not 0 <= sample["label"] < len(self.classes):
            raise InputError(
                f"The label {sample['label']} is outside 0..{len(self.classes) - 1}. "
                "Count labels from 0, and list every class in the data set's 'classes'."
            )

    def classes_in(self, sample: Sample) -> Sequence[str]:
        return [self.name_of(int(sample["label"]))]

    def collate_bytes(self, samples: Sequence[Sample]) -> Batch:
        if isinstance(samples, StackedSamples) and self._needs_no_check(samples):
            image, label = samples.columns["image"].copy(), samples.columns["label"].astype("int64")
            return {"image": torch.from_numpy(image), "label": torch.from_numpy(label)}
        if isinstance(images := stack_images([sample["image"] for sample in samples]), list):
            shapes = sorted({tuple(image.shape) for image in images})
            raise InputError(
                f"The images of a batch differ in shape: {shapes[:3]}. "
                "Resize and crop them in transforms.train and transforms.eval."
            )
        for sample in samples:
            if "label" in sample:
                self.check_sample(sample)
        others = [key for key in samples[0] if key not in ("image", "from_frame")]
        return {"image": images} | {k: default_collate([s[k] for s in samples]) for k in others}

    def loss(self, model: nn.Module, batch: Batch, step: int, terms: Terms) -> dict[str, Tensor]:
        if self.mixup or self.cutmix:
            batch = mix(batch, len(self.classes), self.mixup, self.cutmix)
        output = model(batch["image"])
        self._checked_logits(output)
        return terms(output, batch, step)

    def predict(self, model: nn.Module, batch: Batch) -> Sequence[Tensor]:
        return self._checked_logits(model(batch["image"])).float().softmax(dim=1).cpu().unbind()

    def measure(self, prediction: Tensor, sample: Sample) -> int:
        return Rank.of(prediction, int(sample["label"]))

    def summarize(self, records: Sequence[int]) -> dict[str, float]:
        return accuracies(records)

    def final_report(self, records: Sequence[Any], folder: Path) -> dict[str, Any]:
        ranks = defaultdict(list)
        for record in records:
            if isinstance(record, Rank):  # a subclass may measure something else
                ranks[record.label].append(record)
        return {"by_class": {self.name_of(n): accuracies(ranks[n]) for n in sorted(ranks)}}

    def examine(self, prediction: Tensor, sample: Sample) -> Outcome:
        return Outcome.of(prediction, int(sample["label"]))

    def analyze(self, records: Sequence[Any], details: Sequence[Outcome]) -> Findings:
        return analyze_outcomes(details, self.name_of)

    def draw(self, prediction: Tensor | None, sample: Sample) -> Image.Image | None:
        if not is_picture(sample["image"]):
            return None
        lines = []
        label = int(sample["label"]) if "label" in sample else None
        if prediction is not None:
            predicted = int(prediction.argmax())
            colour = "white" if label is None else "lightgreen" if predicted == label else "salmon"
            lines.append((f"{self.name_of(predicted)} {prediction[predicted]:.0%}", colour))
        if label is not None:
            lines.append((f"label: {self.name_of(label)}", "white"))
        picture = Image.new("RGB", (_PICTURE_SIDE, _PICTURE_SIDE + _LINE_HEIGHT * len(lines) + 4))
        shown = to_picture(sample["image"], drawn_size(size_of(sample["image"])))
        picture.paste(ImageOps.pad(shown, (_PICTURE_SIDE, _PICTURE_SIDE)))
        for number, (text, colour) in enumerate(lines):
            corner = (4, _PICTURE_SIDE + 2 + _LINE_HEIGHT * number)
            ImageDraw.Draw(picture).text(corner, text, colour, font_size=13)
        return picture

    def export_spec(self, model: nn.Module, batch: Batch) -> ExportSpec:
        return ExportSpec({"image": batch["image"]}, ["logits"], free_size=True)

    def read_inputs(self, paths: Sequence[Path]) -> Mapping[str, Sample]:
        return single_images(paths)

    def write_predictions(self, predictions: Mapping[str, Tensor], folder: Path) -> None:
        rows = [{"input": name, **self.as_row(found)} for name, found in predictions.items()]
        write_predictions_file(folder, rows)

    def as_row(self, prediction: Tensor) -> dict[str, Any]:
        best = torch.argsort(prediction, descending=True, stable=True)[:5].tolist()
        top5 = {self.name_of(index): float(prediction[index]) for index in best}
        return {"class": self.name_of(best[0]), "top5": top5}

    def _needs_no_check(self, samples: StackedSamples) -> bool:
        """Whether these are just images and valid labels, and no subclass looks at each sample."""
        if samples.columns.keys() != {"image", "label"} or type(self) is not Classification:
            return False
        labels = samples.columns["label"]
        is_class = labels.ndim == 1 and labels.dtype.kind in "iu"
        return is_class and 0 <= labels.min() <= labels.max() < len(self.classes)

    def _checked_logits(self, output: Tensor | Mapping[str, Tensor]) -> Tensor:
        logits = logits_of(output)
        if logits.shape[1:] != (len(self.classes),):
            raise InputError(
                f"The model gives {list(logits.shape[1:])} values a sample for {len(self.classes)} "
                "classes. Give its constructor a 'num_classes' argument, which expframe fills in."
            )
        return logits
