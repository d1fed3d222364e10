"""Refusing a layout that the model cannot take, before any rank starts."""

import torch

from expframe.config.identity import with_values
from expframe.config.schema import Config
from expframe.engine.layouts.blocks import require_plan
from expframe.engine.splits import build_data
from expframe.workflows.model import build_model


def inspect_plan(config: Config) -> None:
    """Whether the model can be cut up as `parallel` asks. It is built without weights."""
    unweighted = {"model.pretrained": False} if config.model.get("pretrained") else {}
    config = with_values(config, {"seed": 0, **unweighted})
    facts = build_data(config, None).facts
    with torch.device("meta"):
        require_plan(build_model(config, facts), config.parallel)
