"""A run's ONNX file: written only once it has been checked against the model."""

import copy
from dataclasses import replace
from pathlib import Path

import torch
from torch import nn

from expframe.config.schema import settled
from expframe.data.dataset import Draw
from expframe.deploy.export import to_onnx
from expframe.deploy.simulation import SIMULATION_MODULE as CHILD
from expframe.deploy.simulation import restore_quantized as restored
from expframe.deploy.simulation import simulation_of
from expframe.deploy.verification import mismatches
from expframe.engine.runtime import Run
from expframe.errors import RunFailed, abridge
from expframe.interfaces.task import ExportSpec
from expframe.utils.files import write_atomically
from expframe.utils.tensors import to_device

_SAMPLES = 3


def spec_of(run: Run, model: nn.Module, device: torch.device | str = "cpu") -> ExportSpec:
    """With a few validation samples as its inputs."""
    samples = run.data.validation[""]
    batch = run.task.collate([samples[Draw(n % len(samples), seed=n)] for n in range(_SAMPLES)])
    spec = run.task.export_spec(model, batch)
    return replace(spec, inputs=to_device(spec.inputs, device))


def export_checked(run: Run, model: nn.Module, path: Path) -> bytes:
    write_atomically(path, content := checked_onnx(run, model, path))
    return content


def checked_onnx(run: Run, model: nn.Module, path: Path) -> bytes:
    model, transforms = _on_cpu(model, run.ranks.device), run.plain_config["transforms"]
    simulation = simulation_of(model)
    metadata = {
        "task": run.config.task["name"],
        "preprocessing": {"size": transforms["size"], "transforms": transforms["eval"]},
        "quantization": simulation and simulation.description["scheme"],
        **run.data.facts,
    }
    content = to_onnx(model, spec_of(run, model), metadata)
    run.ranks.pulse.beat()
    require_match(run, model, content, f"The export to {path}")
    return content


def require_match(run: Run, model: nn.Module, content: bytes, name: str) -> None:
    threads = settled(run.config.train.threads)
    if found := mismatches(content, model, spec_of(run, model), threads):
        listing = abridge(found, 8, "\n  ")
        raise RunFailed(f"{name} does not match the model in PyTorch:\n  {listing}")


def _on_cpu(model: nn.Module, device: torch.device) -> nn.Module:
    if device.type == "cpu":
        return model
    own, simulation = copy.deepcopy(model).cpu(), simulation_of(model)
    if simulation is not None:  # its graph was traced on the GPU
        delattr(own, CHILD)
        del own.forward
        own = restored(own, simulation.description, torch.device("cpu"))
        own.load_state_dict(model.state_dict())
    return own
