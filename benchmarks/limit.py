"""A callback that times a run's steps against their limit: the network's forward and backward pass
alone, on the same batches. The two take turns in one process, so both meet the same noise."""

import json
import time
from pathlib import Path

import torch

import expframe
from expframe.utils.tensors import tensors_in

UNTIMED_STEPS = 4
TURN_SECONDS = 0.3


class Limit(expframe.Callback):
    """It disturbs BatchNorm's statistics, so the run's scores mean nothing."""

    def on_start(self, context) -> None:
        self.inputs, self.is_replaying = [], False
        self.samples = self.seconds = self.seconds_alone = 0
        context.model.register_forward_pre_hook(self.keep_input)

    def keep_input(self, model, arguments) -> None:
        if model.training and not self.is_replaying:
            self.inputs.append(arguments)

    def on_step(self, context, losses) -> None:
        if context.step > UNTIMED_STEPS:
            if (seconds := time.perf_counter() - self.began) < TURN_SECONDS:
                return
            self.is_replaying = True
            self.seconds_alone += sum(passes_alone(context.model, *call) for call in self.inputs)
            self.seconds, self.is_replaying = self.seconds + seconds, False
            self.samples += sum(len(tensors_in(call)[0]) for call in self.inputs)
        self.inputs, self.began = [], time.perf_counter()

    def on_end(self, context, result) -> None:
        figures = {"speed": self.samples / self.seconds, "limit": self.samples / self.seconds_alone}
        Path("figures.json").write_text(json.dumps(figures))


def passes_alone(model, *arguments) -> float:
    model.zero_grad()
    began = time.perf_counter()
    outputs = [tensor for tensor in tensors_in(model(*arguments)) if tensor.requires_grad]
    seconds = time.perf_counter() - began
    gradients = list(map(torch.ones_like, outputs))
    began = time.perf_counter()
    torch.autograd.backward(outputs, gradients)
    return seconds + time.perf_counter() - began
