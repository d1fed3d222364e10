"""Scoring a model: each sample once, in batches that do not depend on the ranks."""

import itertools
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL.Image import Image
from torch import nn

from expframe.config.schema import Config, settled
from expframe.data.dataset import Draw, Samples
from expframe.data.loader import Shard
from expframe.distributed.device import autocast, build_loader
from expframe.distributed.group import Ranks
from expframe.engine.weights import copy_weights, weights_sha256
from expframe.errors import BadStep, InputError, Interrupted
from expframe.interfaces.task import Batch, Task
from expframe.runs.result import Metrics
from expframe.utils.seeding import derive_seed, seed_all
from expframe.utils.tensors import holds_nan, to_device


class Evaluator:
    def __init__(self, config: Config, task: Task, ranks: Ranks, is_in_step: bool = False) -> None:
        self._config, self._task, self._ranks = config, task, ranks
        self._is_in_step = is_in_step
        self._loader = build_loader(config, ranks.device)
        shard_size = math.ceil(config.train.batch_size / settled(config.train.shards))
        self._batch_size = (
            shard_size if config.eval.batch_size == "auto" else config.eval.batch_size
        )
        self._writes_reports = type(task).final_report is not Task.final_report and not is_in_step
        self._latest: dict[Samples, tuple[str, list[Any]]] = {}
        """For reports: each set's newest records, and the hash of the weights that gave them."""

    def in_step(self) -> "Evaluator":
        """For a model in pieces, which all ranks must call together."""
        return Evaluator(self._config, self._task, self._ranks, is_in_step=True)

    def score(self, model: nn.Module, sets: Mapping[str, Samples]) -> Metrics:
        """The metrics of each set, as `name/metric`; those of the set named "" have no prefix."""
        return {
            f"{name}/{metric}".lstrip("/"): value
            for name, samples in sets.items()
            for metric, value in self._score_set(model, samples).items()
        }

    def report(self, model: nn.Module, sets: Mapping[str, Samples], folder: Path) -> dict[str, Any]:
        """The task's report on each set. A set is scored again only if the weights have changed."""
        if not self._writes_reports:
            return {}
        weights = weights_sha256(copy_weights(model))
        for samples in sets.values():
            if samples not in self._latest or self._latest[samples][0] != weights:
                self._score_set(model, samples)
        return self._ranks.from_main(
            lambda: {
                name: self._task.final_report(self._latest[samples][1], folder / name)
                for name, samples in sets.items()
            }
        )

    def draw(self, model: nn.Module, samples: Samples, count: int) -> list[Image]:
        """Pictures of the predictions for `count` samples from all over the set."""
        indices = np.unique(np.linspace(0, len(samples) - 1, count).astype(int))
        pictures = []
        for draw in _draws(indices.tolist()):
            batch = to_device(self._task.collate([samples[draw]]), self._ranks.device)
            (prediction,) = self.predict(model, batch)
            pictures.append(self._task.draw(prediction, samples.read(draw)))
        return pictures

    def endless_batches(self, samples: Samples) -> Generator[Shard, None, None]:
        """Full batches, round and round the set."""
        size = self._batch_size
        starts = itertools.count(self._ranks.rank * size, self._ranks.size * size)
        requests = ([_draws([(n + i) % len(samples) for i in range(size)])] for n in starts)
        for (shard,) in self._loader.load(samples, self._task.collate, requests):
            yield shard

    @torch.no_grad()
    def predict(self, model: nn.Module, batch: Batch) -> list[Any]:
        with autocast(self._config, self._ranks.device):
            predictions = list(self._task.predict(model.eval(), batch))
        return [to_device(prediction, "cpu") for prediction in predictions]

    def _score_set(self, model: nn.Module, samples: Samples) -> Metrics:
        own = dict(self._records(model, samples))
        if signal := max(self._ranks.gather(self._ranks.pulse.stop_signal)):
            raise Interrupted(signal)
        by_index = {index: r for part in self._ranks.gather(own) for index, r in part.items()}
        records = [by_index[index] for index in range(len(samples))]
        if self._writes_reports:
            self._latest[samples] = weights_sha256(copy_weights(model)), records
        return self._ranks.from_main(lambda: self._summary(records))

    def _records(self, model: nn.Module, samples: Samples) -> Iterator[tuple[int, Any]]:
        size, indices = self._batch_size, range(len(samples))
        together = self._config.parallel.model_ranks if self._is_in_step else 1
        replica, replicas = self._ranks.rank // together, self._ranks.size // together
        starts = list(indices[::size][replica::replicas])
        counted = len(starts) if self._ranks.rank % together == 0 else 0
        if self._is_in_step:  # a replica that has run out repeats a batch, and drops its records
            starts += [0] * (math.ceil(len(indices[::size]) / replicas) - len(starts))
        requests = ([_draws(indices[start : start + size])] for start in starts)
        batches = self._loader.load(samples, self._task.collate, requests, keep_samples=True)
        for number, (shard,) in enumerate(batches):
            signal = self._ranks.pulse.stop_signal
            if max(self._ranks.gather(signal)) if self._is_in_step else signal:
                return
            seed_all("evaluation", shard.indices[0])
            predictions = self.predict(model, shard.batch)
            if number >= counted:
                continue
            for index, prediction, sample in zip(
                shard.indices, predictions, shard.samples, strict=True
            ):
                if holds_nan(prediction):
                    raise BadStep(
                        f"The prediction for {samples.describe(index)} holds a NaN. "
                        "Check that sample and the weights, or lower optimizer.lr."
                    )
                yield index, self._task.measure(prediction, sample)
            self._ranks.pulse.beat()

    def _summary(self, records: Sequence[Any]) -> Metrics:
        seed_all("evaluation", "summary")
        metrics = {name: float(value) for name, value in self._task.summarize(records).items()}
        for name, value in metrics.items():
            if name not in self._task.metrics:
                task = type(self._task).__name__
                raise InputError(f"{task} gives '{name}' no direction. Add it to {task}.metrics.")
            if not math.isfinite(value):
                raise BadStep(f"The metric {name} is {value}. Check the data and the weights.")
        return metrics


def _draws(indices: Sequence[int]) -> list[Draw]:
    """Seeded without the run's seed, so that all runs are scored on the same samples."""
    return [Draw(index, derive_seed("evaluation", "sample", index)) for index in indices]
