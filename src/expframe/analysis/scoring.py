"""Scoring a finished run's validation samples one by one, and keeping what each gave."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

from PIL.Image import Image

from expframe.analysis.intervals import MIN_GROUPS, resample
from expframe.data.drawing import side_by_side
from expframe.data.holdout import groups_of
from expframe.engine.evaluator import seeded
from expframe.errors import ExpframeError, InputError
from expframe.redaction import without_paths
from expframe.runs.result import Metrics
from expframe.utils.spool import Spool
from expframe.workflows.parts import Parts


class ScoredRun:
    """`spool` is an empty file for the predictions, of which only a few are drawn."""

    def __init__(self, name: str, parts: Parts, spool: IO[bytes]) -> None:
        self.name, self.parts, self._predictions = name, parts, Spool[int](spool)
        self._task, self._dataset = parts.task, parts.splits.val
        self._evaluator, monitor = parts.validation.evaluator, parts.validation.monitor
        if not monitor.directions:
            raise InputError(f"{name} has no metric to analyze. Add one, with +metrics.NAME=...")
        self.records, self._metric_inputs, details = [], [], []
        for index, prediction, sample in self._evaluator.predictions(parts.model, self._dataset):
            record, pair = self._evaluator.measure(prediction, sample)
            self.records.append(record)
            self._metric_inputs.append(pair)
            details.append(self._task.examine(prediction, sample))
            self._predictions.add(index, prediction)
        self.metrics = self.summarize(range(len(self.records)))
        self.directions, self.monitor = monitor.directions, monitor.name_among(self.metrics)
        self.findings = findings = self._task.analyze(self.records, details)
        self.ranking = findings.ranking or (self.monitor, self.directions[self.monitor])
        self.columns = {
            **({} if findings.ranking else self._metrics_by_sample()),
            **findings.columns,
        }

    def summarize(self, positions: Sequence[int]) -> Metrics:
        pairs = [pair for n in positions if (pair := self._metric_inputs[n]) is not None]
        return self._evaluator.summarize([self.records[n] for n in positions], pairs)

    @cached_property
    def sample_names(self) -> list[str]:
        """From the data's root, since the page may be shared."""
        root, names = self.parts.config.dataset.get("root"), range(len(self.records))
        return [without_paths(self._dataset.describe(n).replace(f"{root}/", "")) for n in names]

    @cached_property
    def group_names(self) -> list[Any]:
        """Each sample's, if the data set has groups such as scenes."""
        (source,) = self._dataset.sources
        names = groups_of(source)
        return [] if names is None else [names[index] for index in source.indices]

    @cached_property
    def groups(self) -> Sequence[Any]:
        """What is drawn together. Samples of one group depend on each other."""
        has_enough = len(set(self.group_names)) >= MIN_GROUPS
        return self.group_names if has_enough else range(len(self.records))

    @cached_property
    def resampled(self) -> dict[str, Any]:
        return resample(self.summarize, self.groups)

    @cached_property
    def protocol(self) -> Any:
        with TemporaryDirectory() as folder:
            report = self._task.final_report(self.records, Path(folder))
        return report.get("scored_on", report).get("protocol")

    def goodness(self, column: str, direction: str) -> list[float | None]:
        """For each sample, signed so that higher is better."""
        sign = 1 if direction == "higher" else -1
        return [None if value is None else sign * value for value in self.columns[column]]

    def draw(self, position: int, with_truth: bool = True) -> Image | None:
        (index,) = seeded([position])
        sample = self._dataset.read_untransformed(index)
        picture = self._task.draw(self._predictions[position], sample)
        is_apart = with_truth and self.findings.draws_truth_apart
        if picture and is_apart and (truth := self._task.draw(None, sample)):
            return side_by_side({"truth": truth, "prediction": picture}, columns=2)
        return picture

    def _metrics_by_sample(self) -> dict[str, list[float | None]]:
        rows: list[Metrics] = [{} for _ in self.records]
        for position, row in enumerate(rows):
            with suppress(ExpframeError, ValueError):  # some metrics need several samples
                row.update(self.summarize([position]))
        return {name: [row.get(name) for row in rows] for name in self.metrics}
