"""Scoring a model: each sample once, in batches that do not depend on the number of ranks."""

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from PIL.Image import Image
from torch import Tensor, nn

from expframe.data.dataset import SeededIndex, SplitDataset
from expframe.data.loader import Loader, MicroBatch
from expframe.distributed.group import REPLICATED, Group, Parallelism
from expframe.engine.metrics import Metric
from expframe.engine.nan_origin import watching_for_nan
from expframe.engine.records import Measurements, Row, explaining_records_on_disk
from expframe.engine.summaries import summarize_prediction
from expframe.engine.weights import model_sha256
from expframe.errors import BadStep, InputError
from expframe.interfaces.task import Batch, Sample, Task
from expframe.runs.result import Metrics
from expframe.runs.trace import PredictionSummary
from expframe.utils.device import Precision, autocast
from expframe.utils.seeding import derive_seed, seed_all
from expframe.utils.tensors import holds_nan, map_tensors, to_device


@torch.no_grad()
def predict_batch(
    task: Task, model: nn.Module, batch: Batch, device: torch.device, precision: Precision
) -> list[Any]:
    """One prediction a sample, on the CPU."""
    with autocast(device, precision):
        predictions = list(task.predict(model.eval(), batch))
    return [to_device(prediction, "cpu") for prediction in predictions]


class _Scored(NamedTuple):
    """Only the first rank has the records and summaries."""

    weights_sha256: str
    records: Sequence[Any]
    summaries: list[PredictionSummary]


class Evaluator:
    def __init__(
        self,
        task: Task,
        group: Group,
        loader: Loader,
        batch_size: int,
        precision: Precision = "fp32",
        metrics: Sequence[Metric] = (),
    ) -> None:
        self._task, self.group, self._loader, self._metrics = task, group, loader, metrics
        self._batch_size, self._precision = batch_size, precision
        self.has_final_report = type(task).final_report is not Task.final_report
        is_measured = type(task).measure is not Task.measure or self.has_final_report
        self.has_anything_to_measure = bool(task.metrics or metrics or is_measured)
        self._last: dict[SplitDataset, _Scored] = {}
        self._first_samples: dict[SplitDataset, MicroBatch] = {}

    def score(
        self,
        model: nn.Module,
        dataset: SplitDataset,
        prefix: str = "",
        parallelism: Parallelism = REPLICATED,
        is_last: bool = True,
    ) -> Metrics:
        """All ranks must call a sharded model together. Those of a replica read the same batch.
        What the last weights gave is kept, for the task's reports and the trace."""
        if not self.has_anything_to_measure:
            return {}
        keeps = is_last and not parallelism.is_model_sharded

        def measure_own() -> Measurements:
            own = Measurements()
            for index, prediction, sample in self.predictions(model, dataset, parallelism):
                summary = summarize_prediction(prediction) if keeps else None
                own.add(Row(index, summary, *self.measure(prediction, sample)))
            return own

        measured = self.group.stopping_together(measure_own).gathered_on_main(self.group)
        records, pairs = measured.records.in_order(), measured.metric_inputs.in_order()
        if keeps:
            summaries = [summary for _, summary in sorted(measured.summaries.items()) if summary]
            self._last[dataset] = _Scored(model_sha256(model), records, summaries)
        metrics = self.group.broadcast_from_main(lambda: self.summarize(records, pairs))
        return {prefix + name: value for name, value in metrics.items()}

    @explaining_records_on_disk()
    def final_report(self, model: nn.Module, dataset: SplitDataset, folder: Path) -> dict[str, Any]:
        records = self._scored(model, dataset).records
        return self.group.broadcast_from_main(lambda: self._task.final_report(records, folder))

    def final_summaries(self, model: nn.Module, dataset: SplitDataset) -> list[PredictionSummary]:
        return self._scored(model, dataset).summaries if self.has_anything_to_measure else []

    def _scored(self, model: nn.Module, dataset: SplitDataset) -> _Scored:
        """The data set is scored again only if the weights have changed."""
        if dataset not in self._last or self._last[dataset].weights_sha256 != model_sha256(model):
            self.score(model, dataset)
        return self._last[dataset]

    def first_sample(self, dataset: SplitDataset) -> MicroBatch:
        """A batch that no batch size changes. The generators are seeded as for scoring it."""
        if dataset not in self._first_samples:  # or its shard would be fetched again each time
            requests = [[seeded([0])]]
            ((loaded,),) = self._loader.load(dataset, self._task.collate, requests, True)
            self._first_samples[dataset] = _cloned(loaded)
        seed_all("evaluation", 0)
        return _cloned(self._first_samples[dataset])

    def draw(self, model: nn.Module, dataset: SplitDataset, count: int) -> list[Image]:
        """Pictures of the predictions for `count` samples from all over the data set."""
        if type(self._task).draw is Task.draw:
            return []
        pictures = []
        for index in seeded(dataset.spread(count)):
            batch = to_device(self._task.collate([dataset[index]]), self.group.device)
            (prediction,) = self.predict(model, batch)
            pictures.append(self._task.draw(prediction, dataset.read_untransformed(index)))
        return [picture for picture in pictures if picture is not None]

    def predict(self, model: nn.Module, batch: Batch) -> list[Any]:
        return predict_batch(self._task, model, batch, self.group.device, self._precision)

    def endless_batches(self, dataset: SplitDataset) -> Generator[MicroBatch, None, None]:
        """Full batches, round and round the data set."""
        size = self._batch_size
        starts = itertools.count(self.group.rank * size, self.group.size * size)
        requests = ([seeded([(n + i) % len(dataset) for i in range(size)])] for n in starts)
        for (micro_batch,) in self._loader.load(dataset, self._task.collate, requests):
            yield micro_batch

    def predictions(
        self, model: nn.Module, dataset: SplitDataset, parallelism: Parallelism = REPLICATED
    ) -> Iterator[tuple[int, Any, Sample]]:
        """For each of this rank's samples its index, its prediction and itself."""
        group, size, indices = self.group, self._batch_size, range(len(dataset))
        replica, rank_in_replica = divmod(group.rank, parallelism.ranks_per_replica)
        replicas = group.size // parallelism.ranks_per_replica
        starts = list(indices[::size][replica::replicas])
        counted_batches = len(starts) if rank_in_replica == 0 else 0
        if parallelism.is_model_sharded:  # a replica that has run out repeats a batch, uncounted
            starts += [0] * (math.ceil(len(indices[::size]) / replicas) - len(starts))
        requests = ([seeded(indices[start : start + size])] for start in starts)
        check_stop = group.heartbeat.raise_if_stopped
        batches = self._loader.load(dataset, self._task.collate, requests, True, check_stop)

        def next_batch() -> list[MicroBatch]:
            check_stop()
            return next(batches)

        for number in range(len(starts)):
            is_joint = parallelism.is_model_sharded
            (loaded,) = group.stopping_together(next_batch) if is_joint else next_batch()
            seed_all("evaluation", loaded.indices[0])
            predictions = self.predict(model, loaded.batch)
            if number >= counted_batches:
                continue
            rows = zip(loaded.indices, predictions, loaded.samples, strict=True)
            for index, prediction, sample in rows:
                if holds_nan(prediction):
                    origin = "" if parallelism.is_model_sharded else self._nan_origin(model, loaded)
                    raise BadStep(
                        f"The prediction for {dataset.describe(index)} holds a NaN. {origin}"
                        "Check that sample and the weights, or lower optimizer.lr."
                    )
                yield index, prediction, sample
            group.heartbeat.beat()

    def _nan_origin(self, model: nn.Module, loaded: MicroBatch) -> str:
        seed_all("evaluation", loaded.indices[0])
        with watching_for_nan(model) as watch:
            self.predict(model, loaded.batch)
        return f"{watch.origin}. " if watch.origin else ""

    def measure(self, prediction: Any, sample: Sample) -> tuple[Any, Any]:
        """A sample's record, and its inputs to the config's metrics."""
        pair = self._task.metric_inputs(prediction, sample) if self._metrics else None
        # A view would keep its whole batch in memory.
        return self._task.measure(prediction, sample), map_tensors(pair, Tensor.clone)

    @explaining_records_on_disk()
    def summarize(self, records: Sequence[Any], pairs: Sequence[tuple[Any, Any]]) -> Metrics:
        seed_all("evaluation", "summary")
        metrics = {name: float(value) for name, value in self._task.summarize(records).items()}
        for name in metrics.keys() - self._task.metrics.keys():
            task = type(self._task).__name__
            raise InputError(f"{task} gives '{name}' no direction. Add it to {task}.metrics.")
        metrics |= {metric.name: metric(pairs) for metric in self._metrics}
        for name, value in metrics.items():
            if not math.isfinite(value):
                raise BadStep(f"The metric {name} is {value}. Check the data and the weights.")
        return metrics


def _cloned(loaded: MicroBatch) -> MicroBatch:
    return replace(loaded, batch=map_tensors(loaded.batch, Tensor.clone))


def seeded(indices: Sequence[int]) -> list[SeededIndex]:
    """Without the run's seed, so that all runs are scored on the same samples."""
    return [SeededIndex(index, derive_seed("evaluation", "sample", index)) for index in indices]
