"""From a config's data keys to the splits of a run."""

import inspect
import json
import logging
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch.distributed

from expframe.config.instantiate import instantiate, locate
from expframe.config.paths import require_roots
from expframe.config.plugins import task_node
from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import DATASET_KEYS, Config
from expframe.data.dataset import SplitDataset, Subset
from expframe.data.io.paths import Split
from expframe.data.order import EpochOrder, RankSampler
from expframe.data.splits import Facts, Splits, split_holdout
from expframe.data.transforms import Pipeline
from expframe.errors import InputError, suggest
from expframe.interfaces.dataset import NEVER_REQUIRED
from expframe.interfaces.protocols import describe_near_miss
from expframe.utils.problems import collecting_problems
from expframe.utils.seeding import derive_seed, seed_all

log = logging.getLogger(__name__)


@collecting_problems()
def build_splits(config: ResolvedConfig, facts_of_weights: Facts | None) -> Splits:
    """The facts come from the training set or, in a run that only evaluates, from the weights."""
    seed_all(config.seed, "data")
    train = test = None
    if config.trains:
        main = _main_subset(config, "train", {})
        facts = _read_facts(config, main.source)
        subsets = [main, *_mixed_subsets(config, facts)]
        train = SplitDataset(subsets, build_pipeline(config, "train"))
    else:
        facts = facts_of_weights or _read_facts(config, _main_subset(config, "val", {}).source)

    pipeline = build_pipeline(config, "eval")
    val = SplitDataset([_main_subset(config, "val", facts)], pipeline)
    extra_val = {
        name: SplitDataset([_build_subset(f"data.eval.{name}", node, "val", facts)], pipeline)
        for name, node in config.data.eval.items()
    }
    if config.data.test:
        test = SplitDataset([_main_subset(config, "test", facts)], pipeline)
    splits = Splits(facts, train, val, extra_val, test)

    for name, dataset in splits.by_name().items():
        for subset in dataset.subsets:
            _require_same_facts(config, facts, name, subset)
    if test and test.fingerprint in (dataset.fingerprint for dataset in (val, *extra_val.values())):
        raise InputError(
            "This data set's test split is also its validation split, so it would choose the "
            "weights. Validate on a share of the training set with data.holdout=0.1.",
            "data.test",
        )
    return splits


def with_script_datasets(
    config: Config, splits: Splits, stage: str, train: Any, val: Any
) -> Splits:
    """With the data sets that a script gives a stage, where it gives any."""

    def wrap(source: Any, split: str, purpose: Literal["train", "eval"]) -> SplitDataset:
        if not hasattr(source, "__getitem__") or not hasattr(source, "__len__") or not len(source):
            raise InputError(
                f"The {split} set of '{stage}' has no samples by index. Pass a data set."
            )
        indices = np.arange(len(source))
        subset = Subset(f"the stage '{stage}'", source, indices, origin=type(source).__name__)
        _require_same_facts(config, splits.facts, split, subset)
        return SplitDataset([subset], build_pipeline(config, purpose))

    if train is not None:
        splits = replace(splits, train=wrap(train, "train", "train"))
    if val is not None:
        splits = replace(splits, val=wrap(val, "val", "eval"))
    return splits


def build_dataset(config: Config, split: Split = "train") -> SplitDataset:
    """One split with its transforms, as a map-style data set of dicts."""
    if split not in (names := ("train", "val", "test")):
        raise InputError(f"There is no split {split!r}. {suggest(split, names)}")
    require_roots(config)
    subsets = [_main_subset(config, split, {})]
    if split == "train":
        subsets += _mixed_subsets(config, {})
    return SplitDataset(subsets, build_pipeline(config, "train" if split == "train" else "eval"))


def build_sampler(
    config: Config,
    dataset: SplitDataset,
    *,
    rank: int | None = None,
    ranks: int | None = None,
    drop_last: bool = False,
) -> RankSampler:
    """This rank's share of each epoch, by default within torch's process group.

    No sample is repeated as padding, so shares may differ by one unless `drop_last` is set.
    Call `set_epoch` before each epoch.
    """
    is_distributed = torch.distributed.is_initialized()
    if rank is None:
        rank = torch.distributed.get_rank() if is_distributed else 0
    if ranks is None:
        ranks = torch.distributed.get_world_size() if is_distributed else 1
    if not 0 <= rank < ranks:
        raise InputError(f"There is no rank {rank} among {ranks}. Pass both rank and ranks.")
    order = build_order(config, dataset, config.train.batch_size)
    return RankSampler(order, rank, ranks, drop_last)


def build_order(
    config: Config, dataset: SplitDataset, batch_size: int, stage: str = "train"
) -> EpochOrder:
    if config.seed is None:
        raise InputError("All ranks must shuffle alike, so seed cannot be null here. Set it.")
    sampler = instantiate("sampler", config.sampler, offered={"train_batch_size": batch_size})
    seed = config.seed if stage == "train" else derive_seed(config.seed, "stage", stage)
    return EpochOrder(dataset, sampler, seed, config.train.epoch_fraction)


def build_pipeline(config: Config, purpose: Literal["train", "eval"]) -> Pipeline:
    nodes = config.transforms.train if purpose == "train" else config.transforms.eval
    return Pipeline(f"transforms.{purpose}", nodes, config.transforms.size)


def _main_subset(config: Config, split: Split, facts: Facts) -> Subset:
    """A split of `dataset`. With `data.holdout`, validation is cut from its training split."""
    if config.data.holdout is None or split == "test":
        subset = _build_subset("dataset", config.dataset, split, facts)
    else:
        whole = _build_subset("dataset", config.dataset, "train", facts)
        train, val = split_holdout(whole, config.data.holdout, config.data.holdout_seed)
        subset = train if split == "train" else val
    return replace(subset, weight=config.data.weight)


def _mixed_subsets(config: Config, facts: Facts) -> list[Subset]:
    nodes = config.data.mix.items()
    return [_build_subset(f"data.mix.{name}", node, "train", facts) for name, node in nodes]


def _build_subset(key: str, node: Mapping[str, Any], split: Split, facts: Facts) -> Subset:
    takes_split = "split" in inspect.signature(locate(key, node["_target_"])).parameters
    if key == "dataset" and split != "train" and not takes_split:
        raise InputError(
            f"{node['_target_']} takes no 'split' argument, so it has no {split} split. Give it "
            "one, or validate on a share of the training set with data.holdout=0.1."
        )
    source = instantiate(key, node, offered={**facts, "split": split}, reserved=DATASET_KEYS)
    if len(source) == 0:
        raise InputError(f"The {split} split of {key} has no samples. Check {key}.root.", key)
    for protocol in NEVER_REQUIRED:
        if near_miss := describe_near_miss(source, protocol):
            log.warning("%s: %s", key, near_miss)
    origin = json.dumps([split, {k: v for k, v in node.items() if k not in DATASET_KEYS}])
    return Subset(key, source, np.arange(len(source)), origin, node.get("weight", 1.0))


def _read_facts(config: Config, source: Any) -> Facts:
    task_class: Any = locate("task", task_node(config.task)["_target_"])
    facts: Facts = task_class.read_facts(source)
    return facts


def _require_same_facts(config: Config, expected: Facts, split: str, subset: Subset) -> None:
    found = _read_facts(config, subset.source)
    for name, value in expected.items():
        if found.get(name) != value:
            raise InputError(
                f"The {split} split of {subset.key} has {name}={found.get(name)!r:.200}, and the "
                f"model is for {value!r:.200}. Use data that agrees."
            )
