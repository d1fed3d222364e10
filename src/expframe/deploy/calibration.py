"""Measuring each layer's quantisation error, and the shift of its mean that rounding causes."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from expframe.deploy.layers import QuantizedLayer
from expframe.deploy.simulation import Simulation
from expframe.deploy.tracing import relative_error


def mean_shift(model: nn.Module, simulation: Simulation, images: Tensor) -> Tensor:
    """Half the squared shift of all channels' means. Its gradient with respect to a layer's
    `correction` is that layer's shift, so plain SGD on it is iterative bias correction. The forward
    pass also updates the activation ranges."""
    with torch.no_grad():
        with simulation.in_float():
            in_float = _channel_means(model, simulation, images)
        quantized = _channel_means(model, simulation, images)
    shifts = (
        quantized[layer] - in_float[layer] + layer.correction - layer.correction.detach()
        for layer in simulation.layers
    )
    return torch.cat(list(shifts)).square().sum() / 2


@torch.no_grad()
def layer_errors(model: nn.Module, simulation: Simulation, images: Tensor) -> dict[str, float]:
    """Each layer's relative error when it alone is quantised, the largest first."""
    errors = {}

    def compare(layer: QuantizedLayer, arguments: tuple[Any, ...], output: Tensor) -> None:
        with simulation.in_float(False):
            quantized = layer.forward(layer.source(arguments[0]), *arguments[1:])
        errors[layer.name] = relative_error(quantized, output)

    with hook_layers(simulation, compare), simulation.in_float():
        model.eval()(images)
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


@contextmanager
def hook_layers(simulation: Simulation, hook: Callable[..., None]) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in simulation.layers:
            stack.enter_context(layer.register_forward_hook(hook))
        yield


def _channel_means(
    model: nn.Module, simulation: Simulation, images: Tensor
) -> dict[QuantizedLayer, Tensor]:
    means = {}

    def record(layer: QuantizedLayer, _: object, output: Tensor) -> None:
        channels = layer.channel_axis % output.ndim
        means[layer] = output.mean([axis for axis in range(output.ndim) if axis != channels])

    with hook_layers(simulation, record):
        model(images)
    return means
