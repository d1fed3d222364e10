"""A model as an ONNX file, which is written only once it has been checked against the model."""

import copy
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from expframe.config.identity import with_values
from expframe.config.secrets import stored_form
from expframe.data.dataset import SeededIndex, SplitDataset
from expframe.data.splits import History
from expframe.deploy.export import is_exported_by_expframe, to_onnx
from expframe.deploy.preprocessing import describe_preprocessing
from expframe.deploy.simulation import SIMULATION_MODULE, restore_quantized
from expframe.deploy.verification import IMAGE_AXES, mismatches
from expframe.errors import InputError, RunFailed, abridge
from expframe.interfaces.task import ExportSpec
from expframe.redaction import without_paths
from expframe.runs.folder import RunFolder
from expframe.runs.overwriting import require_replaceable
from expframe.utils.files import write_atomically
from expframe.utils.tensors import to_device
from expframe.workflows.datasets import build_splits
from expframe.workflows.model import TrainedModel

_EXAMPLE_SAMPLES = 3


def export_model(trained: TrainedModel, path: Path, is_runs_model: bool, overwrite: bool) -> None:
    """`is_runs_model` says that `path` is the run's own file, and the model is unchanged."""
    require_replaceable(path, "ONNX file", is_exported_by_expframe, overwrite)
    content = to_checked_onnx(trained, _examples(trained), path)
    folder = RunFolder(path.parent)
    run_files = (folder.onnx_file, folder.float_onnx_file)
    belongs_to_run = folder.config_file.exists() and path in run_files
    is_runs_model = is_runs_model and not trained.edited_code
    is_other_model = path.exists() and not is_runs_model and path.read_bytes() != content
    if belongs_to_run and is_other_model and not overwrite:
        raise InputError(
            f"{path} is its run's own model, and this export is another. "
            "Name another file with --out, or add --overwrite."
        )
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(path, content)


def check_export(trained: TrainedModel, path: Path) -> None:
    if not path.is_file():
        raise InputError(f"{path} does not exist. Drop --check to write it.")
    spec = export_spec_of(trained, _examples(trained))
    _require_match(path.read_bytes(), trained, spec, str(path))


def export_spec_of(trained: TrainedModel, dataset: SplitDataset) -> ExportSpec:
    """With a few of the data set's samples as its inputs."""
    samples = [dataset[SeededIndex(n % len(dataset), seed=n)] for n in range(_EXAMPLE_SAMPLES)]
    spec = trained.task.export_spec(trained.model, trained.task.collate(samples))
    return replace(spec, inputs=to_device(spec.inputs, trained.device))


def to_checked_onnx(trained: TrainedModel, dataset: SplitDataset, destination: Path) -> bytes:
    trained = _on_cpu(trained)
    spec = export_spec_of(trained, dataset)
    if spec.free_size and not trained.quantization:
        free = replace(spec, free_axes={**spec.free_axes, **IMAGE_AXES})
        with suppress(InputError, RuntimeError):  # from a model that takes one size alone
            content = to_onnx(trained.model, free, _metadata(trained, spec, is_free=True))
            if not mismatches(content, trained.model, spec, trained.config.train.threads):
                return content
    content = to_onnx(trained.model, spec, _metadata(trained, spec, is_free=False))
    _require_match(content, trained, spec, f"The export to {destination}")
    return content


def _examples(trained: TrainedModel) -> SplitDataset:
    """They are not scored, so they may have been trained on."""
    config = with_values(trained.config, {"data.overfit": True})
    history = History(trained.origin.history.rules) if trained.origin else None
    return build_splits(config, trained.facts, history=history).val


def _metadata(trained: TrainedModel, spec: ExportSpec, is_free: bool) -> dict[str, Any]:
    preprocessing = {"transforms": stored_form(trained.config)["transforms"]["eval"]}
    if (example := next(iter(spec.inputs.values()))).ndim == 4:
        preprocessing |= describe_preprocessing(trained.eval_transforms, example, is_free)
    return {
        "task": trained.config.task["name"],
        "preprocessing": preprocessing,
        "quantization": trained.quantization and trained.quantization["scheme"],
        **({"edited_code": without_paths(edited)} if (edited := trained.edited_code) else {}),
        **{name: fact for name, fact in trained.facts.items() if name != "images"},
    }


def _require_match(content: bytes, trained: TrainedModel, spec: ExportSpec, name: str) -> None:
    if found := mismatches(content, trained.model, spec, trained.config.train.threads):
        listing = abridge(found, 8, "\n  ")
        raise RunFailed(f"{name} does not match the model in PyTorch:\n  {listing}")


def _on_cpu(trained: TrainedModel) -> TrainedModel:
    if trained.device.type == "cpu":
        return trained
    model, cpu = copy.deepcopy(trained.model).cpu(), torch.device("cpu")
    if trained.quantization:  # its graph was traced on the GPU
        delattr(model, SIMULATION_MODULE)
        del model.forward
        model = restore_quantized(model, trained.quantization, cpu)
        model.load_state_dict(trained.model.state_dict())
    return replace(trained, model=model, device=cpu)
