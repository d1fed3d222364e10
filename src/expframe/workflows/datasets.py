"""From a config's data keys to the splits of a run."""

import inspect
import json
import logging
from collections.abc import Mapping, Sized
from dataclasses import replace
from typing import Any, Literal, get_args

import numpy as np

from expframe.config.instantiate import instantiate, locate
from expframe.config.plugins import with_task_target
from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import RESERVED_DATASET_KEYS, Config
from expframe.data.dataset import DataSource, SplitDataset
from expframe.data.io.accounting import FileDataset, StartFlaw
from expframe.data.io.paths import Split
from expframe.data.order import EpochOrder
from expframe.data.pipeline import Pipeline
from expframe.data.probe import probe_images
from expframe.data.splits import Facts, Splits, split_holdout
from expframe.errors import InputError
from expframe.interfaces.dataset import OPTIONAL_PROTOCOLS
from expframe.interfaces.protocols import describe_misspelling
from expframe.utils.problems import collecting_data_errors
from expframe.utils.seeding import derive_seed, seed_all

log = logging.getLogger(__name__)

# These say how the training set's files are stored, and other data need not agree.
_FACTS_OF_FILES = ("images", "label_format")


@collecting_data_errors()
def build_splits(
    config: ResolvedConfig, facts_of_weights: Facts | None, first_start: Facts | None = None
) -> Splits:
    """The facts come from the training set or, in a run that only evaluates, from the weights.
    A resumed run keeps the `images` of its `first_start`."""
    seed_all(config.seed, "data")
    if first_start is not None and not config.data.accept_change:
        config = _with_flaws_accepted(config)
    train = test = None
    if config.uses_train_split:
        main = _main_source(config, "train", {})
        facts = read_facts(config, main.dataset)
        sources = [main, *_mixed_sources(config, facts)]
        train = SplitDataset(sources, build_pipeline(config, "train"))
    else:
        facts = facts_of_weights or read_facts(config, _main_source(config, "val", {}).dataset)

    pipeline = build_pipeline(config, "eval")
    val = SplitDataset([_main_source(config, "val", facts)], pipeline)
    extra_val = {
        name: SplitDataset([_build_source(f"data.eval.{name}", node, "val", facts)], pipeline)
        for name, node in config.data.eval.items()
    }
    if config.data.test:
        test = SplitDataset([_main_source(config, "test", facts)], pipeline)
    known = facts_of_weights if config.train.epochs == 0 else first_start
    splits = Splits(
        with_image_facts(config, facts, train or val, known), train, val, extra_val, test
    )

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


def _with_flaws_accepted(config: ResolvedConfig) -> ResolvedConfig:
    """For a resume. Its data passed at the first start, and the fingerprints notice any change."""
    config = config.model_copy(deep=True)
    for key, node in config.datasets().items():
        target = locate(key, node["_target_"])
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
        if not (isinstance(dataset, Sized) and hasattr(dataset, "__getitem__") and len(dataset)):
            raise InputError(
                f"The {split} set of '{stage}' has no samples by index. Pass a data set."
            )
        indices, name = np.arange(len(dataset)), type(dataset).__name__
        source = DataSource(f"the stage '{stage}'", dataset, indices, fallback_fingerprint=name)
        _require_same_facts(config, splits.facts, split, source)
        return SplitDataset([source], build_pipeline(config, purpose))

    if train is not None:
        splits = replace(splits, train=(wrapped := wrap(train, "train", "train")))
        if "range" not in splits.facts.get("images", {}):  # the config's data had none to measure
            splits = replace(splits, facts=with_image_facts(config, splits.facts, wrapped, None))
    if val is not None:
        splits = replace(splits, val=wrap(val, "val", "eval"))
    return splits


def build_split(config: Config, split: Split) -> SplitDataset:
    """One split alone, with no regard to the others."""
    sources = [_main_source(config, split, {})]
    if split == "train":
        sources += _mixed_sources(config, {})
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
    return EpochOrder(dataset, sampler, seed, config.train.epoch_fraction)


def build_pipeline(config: Config, purpose: Literal["train", "eval"]) -> Pipeline:
    nodes = config.transforms.train if purpose == "train" else config.transforms.eval
    pipeline = Pipeline(f"transforms.{purpose}", nodes, config.transforms.size, purpose == "train")
    if _task_class(config).has_spatial_labels:
        pipeline.require_labels_to_follow()
    return pipeline


def _main_source(config: Config, split: Split, facts: Facts) -> DataSource:
    """A split of `dataset`. With `data.holdout`, validation is cut from its training split."""
    if config.data.holdout is None or split == "test":
        source = _build_source("dataset", config.dataset, split, facts)
    else:
        whole = _build_source("dataset", config.dataset, "train", facts)
        train, val = split_holdout(whole, config.data.holdout, config.data.holdout_seed)
        source = train if split == "train" else val
    return replace(source, weight=config.data.weight)  # its share of a mixed epoch


def _mixed_sources(config: Config, facts: Facts) -> list[DataSource]:
    nodes = config.data.mix.items()
    return [_build_source(f"data.mix.{name}", node, "train", facts) for name, node in nodes]


def _build_source(key: str, node: Mapping[str, Any], split: Split, facts: Facts) -> DataSource:
    takes_split = "split" in inspect.signature(locate(key, node["_target_"])).parameters
    if key == "dataset" and split != "train" and not takes_split:
        raise InputError(
            f"{node['_target_']} takes no 'split' argument, so it has no {split} split. Give it "
            "one, or validate on a share of the training set with data.holdout=0.1."
        )
    facts = {**facts, "split": split}
    dataset = instantiate(key, node, if_accepted=facts, not_passed=RESERVED_DATASET_KEYS)
    if len(dataset) == 0:
        raise InputError(f"The {split} split of {key} has no samples. Check {key}.root.", key)
    for protocol in OPTIONAL_PROTOCOLS:
        if misspelling := describe_misspelling(dataset, protocol):
            log.warning("%s: %s", key, misspelling)
    arguments = {name: value for name, value in node.items() if name not in RESERVED_DATASET_KEYS}
    indices, fallback_fingerprint = np.arange(len(dataset)), json.dumps([split, arguments])
    return DataSource(key, dataset, indices, fallback_fingerprint, node.get("weight", 1.0))


def read_facts(config: Config, dataset: Any) -> Facts:
    facts: Facts = _task_class(config).read_facts(dataset)
    return facts


def _task_class(config: Config) -> Any:
    return locate("task", with_task_target(config.task)["_target_"])


def _require_same_facts(config: Config, expected: Facts, split: str, source: DataSource) -> None:
    found = read_facts(config, source.dataset)
    for name, value in expected.items():
        if name not in _FACTS_OF_FILES and found.get(name) != value:
            raise InputError(
                f"The {split} split of {source.key} has {name}={found.get(name)!r:.200}, and the "
                f"model is for {value!r:.200}. Use data that agrees."
            )
