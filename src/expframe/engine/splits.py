"""The splits of a run, and the facts about its data on which they must agree."""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from expframe.config.instantiate import locate
from expframe.config.plugins import installed_tasks
from expframe.config.schema import Config, settled
from expframe.data.dataset import Part, Samples
from expframe.errors import InputError
from expframe.interfaces.task import Task
from expframe.utils.problems import collecting_problems
from expframe.utils.seeding import seed_all
from expframe.workflows.datasets import (
    Facts,
    build_pipeline,
    main_part,
    mixed_parts,
    named_eval_parts,
)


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

    def dropped(self) -> dict[str, dict[str, int]]:
        return {name: counts for name, s in self.splits().items() if (counts := s.dropped)}

    def fingerprints(self) -> dict[str, str]:
        return {name: samples.fingerprint for name, samples in self.splits().items()}


@collecting_problems()
def build_data(config: Config, weights_facts: Facts | None) -> Data:
    """The facts come from the training set or, in a run that only evaluates, from the weights."""
    seed_all(settled(config.seed), "data")
    read_facts = _task_class(config).read_facts
    train = None
    if config.trains:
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


def with_own_sets(config: Config, data: Data, stage: str, train: Any, validation: Any) -> Data:
    """With the data sets that an experiment in Python gives a stage, where it gives any."""

    def adopted(source: Any, split: str, purpose: Literal["train", "eval"]) -> Samples:
        if not hasattr(source, "__getitem__") or not hasattr(source, "__len__") or not len(source):
            raise InputError(
                f"The {split} set of '{stage}' has no samples by index. Pass a data set."
            )
        part = Part(f"the stage '{stage}'", source, np.arange(len(source)), type(source).__name__)
        _require_same_facts(data.facts, _task_class(config).read_facts(source), split, part)
        return Samples([part], build_pipeline(config, purpose))

    if train is not None:
        data = replace(data, train=adopted(train, "train", "train"))
    if validation is not None:
        data = replace(data, validation=data.validation | {"": adopted(validation, "val", "eval")})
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
