"""Writing a model as ONNX."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch.utils import _pytree as pytree

from expframe.deploy.integer_form import integer_form
from expframe.deploy.tracing import refusing_untraceable
from expframe.interfaces.task import ExportSpec
from expframe.migration import with_version
from expframe.redaction import without_paths

_OPSET = 18


class Network(nn.Module):
    """The method that a spec names, from plain tensors to plain tensors."""

    def __init__(self, model: nn.Module, spec: ExportSpec) -> None:
        super().__init__()
        self.model, self._method = model, spec.method
        self._keys = list(spec.inputs) if spec.takes_dict else None

    def structured(self, *tensors: Tensor) -> Any:
        arguments = [dict(zip(self._keys, tensors, strict=True))] if self._keys else tensors
        return getattr(self.model, self._method)(*arguments)

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        return tuple(pytree.tree_leaves(self.structured(*tensors)))


def to_onnx(model: nn.Module, spec: ExportSpec, metadata: Mapping[str, Any]) -> bytes:
    """The model and the spec's inputs are on the CPU."""
    # The tracer would take a size of one for a constant.
    inputs = tuple(torch.cat([x[:1], x[-1:]]).contiguous() for x in spec.inputs.values())
    axes = {0: "batch", **spec.free_axes}
    with refusing_untraceable(model, "exported"), torch.no_grad():
        example = Network(model.eval(), spec).structured(*inputs)
        is_named = isinstance(example, Mapping) and len(example) == len(pytree.tree_leaves(example))
        free = dict.fromkeys(axes, torch.export.Dim.DYNAMIC)
        traced = torch.export.export(
            Network(integer_form(model), spec).eval(),
            inputs,
            dynamic_shapes=((free,) * len(inputs),),
        )
        for part in traced.graph_module.modules():
            if isinstance(part, fx.GraphModule):
                _unify_clamps(part)
        program = torch.onnx.export(
            traced,
            input_names=list(spec.inputs),
            output_names=list(example if is_named else spec.outputs),
            dynamic_shapes=((axes,) * len(inputs),),
            opset_version=_OPSET,
            verbose=False,
        )
    assert program is not None
    proto = program.model_proto
    _drop_tracer_notes(proto)
    for key, value in with_version("onnx", {**metadata, **spec.metadata}).items():
        value = value if key == "classes" else without_paths(value)  # a class may be named /m/0dx1j
        proto.metadata_props.add(key=key, value=json.dumps(value))
    return bytes(proto.SerializeToString())


def is_exported_by_expframe(path: Path) -> bool:
    import onnx

    entries = onnx.load_from_string(path.read_bytes()).metadata_props
    return {"format", "task", "preprocessing"} <= {entry.key for entry in entries}


def _drop_tracer_notes(message: Any) -> None:
    """At any depth. They hold stack traces, with this machine's paths."""
    for field, value in message.ListFields():
        if field.name in ("metadata_props", "doc_string"):
            message.ClearField(field.name)
        elif field.message_type is not None:
            for part in value if isinstance(value, Sequence) else [value]:
                _drop_tracer_notes(part)


def _unify_clamps(module: fx.GraphModule) -> None:
    """torch's exporter fails on clamp(0, 1.5), whose limits are of two types."""
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.clamp.default):
        if node.meta["val"].is_floating_point():
            node.args = tuple(float(arg) if isinstance(arg, int) else arg for arg in node.args)
    module.recompile()
