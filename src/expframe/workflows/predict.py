"""`expframe predict`: a finished run's predictions for the user's own files."""

import os
import pickle
from collections.abc import Iterator, Mapping, Sequence
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import IO, Any

from expframe.data.cache import cache
from expframe.data.io.images import UnlabelledImages
from expframe.data.io.predictions import output_paths, recognise_predictions
from expframe.engine.weights import model_sha256
from expframe.errors import InputError, RunFailed, abridge
from expframe.migration import write_stored
from expframe.runs.overwriting import staged_files
from expframe.utils.tensors import holds_nan
from expframe.workflows.model import TrainedModel


class _Spooled(Mapping[str, Any]):
    """Predictions in a nameless file, since thousands of flows would not fit in memory."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._offsets = file, dict[str, int]()

    def add(self, name: str, prediction: Any) -> None:
        self._offsets[name] = self._file.seek(0, os.SEEK_END)
        pickle.dump(prediction, self._file)

    def __getitem__(self, name: str) -> Any:
        self._file.seek(self._offsets[name])
        return pickle.load(self._file)

    def __iter__(self) -> Iterator[str]:
        return iter(self._offsets)

    def __len__(self) -> int:
        return len(self._offsets)


def predict_files(trained: TrainedModel, inputs: Sequence[Path], out: Path, overwrite: bool) -> int:
    """Writes the task's data file and a picture for each input. Returns how many there were."""
    task, samples = trained.task, trained.task.read_inputs(inputs)
    drawn = samples.drawn if isinstance(samples, UnlabelledImages) else None
    cache.open_shared(trained.config.data.cache_mb)  # for images that are in several inputs
    with (
        staged_files(out, recognise_predictions(out), overwrite) as staging,
        TemporaryFile(dir=staging) as spool,
    ):
        pictures = output_paths(islice(samples, drawn), staging, "prediction.png")
        predictions, problems = _Spooled(spool), []
        for name in samples:
            try:
                sample = trained.eval_transforms.adopt(samples[name])
            except InputError as error:  # one bad file does not cost the user the others
                problems.append(str(error))
                continue
            if holds_nan(prediction := trained.predict(sample)):
                raise RunFailed(f"The prediction for {name} holds a NaN. Check it and the weights.")
            predictions.add(name, prediction)
            if name in pictures and (picture := task.draw(prediction, sample)) is not None:
                picture.save(pictures[name])
        task.write_predictions(predictions, staging)
        origin = {"weights_sha256": model_sha256(trained.model), "edited_code": trained.edited_code}
        write_stored("predictor", staging / "predictor.json", origin)
    if problems:
        listing = abridge(list(dict.fromkeys(problems)), 20, "\n")
        raise InputError(f"{listing}\nThe {len(predictions)} others are in {out}.")
    return len(predictions)
