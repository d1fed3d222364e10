"""From a config's data keys to the splits of a run."""

import inspect
import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Literal

import numpy as np
import torch.distributed

from expframe.config.instantiate import instantiate, locate
from expframe.config.paths import require_roots
from expframe.config.schema import DATASET_KEYS, Config
from expframe.data.dataset import Part, Samples
from expframe.data.io.paths import Split
from expframe.data.order import EpochOrder, RankSampler
from expframe.data.transforms import Pipeline
from expframe.errors import InputError, suggest
from expframe.utils.seeding import derive_seed, generator

Facts = Mapping[str, Any]


def build_dataset(config: Config, split: Split = "train") -> Samples:
    """One split with its transforms, as a map-style data set of dicts."""
    if split not in (splits := ("train", "val", "test")):
        raise InputError(f"There is no split {split!r}. {suggest(split, splits)}")
    require_roots(config)
    parts = [main_part(config, split, {})]
    if split == "train":
        parts += mixed_parts(config, {})
    return Samples(parts, build_pipeline(config, "train" if split == "train" else "eval"))


def build_sampler(
    config: Config,
    dataset: Samples,
    *,
    rank: int | None = None,
    ranks: int | None = None,
    drop_last: bool = False,
) -> RankSampler:
    """This rank's share of each epoch, by default within torch's process group.

    No sample is repeated as padding, so shares may differ by one unless `drop_last` is set.
    Call `set_epoch` before each epoch.
    """
    joined = torch.distributed.is_initialized()
    if rank is None:
        rank = torch.distributed.get_rank() if joined else 0
    if ranks is None:
        ranks = torch.distributed.get_world_size() if joined else 1
    if not 0 <= rank < ranks:
        raise InputError(f"There is no rank {rank} among {ranks}. Pass both rank and ranks.")
    return RankSampler(build_order(config, dataset), rank, ranks, drop_last)


def build_order(config: Config, samples: Samples, stage: str = "train") -> EpochOrder:
    if config.seed is None:
        raise InputError("All ranks must shuffle alike, so seed cannot be null here. Set it.")
    sampler = instantiate(
        "sampler", config.sampler, offered={"train_batch_size": config.train.batch_size}
    )
    seed = config.seed if stage == "train" else derive_seed(config.seed, "stage", stage)
    return EpochOrder(samples, sampler, seed, config.train.epoch_fraction)


def build_pipeline(config: Config, purpose: Literal["train", "eval"]) -> Pipeline:
    nodes = getattr(config.transforms, purpose)
    return Pipeline(f"transforms.{purpose}", nodes, config.transforms.size)


def main_part(config: Config, split: Split, facts: Facts) -> Part:
    """A split of `dataset`. With `data.holdout`, validation is cut from its training split."""
    share = config.data.holdout
    if share is None or split == "test":
        return replace(_part("dataset", config.dataset, split, facts), weight=config.data.weight)
    whole = _part("dataset", config.dataset, "train", facts)
    # Samples of one group, such as the warps of one photo, stay on one side.
    names, groups = np.unique(
        getattr(whole.source, "holdout_groups", whole.indices), return_inverse=True
    )
    shuffled = generator(config.data.holdout_seed, "holdout").permutation(len(names))
    held = round(len(names) * share)
    if not 0 < held < len(names):
        raise InputError(
            f"data.holdout={share} of {len(whole)} samples leaves a split empty. Change it.",
            "data.holdout",
        )
    chosen = shuffled[:held] if split == "val" else shuffled[held:]
    return replace(
        whole, indices=np.flatnonzero(np.isin(groups, chosen)), weight=config.data.weight
    )


def mixed_parts(config: Config, facts: Facts) -> list[Part]:
    return [_part(f"data.mix.{name}", n, "train", facts) for name, n in config.data.mix.items()]


def named_eval_parts(config: Config, facts: Facts) -> dict[str, Part]:
    return {
        name: _part(f"data.eval.{name}", n, "val", facts) for name, n in config.data.eval.items()
    }


def _part(key: str, node: Mapping[str, Any], split: Split, facts: Facts) -> Part:
    takes_split = "split" in inspect.signature(locate(key, node["_target_"])).parameters
    if key == "dataset" and split != "train" and not takes_split:
        raise InputError(
            f"{node['_target_']} takes no 'split' argument, so it has no {split} split. Give it "
            "one, or validate on a share of the training set with data.holdout=0.1."
        )
    source = instantiate(key, node, offered={**facts, "split": split}, reserved=DATASET_KEYS)
    if len(source) == 0:
        raise InputError(f"The {split} split of {key} has no samples. Check {key}.root.", key)
    origin = json.dumps([split, {k: v for k, v in node.items() if k not in DATASET_KEYS}])
    return Part(key, source, np.arange(len(source)), origin, node.get("weight", 1.0))
