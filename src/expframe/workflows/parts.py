"""The parts that a run's stages are made from: data, model and validation. They need no folder."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

from torch import nn

from expframe.config.instantiate import instantiate
from expframe.config.resolve import ResolvedConfig
from expframe.data.splits import Facts, Splits
from expframe.distributed.device import Precision, autocast
from expframe.distributed.group import Group
from expframe.engine.evaluator import Evaluator
from expframe.engine.objective import Objective, WeightedTerms
from expframe.engine.validation import Monitor, Validation
from expframe.errors import InputError, suggest
from expframe.interfaces.task import Task
from expframe.workflows.datasets import build_splits
from expframe.workflows.device_setup import build_loader
from expframe.workflows.model import TrainedModel, load_model, place_on_device
from expframe.workflows.weight_files import read_initial_weights

BaselineCheck = Callable[[str, Mapping[str, str]], None]
"""From the platform and each split's fingerprint. It raises if a gate could not judge the run."""


@dataclass(frozen=True)
class Parts:
    trained: TrainedModel
    splits: Splits
    validation: Validation

    @property
    def config(self) -> ResolvedConfig:
        return self.trained.config

    @property
    def model(self) -> nn.Module:
        return self.trained.model


def build_parts(config: ResolvedConfig, group: Group, load_weights: bool = True) -> Parts:
    weights = read_initial_weights(config, group) if load_weights else None
    splits = group.run_on_main_first(
        lambda: build_splits(config, weights.facts if weights else None)
    )
    trained = load_model(config, group, splits.facts, weights)
    return Parts(trained, splits, build_validation(config, trained.task, splits, group))


def build_validation(
    config: ResolvedConfig,
    task: Task,
    splits: Splits,
    group: Group,
    train_batch_size: int | None = None,
    precision: Precision | None = None,
) -> Validation:
    """The last two are for a stage that departs from the config's."""
    batch_size = config.eval.batch_size
    if batch_size == "auto":
        batch_size = math.ceil((train_batch_size or config.train.batch_size) / config.train.shards)
    loader = build_loader(config, group.device)
    evaluator = Evaluator(task, group, loader, batch_size, precision or config.train.precision)
    monitor = _build_monitor(config, task)
    return Validation(evaluator, splits.val, monitor, splits.extra_val, config.log.pictures)


def build_terms(config: ResolvedConfig, facts: Facts) -> WeightedTerms:
    build = partial(instantiate, offered=facts, reserved=["weight"])
    return WeightedTerms(
        {name: (n.get("weight", 1.0), build(f"loss.{name}", n)) for name, n in config.loss.items()}
    )


def build_objective(parts: Parts, terms: WeightedTerms) -> Objective:
    config, device = parts.config, parts.trained.device
    in_precision = partial(autocast, device, config.train.precision)
    objective = Objective(parts.model, parts.trained.task.loss, terms, in_precision)
    place_on_device(objective, config, device)
    return objective


def _build_monitor(config: ResolvedConfig, task: Task) -> Monitor:
    prefixes = ["", *(f"{name}/" for name in config.data.eval)]
    directions = {p + name: better for p in prefixes for name, better in task.metrics.items()}
    name = config.train.monitor or next(iter(directions))
    if name not in directions:
        hint = suggest(name, directions)
        raise InputError(f"train.monitor: there is no metric '{name}'. {hint}", "train.monitor")
    return Monitor(name, directions)
