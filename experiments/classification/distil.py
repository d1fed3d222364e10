"""Distillation (Hinton et al., 2015): a teacher is trained, and then a student on its outputs.

expframe script classification/distil
expframe script classification/distil -m script.options.temperature=1,2,4
"""

import torch
import torch.nn.functional as F

import expframe

DEFAULTS = ["experiment=demo_classification", "+script.options.temperature=2.0"]


def run(settings: expframe.Settings) -> None:
    teacher = settings.build_model()
    settings.fit("teacher", teacher)
    temperature = settings.config.script.options["temperature"]

    def imitation(logits: torch.Tensor, batch: expframe.Batch, step: int) -> torch.Tensor:
        with torch.no_grad():
            wanted = (teacher(batch["image"]) / temperature).softmax(dim=1)
        return F.cross_entropy(logits / temperature, wanted, reduction="none")

    settings.fit("student", settings.build_model(), loss={"imitation": imitation})
