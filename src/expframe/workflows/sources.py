"""From a data set's node in the config to the source of a split."""

import inspect
import json
import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from expframe.config.instantiate import instantiate, locate
from expframe.config.paths import is_path_key
from expframe.config.schema import RESERVED_DATASET_KEYS, Config
from expframe.data.content import Content
from expframe.data.dataset import DataSource, refuse_stream
from expframe.data.holdout import draw_fold, draw_holdout, labelled_share, split_off
from expframe.data.io.paths import Split
from expframe.data.leaks import OVERFIT_REMEDY
from expframe.data.shards.cache import ShardCache
from expframe.data.shards.store import Retries
from expframe.data.splits import Facts, History
from expframe.errors import InputError
from expframe.interfaces.dataset import OPTIONAL_PROTOCOLS
from expframe.interfaces.protocols import describe_misspelling
from expframe.utils.digests import Progress
from expframe.utils.seeding import (
    derive_seed,
    host_generators_preserved,
    host_generators_state,
    seed_host,
)

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SourceBuilder:
    config: Config
    history: History = field(default_factory=History)
    on_progress: Progress = lambda: None
    given: Mapping[str, Any] = field(default_factory=dict)  # by split, those of `expframe.fit`
    _whole: list[DataSource] = field(default_factory=list)

    def main(self, split: Split, facts: Facts) -> DataSource:
        """A split of `dataset`. A holdout or a fold is cut from its training split."""
        node, data = self.config.dataset, self.config.data
        if not data.holds_out or split == "test":
            source = self.build("dataset", node, split, facts)
        else:
            whole, seed = self._to_cut(facts), data.holdout_seed
            if data.folds is not None:
                draw = partial(draw_fold, whole, data.folds, data.fold, seed)
            else:
                draw = partial(draw_holdout, whole, data.holdout or 0, seed, self.history.rules)
            train, val = split_off(whole, draw, self.history)
            source = train if split == "train" else val
        return replace(source, weight=data.weight)  # its share of a mixed epoch

    def _to_cut(self, facts: Facts) -> DataSource:
        """A built-in reader holds no state, so one serves both sides of a holdout."""
        if self._whole and type(self._whole[0].dataset).__module__.startswith("expframe."):
            return self._whole[0]
        self._whole[:] = [self.build("dataset", self.config.dataset, "train", facts)]
        return self._whole[0]

    def labelled(self, train: DataSource) -> DataSource:
        data = self.config.data
        return labelled_share(train, data.labelled, data.holdout_seed) if data.labelled else train

    def unlabelled(self, train: DataSource, facts: Facts) -> DataSource:
        node = self.config.unlabelled.dataset
        return self.build("unlabelled.dataset", node, "train", facts) if node else train

    def mixed(self, facts: Facts) -> list[DataSource]:
        nodes = self.config.data.mix.items()
        return [self.build(f"data.mix.{name}", node, "train", facts) for name, node in nodes]

    def build(self, key: str, node: Mapping[str, Any], split: Split, facts: Facts) -> DataSource:
        if key == "dataset" and self.given:
            dataset, node = self._given(split), {"content": node[split]}
        else:
            dataset = self._instantiated(key, node, split, facts)
        refuse_stream(dataset, key)
        if len(dataset) == 0:
            raise InputError(f"The {split} split of {key} has no samples. Check {key}.root.", key)
        for protocol in OPTIONAL_PROTOCOLS:
            if misspelling := describe_misspelling(dataset, protocol):
                log.warning("%s: %s", key, misspelling)
        arguments = {name: v for name, v in node.items() if name not in RESERVED_DATASET_KEYS}
        paths = [str(value) for name, value in arguments.items() if is_path_key(name) and value]
        settings = {name: v for name, v in arguments.items() if not is_path_key(name)}
        settings["split"] = node.get("split") or split
        return DataSource(
            key,
            dataset,
            np.arange(len(dataset)),
            fallback_fingerprint=json.dumps([split, arguments]),
            content=Content(dataset, settings, paths, self.on_progress),
            weight=node.get("weight", 1.0),
        )

    def _given(self, split: Split) -> Any:
        if split not in self.given:
            raise InputError(
                f"expframe.fit was given no {split} set. Pass one, or validate on a share of the "
                "training set with data.holdout=0.1."
            )
        return self.given[split]

    def _instantiated(self, key: str, node: Mapping[str, Any], split: Split, facts: Facts) -> Any:
        takes_split = "split" in inspect.signature(locate(key, node["_target_"])).parameters
        if key == "dataset" and split != "train" and not takes_split:
            raise InputError(
                f"{node['_target_']} takes no 'split' argument, so it has no {split} split. Give "
                "it one, or validate on a share of the training set with data.holdout=0.1."
            )
        with self._seeded(key):
            data = self.config.data
            cache = ShardCache(data.shard_cache_mb * 1e6, Retries(data.retries, self.on_progress))
            known = {**facts, "split": split, "shard_cache": cache}
            return instantiate(key, node, if_accepted=known, not_passed=RESERVED_DATASET_KEYS)

    @contextmanager
    def _seeded(self, key: str) -> Iterator[None]:
        """Alike for every split and seed, so that a constructor's `random_split` cuts in one place.
        Under the first split rules, each constructor drew where the one before had stopped."""
        if self.history.rules > 1:
            with host_generators_preserved():
                seed_host(derive_seed(self.config.data.holdout_seed, "data"))
                yield
            return
        before = host_generators_state()
        yield
        is_scored_anew = self.config.train.epochs == 0 and not self.config.data.overfit
        if is_scored_anew and host_generators_state() != before:
            raise InputError(
                f"{key} draws random numbers when it is built, and under release 0.1.0 its splits "
                f"could overlap. Train {self.config.init.weights} again. {OVERFIT_REMEDY}"
            )
