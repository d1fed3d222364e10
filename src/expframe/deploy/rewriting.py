"""Inserting quantisers into a traced graph, at the places where an integer runtime has them.

A layer's input is rounded, and so is its output after any ReLU. So is the result of a sum, a
concatenation, a pooling or a resizing of rounded tensors. The last layers' outputs stay in float,
since a regression needs more than eight bits.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, fx, nn

from expframe.deploy.grids import Quantizer, Scheme, Switches
from expframe.deploy.layers import QuantizedLayer, UnfoldedBatchNorm

aten = torch.ops.aten

_LAYERS = {aten.conv2d.default, aten.conv2d.padding, aten.linear.default}
_ACTIVATIONS = {aten.relu.default, aten.relu6.default, aten.hardtanh.default}
_REQUANTIZED = {
    aten.add.Tensor,
    aten.cat.default,
    aten.avg_pool2d.default,
    aten.adaptive_avg_pool2d.default,
    aten.upsample_bilinear2d.vec,
    aten.upsample_nearest2d.vec,
}
_OUT_OF_PLACE = {
    aten.add_.Tensor: aten.add.Tensor,
    aten.relu_.default: aten.relu.default,
    aten.relu6_.default: aten.relu6.default,
    aten.hardtanh_.default: aten.hardtanh.default,
}
_DROPOUTS = {aten.dropout.default, aten.feature_dropout.default}


def _bilinear(values: Tensor, size: Any, align_corners: bool, factors: Any) -> Tensor:
    return F.interpolate(values, size, factors, "bilinear", align_corners)


def _bicubic(values: Tensor, size: Any, align_corners: bool, factors: Any) -> Tensor:
    return F.interpolate(values, size, factors, "bicubic", align_corners)


# These functions, and not their operators, choose a deterministic form where one is needed.
_CHOOSING_KERNELS = {
    aten.upsample_bilinear2d.vec: _bilinear,
    aten.upsample_bicubic2d.vec: _bicubic,
    aten.pad.default: F.pad,
}


@dataclass(frozen=True)
class _Operation:
    target: Any
    options: tuple[Any, ...]

    def __call__(self, values: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        output: Tensor = self.target(values, weight, bias, *self.options)
        return output


class Rewriter:
    def __init__(
        self, module: fx.GraphModule, names: Mapping[str, str], scheme: Scheme, switches: Switches
    ) -> None:
        """`names` maps the graph's name for each tensor to the model's."""
        self._module, self._graph, self._names = module, module.graph, names
        self._scheme, self._switches = scheme, switches
        self._quantizer_of: dict[fx.Node, str] = {}
        self._counts: dict[str, int] = {}

    def rewrite(self) -> None:
        self._simplify()
        before_a_layer = self._nodes_before_a_layer()
        for node in list(self._graph.nodes):
            if node._erased:
                continue
            feeds_a_layer, sources = node in before_a_layer, _tensor_inputs(node)
            is_integer = bool(sources) and all(n in self._quantizer_of for n in sources)
            if node.target in _LAYERS:
                node = self._replace_layer(node)
            elif _has_stored_statistics(node):
                norm = self._add("norm", UnfoldedBatchNorm(self._switches))
                node = self._replace(node, norm, (node.args[0], *_norm_arguments(node)))
            elif is_integer and feeds_a_layer and node.target == aten.max_pool2d.default:
                self._quantize_after(node, self._quantizer_of[sources[0]])
                continue
            elif not (is_integer and node.target in _REQUANTIZED):
                continue
            if feeds_a_layer:
                user = _only_user(node)
                self._quantize_after(user if user and user.target in _ACTIVATIONS else node)
        for node in self._graph.nodes:
            node.meta, node.target = {}, _CHOOSING_KERNELS.get(node.target, node.target)
        self._module.recompile()

    def _simplify(self) -> None:
        for node in list(self._graph.nodes):
            node.target = _OUT_OF_PLACE.get(node.target, node.target)
            if node.target == aten._assert_tensor_metadata.default:  # it would pin the device
                self._graph.erase_node(node)
            elif node.target in _DROPOUTS and not node.args[2]:
                node.replace_all_uses_with(node.args[0])
                self._graph.erase_node(node)

    def _nodes_before_a_layer(self) -> set[fx.Node]:
        before_a_layer: set[fx.Node] = set()
        for node in reversed(self._graph.nodes):
            if node.target in _LAYERS or node in before_a_layer:
                before_a_layer.update(_tensor_inputs(node))
        return before_a_layer

    def _replace_layer(self, node: fx.Node) -> fx.Node:
        arguments: Any = (*node.args, None)
        values, weight, bias = arguments[:3]
        if values not in self._quantizer_of:
            with self._graph.inserting_before(node):
                values = self._quantizer_node(values, None)
        source = self._module.get_submodule(self._quantizer_of[values])
        assert isinstance(source, Quantizer)
        name = self._names.get(weight.name, node.name).removesuffix(".weight")
        operation, shape = _Operation(node.target, node.args[3:]), weight.meta["val"].shape
        layer = self._add("layer", QuantizedLayer(name, operation, shape, source, self._switches))

        norm, has_channels_second = _only_user(node), len(shape) == node.meta["val"].ndim
        if norm is None or not _has_stored_statistics(norm) or not has_channels_second:
            return self._replace(node, layer, (values, weight, bias))
        folded = self._replace(norm, layer, (values, weight, bias, *_norm_arguments(norm)))
        self._graph.erase_node(node)
        return folded

    def _quantize_after(self, node: fx.Node, quantizer: str | None = None) -> None:
        with self._graph.inserting_after(node):
            quantized = self._quantizer_node(node, quantizer)
        node.replace_all_uses_with(quantized, lambda user: user is not quantized)

    def _quantizer_node(self, node: fx.Node, quantizer: str | None) -> fx.Node:
        """Adds a new quantiser, or reuses `quantizer` for values that are on its grid already: a
        runtime needs that stated to stay in integers."""
        name = quantizer or self._add("activation", Quantizer(self._scheme, self._switches))
        quantized = self._graph.call_module(name, (node, quantizer is not None))
        quantized.meta, self._quantizer_of[quantized] = dict(node.meta), name
        return quantized

    def _replace(self, node: fx.Node, module: str, arguments: tuple[Any, ...]) -> fx.Node:
        with self._graph.inserting_after(node):
            new = self._graph.call_module(module, arguments)
        node.replace_all_uses_with(new, propagate_meta=True)
        self._graph.erase_node(node)
        return new

    def _add(self, kind: str, module: nn.Module) -> str:
        self._counts[kind] = self._counts.get(kind, 0) + 1
        self._module.add_module(name := f"{kind}{self._counts[kind]}", module)
        return name


def _tensor_inputs(node: fx.Node) -> list[fx.Node]:
    return [source for source in node.all_input_nodes if isinstance(source.meta.get("val"), Tensor)]


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _has_stored_statistics(node: fx.Node) -> bool:
    return bool(node.target == aten.batch_norm.default and not node.args[5])


def _norm_arguments(node: fx.Node) -> tuple[Any, ...]:
    return (*node.args[1:5], *node.args[6:8])
