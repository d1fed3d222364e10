"""Checking an ONNX file against the model that it was made from."""

from collections.abc import Iterator

import onnx
import torch
import torch.nn.functional as F
from torch import nn

from expframe.deploy.export import Network
from expframe.deploy.integer_form import integer_constants
from expframe.deploy.runtime import Session
from expframe.deploy.simulation import simulation_of
from expframe.deploy.tracing import relative_error
from expframe.interfaces.task import ExportSpec

IMAGE_AXES = {2: "height", 3: "width"}
_TOLERANCE = 1e-3
_INDEX_TOLERANCE = 0.01  # the share that may differ, since runtimes break ties differently


def mismatches(content: bytes, model: nn.Module, spec: ExportSpec, threads: int) -> list[str]:
    """How the file differs from the model, with graph optimisations on and off."""
    try:
        sessions = {mode: Session(content, threads, mode == "on") for mode in ("on", "off")}
        return [*_wrong_constants(content, model), *_wrong_outputs(sessions, model, spec)]
    except Exception as error:  # ONNX Runtime's errors share no other base
        if not type(error).__module__.startswith("onnxruntime"):
            raise
        return [f"ONNX Runtime cannot run it: {error}"]


def _wrong_constants(content: bytes, model: nn.Module) -> Iterator[str]:
    """Compares scales and weights exactly, since rounding noise would hide a slightly wrong one."""
    constants = integer_constants(model)
    expected = {f"model.{name}": c.numpy().tobytes() for name, c in constants.items()}
    graph = onnx.load_from_string(content).graph
    used = {name for node in graph.node if "uantizeLinear" in node.op_type for name in node.input}
    if expected and not used:
        yield "it is in float, and the model is quantised"
    for constant in (c for c in graph.initializer if c.name in used):
        candidates = [expected[constant.name]] if constant.name in expected else expected.values()
        if onnx.numpy_helper.to_array(constant).tobytes() not in candidates:
            yield f"{constant.name} is not the model's"


@torch.no_grad()
def _wrong_outputs(
    sessions: dict[str, Session], model: nn.Module, spec: ExportSpec
) -> Iterator[str]:
    network, simulation = Network(model.eval(), spec), simulation_of(model)
    full_size = list(spec.inputs.values())
    smaller = [t[:1] for t in full_size]
    for axis in spec.free_axes:
        smaller = [t.narrow(axis, 0, max(t.shape[axis] * 3 // 4, 2)) for t in smaller]
    batches = [full_size, smaller]
    if IMAGE_AXES[2] in sessions["on"].axis_names:  # a branch on the size would be traced one way
        height, width = full_size[0].shape[2:]
        for size in ((height + 13, width * 3 // 4), (height * 3 // 4 + 1, 2 * width + 5)):
            batches.append([F.interpolate(images, size, mode="bilinear") for images in smaller])
    for inputs in batches:
        expected = network(*inputs)
        unrounded = expected
        if simulation is not None:
            with simulation.in_float():
                unrounded = network(*inputs)
        for mode, session in sessions.items():
            outputs = zip(session.outputs, session(inputs), expected, unrounded, strict=True)
            for name, found, simulated, in_float in outputs:
                # One value that rounds differently changes many later ones, so allow for rounding.
                allowed = 2 * relative_error(simulated, in_float)
                allowed += _TOLERANCE if simulated.is_floating_point() else _INDEX_TOLERANCE
                if (error := relative_error(found, simulated)) > allowed:
                    yield (
                        f"'{name}' is off by {error:.2%} where {allowed:.2%} is allowed, for a "
                        f"batch of {len(inputs[0])} with graph optimisations {mode}"
                    )
