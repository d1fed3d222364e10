"""What rounding does to each layer: the shift of its mean, and the size of its error."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from expframe.deploy.layers import Layer
from expframe.deploy.simulation import Simulation
from expframe.deploy.tracing import relative_error


def mean_shift(model: nn.Module, simulation: Simulation, images: Tensor) -> Tensor:
    """Half the squared shift of all channels' means. Its gradient in a layer's `correction` is that
    layer's shift, so plain SGD on it is iterative bias correction. The ranges move as well."""
    with torch.no_grad():
        with simulation.in_float():
            wanted = _channel_means(model, simulation, images)
        found = _channel_means(model, simulation, images)
    shifts = (
        found[layer] - wanted[layer] + layer.correction - layer.correction.detach()
        for layer in simulation.layers
    )
    return torch.cat(list(shifts)).square().sum() / 2


@torch.no_grad()
def layer_errors(model: nn.Module, simulation: Simulation, images: Tensor) -> dict[str, float]:
    """Each layer's own error, given the float model's input to it. The largest first."""
    errors = {}

    def compare(layer: Layer, arguments: tuple[Any, ...], output: Tensor) -> None:
        with simulation.in_float(False):
            found = layer.forward(layer.source(arguments[0]), *arguments[1:])
        errors[layer.name] = relative_error(found, output)

    with watching(simulation, compare), simulation.in_float():
        model.eval()(images)
    return dict(sorted(errors.items(), key=lambda item: -item[1]))


@contextmanager
def watching(simulation: Simulation, hook: Callable[..., None]) -> Iterator[None]:
    with ExitStack() as stack:
        for layer in simulation.layers:
            stack.enter_context(layer.register_forward_hook(hook))
        yield


def _channel_means(model: nn.Module, simulation: Simulation, images: Tensor) -> dict[Layer, Tensor]:
    means = {}

    def note(layer: Layer, _: object, output: Tensor) -> None:
        channels = layer.channel_axis % output.ndim
        means[layer] = output.mean([axis for axis in range(output.ndim) if axis != channels])

    with watching(simulation, note):
        model(images)
    return means
