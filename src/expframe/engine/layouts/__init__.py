"""Layouts: who holds which part of the model, runs a step's shards, and sums their gradients."""

import torch

from expframe.config.schema import Config
from expframe.distributed.device import is_exact
from expframe.distributed.group import Ranks
from expframe.engine.layouts.base import Layout, Outcome, Step
from expframe.engine.layouts.replicated import OrderedDataParallel, StockDataParallel
from expframe.engine.objective import Objective

__all__ = ["Layout", "Outcome", "Step", "build_layout"]


def build_layout(
    config: Config, objective: Objective, optimizer: torch.optim.Optimizer, ranks: Ranks
) -> Layout:
    if not config.parallel.splits_model:
        replicated = OrderedDataParallel if is_exact(config, ranks.device) else StockDataParallel
        return replicated(config, objective, ranks)
    # torch's engines are slow to import.
    from expframe.engine.layouts.pipelined import Pipelined
    from expframe.engine.layouts.sharded import Sharded

    split = Pipelined if config.parallel.pipeline.size > 1 else Sharded
    return split(config, objective, optimizer, ranks)
