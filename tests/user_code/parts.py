"""Sound code of a user's own."""

import json
import multiprocessing
import random
import time
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

import expframe
from expframe.tasks.classification.models import ResNet9


class Noise:
    """Draws from all three global generators, and takes a mean, which rounds by threads."""

    def __call__(self, image):
        assert cv2.getNumThreads() == 1
        large = torch.rand(200_000).mean()
        return image + 0.1 * (random.random() + np.random.rand()) * torch.randn_like(image) + large


class Branching(ResNet9):
    """`rare` is used by some shards only, `idle` by none, and `seen` is read and updated."""

    def __init__(self, num_classes, width, dropout):
        super().__init__(num_classes, width, dropout)
        self.rare, self.idle = nn.Linear(num_classes, num_classes), nn.Linear(2, 2)
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, images):
        logits = super().forward(images + self.seen)
        if self.training:
            self.seen += images.mean() / 10
        return self.rare(logits) if self.training and random.random() < 0.3 else logits


class ByColour(nn.Module):
    """Has no parameters: the strongest channel is the class."""

    def forward(self, images):
        return images.mean(dim=(2, 3))


class Spread(nn.Module):
    """Pools over its shard, and has a parameter."""

    def __init__(self):
        super().__init__()
        self.temperature = nn.Parameter(torch.ones(()))

    def forward(self, output, batch, step):
        unit = nn.functional.normalize(output, dim=1)
        return (unit @ unit.T * self.temperature).logsumexp(dim=1).mean()


class NoisySGD(torch.optim.SGD):
    @torch.no_grad()
    def step(self, closure=None):
        super().step()
        first = self.param_groups[0]["params"][0]
        first += 1e-3 * torch.randn_like(first)


class Careless(expframe.Callback):
    """Leaves a file open and a process running."""

    def on_start(self, context):
        self.file, self.cycle = (context.folder / "steps.txt").open("w"), self
        multiprocessing.get_context("fork").Process(target=time.sleep, args=[600]).start()

    def on_step(self, context, losses):
        print(context.step, file=self.file)


class Diary(expframe.Callback):
    """Writes down the calls that it has had, through every resume."""

    def __init__(self):
        self.calls = []

    def on_step(self, context, losses):
        self.calls.append(f"step {context.step}")

    def on_epoch(self, context, entry):
        self.calls.append(f"epoch {entry['epoch']}")

    def on_end(self, context, result):
        calls = [*self.calls, f"end {result['status']}"]
        (context.folder / "diary.json").write_text(json.dumps(calls))

    def state_dict(self):
        return {"calls": self.calls}

    def load_state_dict(self, state):
        self.calls = state["calls"]


class NotingTrunk(torch.nn.Module):
    """Adds a dot to the file `seen` for each image that its trunk gets."""

    class Trunk(torch.nn.Linear):
        def forward(self, images):
            with Path("seen").open("a") as notes:
                notes.write("." * len(images))
            return torch.nn.functional.dropout(
                super().forward(images.flatten(1)), 0.5, self.training
            )

    def __init__(self, num_classes):
        super().__init__()
        self.trunk, self.head = self.Trunk(3 * 32 * 32, 16), torch.nn.Linear(16, num_classes)

    def forward(self, images):
        return self.head(self.trunk(images))
