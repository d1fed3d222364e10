"""Converting a simulated model to ONNX's QuantizeLinear and DequantizeLinear (QDQ) for export."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from expframe.deploy.calibration import hook_layers
from expframe.deploy.grids import Quantizer
from expframe.deploy.layers import IntegerWeights, QuantizedLayer
from expframe.deploy.simulation import simulation_of


class _Qdq(nn.Module):
    """Its buffers become the constants of the ONNX file."""

    scale: Tensor
    zero: Tensor

    def __init__(self, scale: Tensor, zero: Tensor) -> None:
        super().__init__()
        self.register_buffer("scale", scale.clone())
        self.register_buffer("zero", zero)

    def _operator(self, name: str, values: Tensor, dtype: torch.dtype) -> Tensor:
        inputs = (values, self.scale, self.zero)
        axis: dict[str, Any] = {"axis": 0} if self.scale.ndim else {}
        return torch.onnx.ops.symbolic(name, inputs, axis, dtype=dtype, shape=values.shape)


class _Activation(_Qdq):
    def __init__(self, quantizer: Quantizer) -> None:
        (scale, zero), scheme = quantizer.grid(), quantizer.scheme
        is_symmetric = scheme.kind == "pact2" and bool(zero)
        super().__init__(scale, (zero * 0).to(torch.int8) if is_symmetric else zero.to(torch.uint8))
        ends = (float((level - zero) * scale) for level in (0, 2**scheme.activation_bits - 1))
        self._limits = tuple(ends) if scheme.activation_bits < 8 else ()

    def forward(self, values: Tensor, is_on_grid: bool) -> Tensor:
        values = values.clamp(*self._limits) if self._limits and not is_on_grid else values
        levels = self._operator("QuantizeLinear", values, self.zero.dtype)
        return self._operator("DequantizeLinear", levels, torch.float32)


class _Constant(_Qdq):
    levels: Tensor

    def __init__(self, levels: Tensor, scale: Tensor, dtype: torch.dtype) -> None:
        zero = 128 if dtype == torch.uint8 else 0
        super().__init__(scale, torch.full_like(scale, zero, dtype=dtype))
        self.register_buffer("levels", (levels + zero).to(dtype).contiguous())

    def forward(self) -> Tensor:
        return self._operator("DequantizeLinear", self.levels, torch.float32)


class _IntegerLayer(nn.Module):
    def __init__(self, layer: QuantizedLayer, integers: IntegerWeights) -> None:
        super().__init__()
        # Without VNNI, x86 adds two products of uint8 and int8 in 16 bits. Seven-bit weights fit.
        # Eight would saturate, so they are stored as uint8, which takes a slower, wider path.
        stored = torch.int8 if layer.source.scheme.weight_bits < 8 else torch.uint8
        self.weight = _Constant(integers.weight, integers.weight_scale, stored)
        self.bias = _Constant(integers.bias, integers.bias_scale, torch.int32)
        self._operation = layer.operation

    def forward(self, values: Tensor, *_: object) -> Tensor:
        return self._operation(values, self.weight(), self.bias())


@torch.no_grad()
def integer_form(model: nn.Module) -> nn.Module:
    """A copy of a quantised model with QDQ operators. A float model is returned unchanged."""
    if simulation_of(model) is None:
        return model
    model, integers = copy.deepcopy(model).eval(), {}
    simulation = simulation_of(model)
    assert simulation is not None

    def record(layer: QuantizedLayer, arguments: tuple[Any, ...], _: Tensor) -> None:
        integers[layer] = layer.integers(*arguments[1:])

    with hook_layers(simulation, record):
        model(torch.zeros(1, *simulation.image_shape))
    for name, module in list(simulation.graph.named_children()):
        if isinstance(module, QuantizedLayer):
            setattr(simulation.graph, name, _IntegerLayer(module, integers[module]))
        elif isinstance(module, Quantizer):
            setattr(simulation.graph, name, _Activation(module))
    return model.eval()


def integer_constants(model: nn.Module) -> dict[str, Tensor]:
    """Every scale, zero point, weight and bias of a model's integer form, by its name."""
    grids = ((name, m) for name, m in integer_form(model).named_modules() if isinstance(m, _Qdq))
    return {key: buffer for name, grid in grids for key, buffer in grid.named_buffers(name)}
