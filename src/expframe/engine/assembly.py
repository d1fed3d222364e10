"""From a config to the task, the data and the model that it names."""

import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import torch
from torch import nn

from expframe.config.instantiate import instantiate, locate
from expframe.config.schema import Config, settled
from expframe.data.build import Facts, build_pipeline, main_part, mixed_parts, named_eval_parts
from expframe.data.samples import Part, Samples
from expframe.engine.devices import autocast
from expframe.engine.objective import Objective, WeightedTerms
from expframe.errors import InputError, suggest
from expframe.plugins import installed_tasks
from expframe.seeding import seed_all
from expframe.task import Task

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Data:
    facts: Facts
    train: Samples | None
    """None in a run that only evaluates."""
    validation: dict[str, Samples]
    """The main set is named ""."""
    test: Samples | None

    def splits(self) -> dict[str, Samples]:
        validation = {f"val/{name}".rstrip("/"): s for name, s in self.validation.items()}
        named = {"train": self.train, **validation, "test": self.test}
        return {name: samples for name, samples in named.items() if samples is not None}

    def sizes(self) -> dict[str, int]:
        return {name: len(samples) for name, samples in self.splits().items()}

    def fingerprints(self) -> dict[str, str]:
        return {name: samples.fingerprint for name, samples in self.splits().items()}


def build_data(config: Config, weights_facts: Facts | None) -> Data:
    """The facts come from the training set or, in a run that only evaluates, from the weights."""
    seed_all(settled(config.seed), "data")
    read_facts = _task_class(config).read_facts
    train = None
    if config.train.epochs != 0:
        first = main_part(config, "train", {})
        facts: Facts = read_facts(first.source)
        train = Samples([first, *mixed_parts(config, facts)], build_pipeline(config, "train"))
    else:
        facts = weights_facts or read_facts(main_part(config, "val", {}).source)

    pipeline = build_pipeline(config, "eval")
    parts = {"": main_part(config, "val", facts), **named_eval_parts(config, facts)}
    test = Samples([main_part(config, "test", facts)], pipeline) if config.data.test else None
    data = Data(facts, train, {name: Samples([p], pipeline) for name, p in parts.items()}, test)

    for split, samples in data.splits().items():
        for part in samples.parts:
            _require_same_facts(facts, read_facts(part.source), split, part)
    if test and test.fingerprint in (part.fingerprint for part in parts.values()):
        raise InputError(
            "This data set's test split is also its validation split, so it would choose the "
            "weights. Validate on a share of the training set with data.holdout=0.1.",
            "data.test",
        )
    return data


def _require_same_facts(expected: Facts, found: Facts, split: str, part: Part) -> None:
    for name, value in expected.items():
        if found.get(name) != value:
            raise InputError(
                f"The {split} split of {part.key} has {name}={found.get(name)!r:.200}, and the "
                f"model is for {value!r:.200}. Use data that agrees."
            )


def _task_class(config: Config) -> type[Task]:
    return locate("task", installed_tasks()[config.task["name"]])  # type: ignore[return-value]


def build_task(config: Config, facts: Facts) -> Task:
    node = {**config.task, "_target_": installed_tasks()[config.task["name"]]}
    task: Task = instantiate("task", node, offered=facts, reserved=["name"])
    return task


def build_objective(config: Config, task: Task, facts: Facts, device: torch.device) -> Objective:
    seed_all(settled(config.seed), "model")
    offered = {**facts, "image_size": config.transforms.size}
    model = instantiate("model", config.model, offered=offered)
    if not isinstance(model, nn.Module):
        raise InputError(f"{config.model['_target_']} is not a torch.nn.Module.", "model._target_")
    if config.parallel.sync_batch_norm:
        model = with_synchronised_batch_norm(model)
    terms = WeightedTerms(config.loss, facts)
    objective = Objective(model, terms, task, partial(autocast, config, device)).to(device)
    if config.train.channels_last:
        objective.to(memory_format=torch.channels_last)
    return objective


def with_synchronised_batch_norm(model: nn.Module) -> nn.Module:
    """torch's own converter would drop the activation that timm builds into its norm layers."""
    from timm.layers import BatchNormAct2d, convert_sync_batchnorm

    known = (nn.BatchNorm2d.forward, BatchNormAct2d.forward, nn.SyncBatchNorm.forward)
    for name, module in model.named_modules():
        if (
            isinstance(module, nn.modules.batchnorm._BatchNorm)
            and type(module).forward not in known
        ):
            raise InputError(
                f"parallel.sync_batch_norm would lose what {name} does in its own forward(). "
                "Set it to false, or use a plain BatchNorm there."
            )
    converted: nn.Module = convert_sync_batchnorm(model)
    return converted


@dataclass(frozen=True)
class Monitor:
    """The metric that chooses weights."""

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
