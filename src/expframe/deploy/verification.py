"""Checking an ONNX file against the model that it was made from."""

from collections.abc import Iterator
from contextlib import nullcontext

import onnx
import torch
from torch import nn

from expframe.deploy.export import Network
from expframe.deploy.integer_form import integer_constants
from expframe.deploy.runtime import Session
from expframe.deploy.simulation import simulation_of
from expframe.deploy.tracing import relative_error
from expframe.task import ExportSpec

_TOLERANCE = 1e-3


_TIES = 0.01  # the share of indices that may differ, since two runtimes break ties differently


def mismatches(content: bytes, model: nn.Module, spec: ExportSpec, threads: int) -> list[str]:
    """How the file differs from the model, with graph optimisations on and off."""
    try:
        sessions = {way: Session(content, threads, way == "on") for way in ("on", "off")}
        return [*_foreign_constants(content, model), *_wrong_outputs(sessions, model, spec)]
    except Exception as error:  # ONNX Runtime's errors share no other base
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        return [f"ONNX Runtime cannot run it: {error}"]


def _foreign_constants(content: bytes, model: nn.Module) -> Iterator[str]:
    """A slightly wrong scale hides in the noise of rounding, so these are compared exactly."""
    own = {f"model.{name}": c.numpy().tobytes() for name, c in integer_constants(model).items()}
    graph = onnx.load_from_string(content).graph
    used = {name for node in graph.node if "uantizeLinear" in node.op_type for name in node.input}
    if own and not used:
        yield "it is in float, and the model is quantised"
    for constant in (c for c in graph.initializer if c.name in used):
        fitting = [own[constant.name]] if constant.name in own else own.values()
        if onnx.numpy_helper.to_array(constant).tobytes() not in fitting:
            yield f"{constant.name} is not the model's"


@torch.no_grad()
def _wrong_outputs(
    sessions: dict[str, Session], model: nn.Module, spec: ExportSpec
) -> Iterator[str]:
    network, simulation = Network(model.eval(), spec), simulation_of(model)
    whole = list(spec.inputs.values())
    smaller = [own[:1] for own in whole]
    for axis in spec.free_axes:
        smaller = [own.narrow(axis, 0, max(own.shape[axis] * 3 // 4, 2)) for own in smaller]
    for inputs in (whole, smaller):
        expected = network(*inputs)
        with simulation.in_float() if simulation else nullcontext():
            unrounded = network(*inputs) if simulation else expected
        for way, session in sessions.items():
            outputs = zip(session.outputs, session(inputs), expected, unrounded, strict=True)
            for name, found, wanted, exact in outputs:
                # One value that rounds the other way makes many later ones do so.
                allowed = 2 * relative_error(wanted, exact)
                allowed += _TOLERANCE if wanted.is_floating_point() else _TIES
                if (error := relative_error(found, wanted)) > allowed:
                    yield (
                        f"'{name}' is off by {error:.2%} where {allowed:.2%} is allowed, for a "
                        f"batch of {len(inputs[0])} with graph optimisations {way}"
                    )
