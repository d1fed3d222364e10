"""`expframe predict`: a finished run's predictions for the user's own files."""

from collections.abc import Sequence
from pathlib import Path

from expframe.config.schema import Config
from expframe.data.io.predictions import output_paths, recognise_predictions
from expframe.distributed.device import choose_device, configure_kernels
from expframe.distributed.group import Ranks
from expframe.engine.evaluator import Evaluator
from expframe.engine.weights import read_weights, weights_file
from expframe.errors import InputError, RunFailed
from expframe.utils.overwriting import staged_files
from expframe.utils.seeding import seed_all
from expframe.utils.tensors import holds_nan, to_device
from expframe.workflows.datasets import build_pipeline
from expframe.workflows.initial_weights import with_initial_weights
from expframe.workflows.model import build_objective, build_task


def predict_files(config: Config, inputs: Sequence[Path], out: Path, overwrite: bool) -> int:
    """Writes the task's data file and a picture for each input; returns how many there were."""
    ranks = Ranks(device=choose_device(config, local_rank=0))
    configure_kernels(config, ranks.device)
    stored = read_weights(weights_file(str(config.init.weights)))
    if (facts := stored.facts) is None:
        raise InputError(f"{config.init.weights} is not from an expframe run. Name a run's folder.")
    task = build_task(config, facts)
    samples = task.read_inputs(inputs)
    model = build_objective(config, task, facts, ranks.device).model
    model = with_initial_weights(model, stored, config)
    evaluator, pipeline = Evaluator(config, task, ranks), build_pipeline(config, "eval")

    predictions, problems = {}, []
    with staged_files(out, recognise_predictions(out), overwrite) as staging:
        pictures = output_paths(samples, staging, "prediction.png")
        for name in samples:
            try:
                sample = samples[name]
            except InputError as error:  # one bad file does not cost the user the others
                problems.append(str(error))
                continue
            seed_all("prediction")
            batch = to_device(task.collate([pipeline(dict(sample))]), ranks.device)
            (predictions[name],) = evaluator.predict(model, batch)
            if holds_nan(predictions[name]):
                raise RunFailed(f"The prediction for {name} holds a NaN. Check it and the weights.")
            task.draw(predictions[name], sample).save(pictures[name])
        task.write_predictions(predictions, staging)
    if problems:
        raise InputError("\n".join([*problems, f"The {len(predictions)} others are in {out}."]))
    return len(predictions)
