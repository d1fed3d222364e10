"""`expframe predict`: a finished run's predictions for the user's own files."""

from collections.abc import Sequence
from pathlib import Path

from expframe.data.io.predictions import output_paths, recognise_predictions
from expframe.engine.weights import model_sha256
from expframe.errors import InputError, RunFailed
from expframe.migration import write_stored
from expframe.runs.overwriting import staged_files
from expframe.utils.tensors import holds_nan
from expframe.workflows.model import TrainedModel


def predict_files(trained: TrainedModel, inputs: Sequence[Path], out: Path, overwrite: bool) -> int:
    """Writes the task's data file and a picture for each input. Returns how many there were."""
    task, samples = trained.task, trained.task.read_inputs(inputs)
    predictions, problems = {}, []
    with staged_files(out, recognise_predictions(out), overwrite) as staging:
        pictures = output_paths(samples, staging, "prediction.png")
        for name in samples:
            try:
                sample = trained.eval_transforms.adopt(samples[name])
            except InputError as error:  # one bad file does not cost the user the others
                problems.append(str(error))
                continue
            predictions[name] = trained.predict(sample)
            if holds_nan(predictions[name]):
                raise RunFailed(f"The prediction for {name} holds a NaN. Check it and the weights.")
            if (picture := task.draw(predictions[name], sample)) is not None:
                picture.save(pictures[name])
        task.write_predictions(predictions, staging)
        origin = {"weights_sha256": model_sha256(trained.model), "edited_code": trained.edited_code}
        write_stored("predictor", staging / "predictor.json", origin)
    if problems:
        raise InputError("\n".join([*problems, f"The {len(predictions)} others are in {out}."]))
    return len(predictions)
