"""Scoring a model: each sample once, in batches that do not depend on the number of ranks."""

import itertools
import math
from collections.abc import Generator, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
from PIL.Image import Image
from torch import Tensor, nn

from expframe.data.dataset import SeededIndex, SplitDataset
from expframe.data.loader import Loader, MicroBatch
from expframe.distributed.group import REPLICATED, Group, Parallelism
from expframe.engine.metrics import Metric
from expframe.engine.weights import model_sha256
from expframe.errors import BadStep, InputError, Interrupted
from expframe.interfaces.task import Batch, Sample, Task
from expframe.runs.result import Metrics
from expframe.utils.device import Precision, autocast
from expframe.utils.seeding import derive_seed, seed_all
from expframe.utils.spacing import evenly_spaced
from expframe.utils.tensors import holds_nan, map_tensors, to_device


@torch.no_grad()
def predict_batch(
    task: Task, model: nn.Module, batch: Batch, device: torch.device, precision: Precision
) -> list[Any]:
    """One prediction a sample, on the CPU."""
    with autocast(device, precision):
        predictions = list(task.predict(model.eval(), batch))
    return [to_device(prediction, "cpu") for prediction in predictions]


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
        self._has_anything_to_measure = bool(task.metrics or metrics or is_measured)
        self._latest_records: dict[SplitDataset, tuple[str, list[Any]]] = {}
        """For the task's reports, each with the hash of the weights that gave them."""

    def score(
        self,
        model: nn.Module,
        dataset: SplitDataset,
        prefix: str = "",
        parallelism: Parallelism = REPLICATED,
    ) -> Metrics:
        """All ranks must call a sharded model together. Those of a replica read the same batch."""
        if not self._has_anything_to_measure:
            return {}
        predictions = self.predictions(model, dataset, parallelism)
        local_records = {index: self.measure(*scored) for index, *scored in predictions}
        if signal := max(self.group.all_gather(self.group.heartbeat.stop_signal)):
            raise Interrupted(signal)
        by_index = {i: r for part in self.group.all_gather(local_records) for i, r in part.items()}
        records = [by_index[index][0] for index in range(len(dataset))]
        pairs = [pair for index in range(len(dataset)) if (pair := by_index[index][1]) is not None]
        if self.has_final_report and not parallelism.is_model_sharded:
            self._latest_records[dataset] = model_sha256(model), records
        metrics = self.group.broadcast_from_main(lambda: self.summarize(records, pairs))
        return {prefix + name: value for name, value in metrics.items()}

    def final_report(self, model: nn.Module, dataset: SplitDataset, folder: Path) -> dict[str, Any]:
        """The task's report. The data set is scored again only if the weights have changed."""
        if self._latest_records.get(dataset, ("", []))[0] != model_sha256(model):
            self.score(model, dataset)
        records = self._latest_records[dataset][1]
        return self.group.broadcast_from_main(lambda: self._task.final_report(records, folder))

    def draw(self, model: nn.Module, dataset: SplitDataset, count: int) -> list[Image]:
        """Pictures of the predictions for `count` samples from all over the data set."""
        if type(self._task).draw is Task.draw:
            return []
        pictures = []
        for index in seeded(evenly_spaced(len(dataset), count)):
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
        batches = self._loader.load(dataset, self._task.collate, requests, keep_samples=True)
        for number, (loaded,) in enumerate(batches):
            signal = group.heartbeat.stop_signal
            if parallelism.is_model_sharded:
                signal = max(group.all_gather(signal))
            if signal:
                return
            seed_all("evaluation", loaded.indices[0])
            predictions = self.predict(model, loaded.batch)
            if number >= counted_batches:
                continue
            rows = zip(loaded.indices, predictions, loaded.samples, strict=True)
            for index, prediction, sample in rows:
                if holds_nan(prediction):
                    raise BadStep(
                        f"The prediction for {dataset.describe(index)} holds a NaN. "
                        "Check that sample and the weights, or lower optimizer.lr."
                    )
                yield index, prediction, sample
            group.heartbeat.beat()

    def measure(self, prediction: Any, sample: Sample) -> tuple[Any, Any]:
        """A sample's record, and its inputs to the config's metrics."""
        pair = self._task.metric_inputs(prediction, sample) if self._metrics else None
        # A view would take its whole batch along to the other ranks.
        return self._task.measure(prediction, sample), map_tensors(pair, Tensor.clone)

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


def seeded(indices: Sequence[int]) -> list[SeededIndex]:
    """Without the run's seed, so that all runs are scored on the same samples."""
    return [SeededIndex(index, derive_seed("evaluation", "sample", index)) for index in indices]
