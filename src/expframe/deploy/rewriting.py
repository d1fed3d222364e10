"""Placing quantisers in a traced graph, where an integer runtime has them.

A layer's input is rounded, and so is its output after any ReLU. So is the result of a sum, a
concatenation, a pooling or a resizing of rounded tensors. What follows the last layers stays in
float, since what a network regresses is finer than eight bits.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, fx, nn

from expframe.deploy.grids import Quantizer, Scheme, Switches
from expframe.deploy.layers import Layer, LoneNorm

aten = torch.ops.aten

_LAYERS = {aten.conv2d.default, aten.conv2d.padding, aten.linear.default}
_CLIPS = {aten.relu.default, aten.relu6.default, aten.hardtanh.default}
_MIXERS = {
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
        """`names` are those of the model's tensors, by the graph's name for each."""
        self._module, self._graph, self._names = module, module.graph, names
        self._scheme, self._switches = scheme, switches
        self._quantizer_of: dict[fx.Node, str] = {}
        self._counts: dict[str, int] = {}

    def rewrite(self) -> None:
        self._simplify()
        feeding = self._nodes_before_a_layer()
        for node in list(self._graph.nodes):
            if node._erased:
                continue
            is_inner, sources = node in feeding, _tensor_inputs(node)
            is_integer = bool(sources) and all(n in self._quantizer_of for n in sources)
            if node.target in _LAYERS:
                node = self._replace_layer(node)
            elif _has_stored_statistics(node):
                norm = self._add("norm", LoneNorm(self._switches))
                node = self._replace(node, norm, (node.args[0], *_norm_arguments(node)))
            elif is_integer and is_inner and node.target == aten.max_pool2d.default:
                self._round_after(node, self._quantizer_of[sources[0]])
                continue
            elif not (is_integer and node.target in _MIXERS):
                continue
            if is_inner:
                clip = _only_user(node)
                self._round_after(clip if clip and clip.target in _CLIPS else node)
        for node in self._graph.nodes:
            node.meta = {}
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
        feeding: set[fx.Node] = set()
        for node in reversed(self._graph.nodes):
            if node.target in _LAYERS or node in feeding:
                feeding.update(_tensor_inputs(node))
        return feeding

    def _replace_layer(self, node: fx.Node) -> fx.Node:
        arguments: Any = (*node.args, None)
        values, weight, bias = arguments[:3]
        if values not in self._quantizer_of:
            with self._graph.inserting_before(node):
                values = self._rounding(values, None)
        source = self._module.get_submodule(self._quantizer_of[values])
        assert isinstance(source, Quantizer)
        name = self._names.get(weight.name, node.name).removesuffix(".weight")
        operation, shape = _Operation(node.target, node.args[3:]), weight.meta["val"].shape
        layer = self._add("layer", Layer(name, operation, shape, source, self._switches))

        norm, has_channels_second = _only_user(node), len(shape) == node.meta["val"].ndim
        if norm is None or not _has_stored_statistics(norm) or not has_channels_second:
            return self._replace(node, layer, (values, weight, bias))
        folded = self._replace(norm, layer, (values, weight, bias, *_norm_arguments(norm)))
        self._graph.erase_node(node)
        return folded

    def _round_after(self, node: fx.Node, grid: str | None = None) -> None:
        with self._graph.inserting_after(node):
            rounding = self._rounding(node, grid)
        node.replace_all_uses_with(rounding, lambda user: user is not rounding)

    def _rounding(self, node: fx.Node, grid: str | None) -> fx.Node:
        """With `grid`, the values lie on that quantiser's already. A runtime must be told."""
        name = grid or self._add("activation", Quantizer(self._scheme, self._switches))
        rounding = self._graph.call_module(name, (node, grid is not None))
        rounding.meta, self._quantizer_of[rounding] = dict(node.meta), name
        return rounding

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
    return [own for own in node.all_input_nodes if isinstance(own.meta.get("val"), Tensor)]


def _only_user(node: fx.Node) -> fx.Node | None:
    return next(iter(node.users)) if len(node.users) == 1 else None


def _has_stored_statistics(node: fx.Node) -> bool:
    return bool(node.target == aten.batch_norm.default and not node.args[5])


def _norm_arguments(node: fx.Node) -> tuple[Any, ...]:
    return (*node.args[1:5], *node.args[6:8])
