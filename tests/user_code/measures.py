"""Metrics, tasks and loss terms of a user's."""

import json
from pathlib import Path

import torch
import torch.nn.functional as F

import expframe
import expframe.tasks


def brier(predictions, targets):
    return (predictions - F.one_hot(targets, predictions.shape[1])).square().sum(dim=1)


def kept(predictions, targets, file):
    Path(file).write_text(json.dumps([predictions.argmax(dim=1).tolist(), targets.tolist()]))
    return len(targets)


def error_of_each(predictions, targets):
    """For depth and flow, whose samples have different numbers of pixels."""
    pairs = zip(predictions, targets, strict=True)
    return [
        (p - t).reshape(len(p), -1).double().norm(dim=1).square().mean().sqrt() for p, t in pairs
    ]


def end_point_error(predictions, targets):
    return [(p - t).norm(dim=1).mean() for p, t in zip(predictions, targets, strict=True)]


def boxes_found(predictions, targets):
    return sum(len(target["boxes"]) for target in targets) + 0 * len(predictions[0]["scores"])


def matches(predictions, targets):
    assert targets[0]["homography"].shape == (3, 3)
    return [len(prediction["matches"]) for prediction in predictions]


class Errors(expframe.tasks.Classification):
    metrics = {"errors": "lower"}  # noqa: RUF012

    def summarize(self, records):
        return {"errors": sum(rank > 0 for rank in records)}


class Distil(torch.nn.Module):
    def __init__(self, num_classes):
        super().__init__()
        layers = [torch.nn.Linear(3072, num_classes), torch.nn.BatchNorm1d(num_classes)]
        self.teacher = torch.nn.Sequential(torch.nn.Flatten(), *layers, torch.nn.Dropout(0.5))
        self.teacher.requires_grad_(False)
        self.scale = torch.nn.Parameter(torch.ones(()))

    def forward(self, output, batch, step):
        assert self.training
        wanted = self.teacher(batch["image"])
        assert not any(layer.training for layer in self.teacher)
        return (self.scale * output - wanted).square().mean(dim=1)


class WritesToFolder(expframe.Callback):
    def __init__(self, file: str):
        self.file = Path(file)

    def on_end(self, context, result):
        self.file.write_text(str(result["seed"]))


class Tempered(torch.nn.Module):
    def __init__(self, temperature):
        super().__init__()
        self.register_buffer("temperature", torch.tensor(float(temperature)))

    def forward(self, output, batch, step):
        return F.cross_entropy(output / self.temperature, batch["label"])
