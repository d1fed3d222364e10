"""An ONNX file in stock ONNX Runtime."""

import copy
import statistics
import time
from collections.abc import Sequence
from typing import Any

import onnxruntime
import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from expframe.deploy.export import Network
from expframe.task import ExportSpec

_TIMED_RUNS = 30


class Session:
    def __init__(self, content: bytes, threads: int, optimised: bool = True) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = threads, 4
        options.add_session_config_entry("session.force_spinning_stop", "1")  # torch's turn is next
        if not optimised:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
        self._inputs = [own.name for own in self._session.get_inputs()]
        self.outputs = [own.name for own in self._session.get_outputs()]

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        arrays = (tensor.cpu().contiguous().numpy() for tensor in tensors)
        outputs = self._session.run(None, dict(zip(self._inputs, arrays, strict=True)))
        return list(map(torch.from_numpy, outputs))


@torch.no_grad()
def standing_in(model: nn.Module, spec: ExportSpec, session: Session) -> nn.Module:
    """The model, with the exported method answered by the file."""
    structure = pytree.tree_structure(Network(model.eval(), spec).structured(*spec.inputs.values()))

    def answer(*arguments: Any) -> Any:
        tensors = [arguments[0][key] for key in spec.inputs] if spec.takes_dict else arguments
        return pytree.tree_unflatten([t.to(tensors[0].device) for t in session(tensors)], structure)

    setattr(own := copy.copy(model), spec.method, answer)
    return own


def latencies(sessions: Sequence[Session], spec: ExportSpec) -> list[float]:
    """Median seconds for one sample. The sessions take turns, and so share the machine's moods."""
    sample, seconds = [own[:1] for own in spec.inputs.values()], []
    for session in list(sessions) * _TIMED_RUNS:
        started = time.perf_counter()
        session(sample)
        seconds.append(time.perf_counter() - started)
    return [statistics.median(seconds[n :: len(sessions)]) for n in range(len(sessions))]
