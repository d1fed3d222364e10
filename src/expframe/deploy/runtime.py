"""Running and timing an ONNX file in ONNX Runtime."""

import copy
import os
import statistics
import time
from collections.abc import Sequence
from typing import Any

# Otherwise the import starts a thread that reports to Microsoft.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

import onnxruntime
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from expframe.deploy.export import Network
from expframe.interfaces.task import ExportSpec

_TIMED_RUNS = 30


class Session:
    def __init__(self, content: bytes, threads: int, optimised: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # or torch is starved
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._inputs = [node.name for node in self._session.get_inputs()]
        self.axis_names = [
            side for side in self._session.get_inputs()[0].shape if isinstance(side, str)
        ]
        self.outputs = [node.name for node in self._session.get_outputs()]

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arrays = (tensor.cpu().contiguous().numpy() for tensor in tensors)
        outputs = self._session.run(None, dict(zip(self._inputs, arrays, strict=True)))
        return list(map(torch.from_numpy, outputs))


@torch.no_grad()
def onnx_backed(model: nn.Module, spec: ExportSpec, session: Session) -> nn.Module:
    """A shallow copy of the model whose exported method runs in `session`."""
    structure = pytree.tree_structure(Network(model.eval(), spec).structured(*spec.inputs.values()))

    def run_session(*arguments: Any) -> Any:
        tensors = [arguments[0][key] for key in spec.inputs] if spec.takes_dict else arguments
        return pytree.tree_unflatten([t.to(tensors[0].device) for t in session(tensors)], structure)

    setattr(backed := copy.copy(model), spec.method, run_session)
    return backed


def latencies(sessions: Sequence[Session], spec: ExportSpec) -> list[float]:
    """Median seconds for one sample. The sessions alternate, so that load affects all alike."""
    sample, seconds = [tensor[:1] for tensor in spec.inputs.values()], []
    for session in list(sessions) * _TIMED_RUNS:
        started = time.perf_counter()
        session(sample)
        seconds.append(time.perf_counter() - started)
    return [statistics.median(seconds[n :: len(sessions)]) for n in range(len(sessions))]
