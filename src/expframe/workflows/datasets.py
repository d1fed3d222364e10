"""From a config's data keys to the splits of a run."""

import inspect
import logging
from collections.abc import Mapping, Sized
from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import numpy as np

from expframe.config.instantiate import GIVEN, instantiate, locate
from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import Config
from expframe.config.task_node import task_node
from expframe.data.content import Content
from expframe.data.dataset import DataSource, SplitDataset, class_facts, refuse_stream
from expframe.data.io.accounting import FileDataset, StartFlaw
from expframe.data.io.paths import Split
from expframe.data.leaks import require_unseen_by_weights, without_copies_of_scored
from expframe.data.order import EpochOrder
from expframe.data.pipeline import Pipeline
from expframe.data.probe import probe_images
from expframe.data.shards.needs import require_room_in_cache
from expframe.data.splits import Facts, History, Splits
from expframe.errors import InputError
from expframe.interfaces.task import Task
from expframe.migration import SPLIT_RULES
from expframe.utils.digests import Progress
from expframe.utils.garbage import collecting_rarely
from expframe.utils.problems import collecting_data_errors
from expframe.utils.seeding import derive_seed, seed_all
from expframe.workflows.sources import SourceBuilder

log = logging.getLogger(__name__)

# These say how the training set's files are stored, and other data need not agree.
_FACTS_OF_FILES = ("images", "label_format")


@dataclass(frozen=True)
class FirstStart:
    """What a resumed run keeps."""

    facts: Facts
    split_rules: int


@collecting_rarely()
@collecting_data_errors()
def build_splits(
    config: ResolvedConfig,
    facts_of_weights: Facts | None,
    first_start: FirstStart | None = None,
    history: History | None = None,
    on_progress: Progress = lambda: None,
    given: Mapping[str, Any] | None = None,
) -> Splits:
    """The facts come from the training set or, in a run that only evaluates, from the weights.
    `history` is that of the weights, and `given` are the data sets of `expframe.fit`."""
    history = history or History()
    if config.train.epochs != 0:
        rules = first_start.split_rules if first_start else SPLIT_RULES
        history = History(rules, history.trained)
    if first_start is not None and not config.data.accept_change:
        config = _with_flaws_accepted(config)
    if history.rules == 1:
        seed_all(config.seed, "data")
    sources = SourceBuilder(config, history, on_progress, given or {})
    train = test = None
    views = {}
    if config.uses_train_split:
        main = sources.main("train", {})
        facts = read_facts(config, main.dataset)
        labelled = [sources.labelled(main), *sources.mixed(facts)]
        train = SplitDataset(labelled, build_pipeline(config, "train"))
        views = _build_views(config, sources.unlabelled(main, facts))
    else:
        facts = facts_of_weights or read_facts(config, sources.main("val", {}).dataset)

    pipeline = build_pipeline(config, "eval")
    val = SplitDataset([sources.main("val", facts)], pipeline)
    extra_val = {
        name: SplitDataset([sources.build(f"data.eval.{name}", node, "val", facts)], pipeline)
        for name, node in config.data.eval.items()
    }
    if config.data.test:
        test = SplitDataset([sources.main("test", facts)], pipeline)
    at_first_start = first_start.facts if first_start else None
    known = facts_of_weights if config.train.epochs == 0 else at_first_start
    all_facts = with_image_facts(config, facts, train or val, known)
    splits = Splits(all_facts, train, val, extra_val, test, history, views, config.data.folds)

    splits = _without_leaks(config, splits)
    for name, dataset in splits.by_name().items():
        dataset.pipeline.set_format(splits.facts)
        for source in dataset.sources:
            _require_same_facts(config, facts, name, source)
        for reason, count in dataset.dropped.items():
            examples = "; ".join(dataset.dropped_examples.get(reason, ())[:3])
            log.info(
                "Dropped:  from %s, %s: %d%s", name, reason, count, examples and f" ({examples})"
            )
    if test and test.fingerprint in (dataset.fingerprint for dataset in (val, *extra_val.values())):
        raise InputError(
            "This data set's test split is also its validation split, so it would choose the "
            "weights. Validate on a share of the training set with data.holdout=0.1.",
            "data.test",
        )
    return splits


def _build_views(config: Config, source: DataSource) -> dict[str, SplitDataset]:
    size = config.transforms.size
    return {
        name: SplitDataset([source], Pipeline(f"unlabelled.views.{name}", nodes, size, True))
        for name, nodes in config.unlabelled.views.items()
    }


def _with_flaws_accepted(config: ResolvedConfig) -> ResolvedConfig:
    """For a resume. Its data passed at the first start, and the fingerprints notice any change."""
    config = config.model_copy(deep=True)
    for key, node in config.datasets().items():
        target = node["_target_"] != GIVEN and locate(key, node["_target_"])
        if isinstance(target, type) and issubclass(target, FileDataset):
            values = {
                "accept": [*(node.get("accept") or ()), *get_args(StartFlaw)],
                "bad_boxes": "drop",
                "class_case": node.get("class_case") or "keep",
            }
            node |= {k: v for k, v in values.items() if k in inspect.signature(target).parameters}
    return config


def with_script_datasets(
    config: Config, splits: Splits, stage: str, train: Any, val: Any
) -> Splits:
    """With the data sets that a script gives a stage, where it gives any."""

    def wrap(dataset: Any, split: str, purpose: Literal["train", "eval"]) -> SplitDataset:
        refuse_stream(dataset, f"The {split} set of '{stage}'")
        if not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__") and len(dataset)):
            raise InputError(
                f"The {split} set of '{stage}' has no samples by index. Pass a data set."
            )
        indices, name = np.arange(len(dataset)), type(dataset).__name__
        content = Content(dataset, {"class": name, "stage": stage, "role": split})
        source = DataSource(f"the stage '{stage}'", dataset, indices, name, content)
        _require_same_facts(config, splits.facts, split, source)
        return SplitDataset([source], build_pipeline(config, purpose))

    if train is not None:
        splits = replace(splits, train=(wrapped := wrap(train, "train", "train")))
        if "range" not in splits.facts.get("images", {}):  # the config's data had none to measure
            splits = replace(splits, facts=with_image_facts(config, splits.facts, wrapped, None))
    if val is not None:
        splits = replace(splits, val=wrap(val, "val", "eval"))
    return _without_leaks(config, splits)


def _without_leaks(config: Config, splits: Splits) -> Splits:
    if config.data.overfit or splits.history.rules < SPLIT_RULES:
        return splits
    require_unseen_by_weights(splits, str(config.init.weights))
    return without_copies_of_scored(splits)


def build_split(config: Config, split: Split) -> SplitDataset:
    """One split alone, with no regard to the others."""
    builder = SourceBuilder(config)
    sources = [builder.main(split, {})]
    if split == "train":
        sources = [builder.labelled(*sources), *builder.mixed({})]
    return SplitDataset(sources, build_pipeline(config, "train" if split == "train" else "eval"))


def with_image_facts(
    config: Config, facts: Facts, split: SplitDataset, known: Facts | None
) -> Facts:
    """Adds the fact `images`. `known` are the facts of the weights, or of the run's first start."""
    value_range = config.transforms.range
    images = (
        probe_images(split, value_range == "auto") if known is None else known.get("images", {})
    )
    if isinstance(value_range, tuple):
        images = images | {"range": list(value_range)}
    return {**facts, "images": images} if images else facts


def build_order(
    config: Config, dataset: SplitDataset, batch_size: int, stage: str = "train"
) -> EpochOrder:
    if config.seed is None:
        raise InputError("All ranks must shuffle alike, so seed cannot be null here. Set it.")
    sampler = instantiate("sampler", config.sampler, if_accepted={"train_batch_size": batch_size})
    seed = config.seed if stage == "train" else derive_seed(config.seed, "stage", stage)
    order = EpochOrder(dataset, sampler, seed, config.train.epoch_fraction)
    require_room_in_cache(dataset, lambda: order.indices(0))
    return order


def build_pipeline(config: Config, purpose: Literal["train", "eval"]) -> Pipeline:
    nodes = config.transforms.train if purpose == "train" else config.transforms.eval
    pipeline = Pipeline(f"transforms.{purpose}", nodes, config.transforms.size, purpose == "train")
    if task_class(config).has_spatial_labels:
        pipeline.require_labels_to_follow()
    return pipeline


def read_facts(config: Config, dataset: Any) -> Facts:
    """A plugin names all its facts. A local task that names none gets any classes."""
    task = task_class(config)
    is_default = "_target_" in config.task and task.read_facts is Task.read_facts
    return (
        class_facts(dataset)
        if is_default and hasattr(dataset, "classes")
        else task.read_facts(dataset)
    )


def task_class(config: Config) -> type[Task]:
    target = locate("task", path := task_node(config)["_target_"])
    if not (isinstance(target, type) and issubclass(target, Task)):
        raise InputError(f"task._target_: derive {path} from expframe.Task.", "task._target_")
    return target


def _require_same_facts(config: Config, expected: Facts, split: str, source: DataSource) -> None:
    found = read_facts(config, source.dataset)
    for name, value in expected.items():
        if name not in _FACTS_OF_FILES and found.get(name) != value:
            raise InputError(
                f"The {split} split of {source.key} has {name}={found.get(name)!r:.200}, and the "
                f"model is for {value!r:.200}. Use data that agrees."
            )
