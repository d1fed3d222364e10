"""A trained model of transformers, written as that library's `from_pretrained` reads it."""

from pathlib import Path

from expframe.data.transforms import Normalize
from expframe.errors import InputError
from expframe.models.hub import quietly
from expframe.models.hub_model import HubModel
from expframe.models.hub_transforms import AsPublished
from expframe.runs.overwriting import staged_files
from expframe.workflows.model import TrainedModel


def save_for_hub(trained: TrainedModel, folder: Path, overwrite: bool) -> bool:
    """Returns whether an image processor does what the run's transforms do, and was saved too."""
    if not isinstance(model := trained.model, HubModel) or trained.quantization:
        raise InputError(
            "--hub is for a float model of transformers, such as model=hf_classifier. Drop it."
        )
    pipeline = trained.eval_transforms
    geometry = [
        step
        for step in pipeline.steps
        if not (isinstance(step, Normalize) and step.mean is None and step.std is None)
    ]
    has_processor = [type(step) for step in geometry] == [AsPublished]
    with staged_files(folder, lambda path: False, overwrite) as staging, quietly():
        model.net.save_pretrained(staging)
        if has_processor:
            geometry[0].processor.save_pretrained(staging)
    return has_processor
