"""Turning a config's `auto` and `null` into numbers, once, at a run's first start."""

import secrets
from typing import Literal

from expframe.config.schema import Config, Count, Natural, Train
from expframe.errors import InputError
from expframe.utils.native_bf16 import has_native_bf16
from expframe.utils.system import usable_cores


class ResolvedTrain(Train):
    shards: Count
    threads: Count
    precision: Literal["fp32", "fp16", "bf16"]


class ResolvedConfig(Config):
    seed: Natural
    train: ResolvedTrain


def resolve(config: Config, local_ranks: int, stored: Config | None = None) -> ResolvedConfig:
    """`local_ranks` is how many ranks share this machine's cores. A resumed run keeps the numbers
    of its `stored` config."""
    ranks_per_replica, plain = config.parallel.ranks_per_replica, config.plain()
    if config.ranks % ranks_per_replica:
        raise InputError(
            f"parallel.tensor.size and parallel.pipeline.size make a replica of "
            f"{ranks_per_replica} ranks, and there are {config.ranks}. "
            f"Set ranks to a multiple of {ranks_per_replica}."
        )
    if config.seed is None:
        plain["seed"] = stored.seed if stored else secrets.randbelow(2**31)
    if config.train.shards == "auto":
        fewest = config.ranks // config.parallel.tensor.size  # keeps every pipeline stage busy
        plain["train"]["shards"] = stored.train.shards if stored else fewest
    if config.train.threads == "auto":
        fair_share = max(1, usable_cores() // local_ranks)
        plain["train"]["threads"] = stored.train.threads if stored else fair_share
    if config.train.precision == "auto":
        plain["train"]["precision"] = stored.train.precision if stored else _best_precision(config)
    resolved = ResolvedConfig.model_validate(plain).with_metadata(**vars(config.metadata))

    shards = resolved.train.shards
    if config.uses_train_split and shards * ranks_per_replica % config.ranks:
        divisors = (n for n in range(1, shards + 1) if shards % n == 0)
        fitting = ", ".join(str(n * ranks_per_replica) for n in divisors)
        raise InputError(
            f"{config.ranks} ranks cannot share train.shards={shards}. "
            f"Set ranks to one of {fitting}{'' if stored else ', or change train.shards'}."
        )
    if config.uses_train_split and shards > config.train.batch_size:
        raise InputError(f"train.batch_size is too small for {shards} shards. Raise it.")
    return resolved


def _best_precision(config: Config) -> str:
    return "bf16" if has_native_bf16(may_use_accelerator=config.device != "cpu") else "fp32"
