"""The metric that chooses weights."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from expframe.config.schema import Config
from expframe.errors import InputError, suggest
from expframe.interfaces.task import Task


@dataclass(frozen=True)
class Monitor:
    name: str
    directions: dict[str, Literal["higher", "lower"]]
    """Of every validation metric."""

    @classmethod
    def of(cls, config: Config, task: Task) -> "Monitor":
        prefixes = ["", *(f"{name}/" for name in config.data.eval)]
        directions = {p + name: way for p in prefixes for name, way in task.metrics.items()}
        name = config.train.monitor or next(iter(directions))
        if name not in directions:
            hint = suggest(name, directions)
            raise InputError(f"train.monitor: there is no metric '{name}'. {hint}", "train.monitor")
        return cls(name, directions)

    def score(self, metrics: Mapping[str, Any]) -> float:
        """Higher is better."""
        if self.name not in metrics:
            hint = suggest(self.name, metrics)
            raise InputError(f"train.monitor: this data gives no '{self.name}'. {hint}")
        return float(metrics[self.name]) * (1 if self.directions[self.name] == "higher" else -1)
