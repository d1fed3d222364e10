"""Simulated (fake) quantisation: computing in float what the integer model will compute.

The quantised model is the float model with one more submodule, and a `forward` that runs that
submodule's graph. So its other methods still work, and its weights keep their names.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from operator import attrgetter
from types import MethodType
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from expframe.deploy.grids import Scheme, Switches
from expframe.deploy.layers import QuantizedLayer
from expframe.deploy.rewriting import Rewriter
from expframe.deploy.tracing import refusing_untraceable, relative_error
from expframe.errors import InputError
from expframe.utils.device import full_precision

SIMULATION_MODULE = "quantization"


class Simulation(nn.Module):
    def __init__(self, model: nn.Module, images: Tensor, scheme: Scheme) -> None:
        """Only the model's structure is taken, so its weights may still change."""
        super().__init__()
        self.scheme, self.switches, self.image_shape = scheme, Switches(), list(images.shape[1:])
        example = torch.cat([images[:1], images[-1:]]).contiguous()
        with (
            refusing_untraceable(model, "quantised"),
            torch.no_grad(),
            full_precision(images.device),
        ):
            expected = model.eval()(example)  # first, so that no cache fills with traced values
            free_batch = ({0: torch.export.Dim.DYNAMIC},)
            with _undecomposed():
                program = torch.export.export(model, (example,), dynamic_shapes=free_batch)
        inputs = program.graph_signature.input_specs[:-1]
        self._sources = [
            program.constants[target] if s.kind.name == "CONSTANT_TENSOR" else attrgetter(target)
            for s in inputs
            if (target := s.target)
        ]
        self._outputs = pytree.treespec_dumps(program.call_spec.out_spec)
        self.graph = program.graph_module
        names = {spec.arg.name: str(spec.target) for spec in inputs}
        Rewriter(self.graph, names, scheme, self.switches).rewrite()
        self.to(images.device).eval()
        self._check_against_float_model(model, example, expected)

    @property
    def layers(self) -> list[QuantizedLayer]:
        return [module for module in self.graph.children() if isinstance(module, QuantizedLayer)]

    @property
    def description(self) -> dict[str, Any]:
        """With the model's weights, all that `restore_quantized` needs."""
        return {"scheme": asdict(self.scheme), "image_shape": self.image_shape}

    @contextmanager
    def in_float(self, is_float: bool = True) -> Iterator[None]:
        before, self.switches.is_float = self.switches.is_float, is_float
        try:
            yield
        finally:
            self.switches.is_float = before

    def forward(self, model: nn.Module, images: Tensor) -> Any:
        if (shape := list(getattr(images, "shape", [])[1:])) != self.image_shape:
            raise InputError(
                f"A quantised model takes images of one shape, {self.image_shape}, and these are "
                f"{shape or 'of several'}. Make transforms.train and transforms.eval give that."
            )
        tensors = (source(model) if callable(source) else source for source in self._sources)
        with full_precision(images.device):  # integers need all 32 bits
            outputs = self.graph(*tensors, images)
        return pytree.tree_unflatten(outputs, pytree.treespec_loads(self._outputs))

    @torch.no_grad()
    def _check_against_float_model(self, model: nn.Module, images: Tensor, expected: Any) -> None:
        name = type(model).__name__
        if not self.layers:
            raise InputError(f"{name} has no convolution or linear layer to quantise.", "quantize")
        with self.in_float():
            pairs = zip(*map(pytree.tree_leaves, (self(model, images), expected)), strict=True)
        if any(relative_error(traced, eager) > 0.01 for traced, eager in pairs):
            raise InputError(
                f"{name} cannot be quantised: its graph gives other outputs than it does. Is its "
                "forward() random in evaluation, or does it change a view in place?"
            )


def quantized(model: nn.Module, simulation: Simulation) -> nn.Module:
    """A copy of the model that runs through the simulation."""
    copied = copy.deepcopy(model)
    copied.add_module(SIMULATION_MODULE, simulation)
    copied.forward = MethodType(_simulated_forward, copied)
    return copied


def restore_quantized(
    model: nn.Module, description: dict[str, Any], device: torch.device
) -> nn.Module:
    """Rebuilds a quantised model from its `description`, ready for its stored weights."""
    images = torch.rand(2, *description["image_shape"], device=device)
    return quantized(model, Simulation(model, images, Scheme(**description["scheme"])))


def simulation_of(model: nn.Module) -> Simulation | None:
    module = getattr(model, SIMULATION_MODULE, None)
    return module if isinstance(module, Simulation) else None


@contextmanager
def _undecomposed() -> Iterator[None]:
    """In deterministic mode on a GPU, torch takes `interpolate` and `pad` apart. The graph, and
    with it the names of the weights, must be the same on every device."""
    mode = torch.get_deterministic_debug_mode()
    torch.set_deterministic_debug_mode("default")
    try:
        yield
    finally:
        torch.set_deterministic_debug_mode(mode)


def _simulated_forward(model: nn.Module, images: Tensor) -> Any:
    return model.get_submodule(SIMULATION_MODULE)(model, images)
