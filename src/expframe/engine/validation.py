"""What a stage is scored on, and the metric that chooses its best weights."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass, field

from PIL.Image import Image
from torch import nn

from expframe.data.dataset import SplitDataset
from expframe.distributed.group import REPLICATED, Parallelism
from expframe.engine.evaluator import Evaluator
from expframe.errors import InputError, StoreUnreachable, suggest
from expframe.runs.result import Direction, Metrics

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Monitor:
    name: str
    directions: dict[str, Direction]
    """For every validation metric, whether higher or lower is better."""
    is_default: bool = False

    def name_among(self, metrics: Metrics) -> str:
        """Data that lacks the metric, as a pose lacks recall, has the first that it gives."""
        return next((name for name in (self.name, *self.directions) if name in metrics), self.name)

    def signed_value(self, metrics: Metrics) -> float:
        """The monitored metric, signed so that higher is better."""
        if (name := self.name_among(metrics) if self.is_default else self.name) not in metrics:
            raise InputError(
                f"train.monitor: this data gives no '{name}'. {suggest(name, metrics)}"
            )
        return metrics[name] * (1 if self.directions[name] == "higher" else -1)


@dataclass(frozen=True)
class Validation:
    evaluator: Evaluator
    dataset: SplitDataset
    monitor: Monitor
    extra_datasets: Mapping[str, SplitDataset] = field(default_factory=dict)
    """Their metrics are named `NAME/metric`."""
    picture_count: int = 0

    def score(
        self, model: nn.Module, parallelism: Parallelism = REPLICATED, is_last: bool = True
    ) -> Metrics:
        metrics = self.evaluator.score(model, self.dataset, "", parallelism, is_last)
        for name, dataset in self.extra_datasets.items():
            metrics |= self.evaluator.score(model, dataset, f"{name}/", parallelism, is_last)
        return metrics

    def score_and_draw(
        self, model: nn.Module, parallelism: Parallelism = REPLICATED, is_last: bool = True
    ) -> tuple[Metrics, list[Image]]:
        """The first rank draws. The others must join in only if they hold pieces of the model."""
        metrics = self.score(model, parallelism, is_last)
        if not (self.evaluator.group.is_main or parallelism.is_model_sharded):
            return metrics, []
        try:
            return metrics, self.evaluator.draw(model, self.dataset, self.picture_count)
        except StoreUnreachable as error:  # the next batch will stop all ranks together
            if parallelism.is_model_sharded:
                raise
            log.warning("No pictures are drawn. %s", error)
            return metrics, []
