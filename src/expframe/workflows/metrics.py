"""From the config's `metrics` and `train.monitor` to what validation computes and watches."""

import inspect
from collections.abc import Mapping, Sequence
from typing import Any

from expframe.config.instantiate import instantiate, locate
from expframe.config.schema import RESERVED_METRIC_KEYS, Config
from expframe.data.splits import Facts
from expframe.engine.metrics import Metric
from expframe.engine.validation import Monitor
from expframe.errors import InputError, suggest
from expframe.interfaces.task import Task
from expframe.runs.result import Direction


def build_metrics(config: Config, task: Task, facts: Facts) -> list[Metric]:
    for name in config.metrics.keys() & task.metrics.keys():
        key = f"metrics.{name}"
        raise InputError(f"{key}: the task has a metric of that name. Choose another.", key)
    return [_build_metric(name, node, facts) for name, node in config.metrics.items()]


def build_monitor(config: Config, task: Task, metrics: Sequence[Metric]) -> Monitor:
    """A run without any metric is known by its training loss."""
    plain = {**task.metrics, **{metric.name: metric.direction for metric in metrics}}
    prefixes = ["", *(f"{name}/" for name in config.data.eval)]
    directions = {prefix + name: better for prefix in prefixes for name, better in plain.items()}
    if config.train.monitor and config.train.monitor not in directions:
        hint = suggest(config.train.monitor, directions) or "Add one under metrics."
        message = f"train.monitor: there is no metric '{config.train.monitor}'. {hint}"
        raise InputError(message, "train.monitor")
    name = config.train.monitor or next(iter(directions), "loss")
    return Monitor(name, directions, is_default=not config.train.monitor)


def _build_metric(name: str, node: Mapping[str, Any], facts: Facts) -> Metric:
    target = locate(key := f"metrics.{name}", node["_target_"])
    if not inspect.isclass(target):
        node = {**node, "_partial_": True}
    elif any(kind.__module__.startswith("torchmetrics.") for kind in target.__mro__):
        facts = {"num_labels": facts.get("num_classes"), **facts}
    compute = instantiate(key, node, if_accepted=facts, not_passed=RESERVED_METRIC_KEYS)
    _keep_to_this_process(compute)
    said: Direction = "lower" if getattr(compute, "higher_is_better", None) is False else "higher"
    return Metric(name, compute, node.get("direction") or said, node.get("key"))


def _keep_to_this_process(metric: Any) -> None:
    """torchmetrics would wait for the other ranks, which do not call it."""
    for part in metric.modules() if hasattr(metric, "modules") else []:
        if hasattr(part, "distributed_available_fn"):
            part.distributed_available_fn = lambda: False
