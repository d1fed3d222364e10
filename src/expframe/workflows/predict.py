"""`expframe predict`: a model's predictions for the user's own images and videos."""

from collections import deque
from collections.abc import Mapping, Sequence
from contextlib import closing
from itertools import islice
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from expframe.data.cache import cache
from expframe.data.io.images import UnlabelledImages, sample_of
from expframe.data.io.predictions import output_paths, recognise_predictions
from expframe.data.io.video import VideoReader, VideoWriter, is_video
from expframe.engine.weights import model_sha256
from expframe.errors import InputError, RunFailed, abridge
from expframe.interfaces.task import Sample
from expframe.migration import with_version, write_stored
from expframe.runs.overwriting import staged_files
from expframe.utils.files import to_json
from expframe.utils.spool import Spool
from expframe.utils.tensors import holds_nan
from expframe.workflows.model import TrainedModel


def predict_files(
    trained: TrainedModel,
    inputs: Sequence[Path],
    out: Path,
    overwrite: bool,
    threshold: float | None,
) -> int:
    """Writes the task's data files, and a picture or a video for each input. Returns how many there
    were. One bad file does not cost the user the others."""
    trained.check_threshold(threshold)
    videos, others = list(filter(is_video, inputs)), [p for p in inputs if not is_video(p)]
    samples = trained.task.read_inputs(others) if others else {}
    with staged_files(out, recognise_predictions(out), overwrite) as staging:
        predictor = _Predictor(trained, staging, threshold)
        if others:
            predictor.write_samples(samples)
        names = list(map(str, videos))
        endings = ("prediction.mp4", "predictions.jsonl")
        films, lines = (output_paths(names, staging, ending) for ending in endings)
        for name in names:
            predictor.write_video(Path(name), films[name], lines[name])
        origin = {"weights_sha256": model_sha256(trained.model), "edited_code": trained.edited_code}
        write_stored("predictor", staging / "predictor.json", origin)
    if predictor.problems:
        listing = abridge(list(dict.fromkeys(predictor.problems)), 20, "\n")
        raise InputError(f"{listing}\nThe {predictor.done} others are in {out}.")
    return predictor.done


class _Predictor:
    def __init__(self, trained: TrainedModel, folder: Path, threshold: float | None) -> None:
        self._trained, self._task = trained, trained.task
        self._folder, self._threshold = folder, threshold
        self.done, self.problems = 0, list[str]()

    def write_samples(self, samples: Mapping[str, Sample]) -> None:
        drawn = samples.drawn if isinstance(samples, UnlabelledImages) else None
        pictures = output_paths(islice(samples, drawn), self._folder, "prediction.png")
        cache.open_shared(self._trained.config.data.cache_mb)  # for images in several pairs
        with TemporaryFile(dir=self._folder) as file:
            predictions = Spool[str](file)
            for name in samples:
                self._add_sample(name, samples, predictions, pictures.get(name))
            self._task.write_predictions(predictions, self._folder)
        self.done += len(predictions)

    def write_video(self, video: Path, film: Path, lines: Path) -> None:
        """A task on pairs gets each frame with the next."""
        cache.open_shared(0)
        frames = deque[Any](maxlen=self._task.images_per_sample)
        try:
            reader = VideoReader(video)
            with closing(VideoWriter(film, reader.rate)) as writer, lines.open("w") as file:
                for number, (seconds, frame) in enumerate(reader):
                    frames.append((number, seconds, frame))
                    if len(frames) < self._task.images_per_sample:
                        continue
                    numbers, times, images = zip(*frames, strict=True)
                    sample = self._trained.eval_transforms.adopt(sample_of(images))
                    prediction = self._predict(sample, f"frame {numbers[0]} of {video}")
                    row = {"frame": numbers[0], "seconds": round(times[0], 3)}
                    row |= self._task.as_row(prediction)
                    print(to_json(with_version("predictions", row)), file=file)
                    if (picture := self._task.draw(prediction, sample)) is not None:
                        writer.add(picture)
            self.done += 1
        except InputError as error:
            self.problems.append(str(error))

    def _add_sample(
        self, name: str, samples: Mapping[str, Sample], predictions: Spool[str], path: Path | None
    ) -> None:
        """In a method of its own, so that a large image is freed before the next is read."""
        try:
            sample = self._trained.eval_transforms.adopt(samples[name])
        except InputError as error:
            self.problems.append(str(error))
            return
        predictions.add(name, prediction := self._predict(sample, name))
        if path and (picture := self._task.draw(prediction, sample)) is not None:
            picture.save(path)

    def _predict(self, sample: Sample, name: str) -> Any:
        if holds_nan(prediction := self._trained.predict(sample, self._threshold)):
            raise RunFailed(f"The prediction for {name} holds a NaN. Check it and the weights.")
        return prediction
