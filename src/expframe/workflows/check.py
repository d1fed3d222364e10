"""`expframe check`: build everything and read all the data, without training."""

import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

import numpy as np
import torch
from PIL.Image import Image

from expframe.config.instantiate import instantiate
from expframe.config.schema import Config, settled
from expframe.data.dataset import Draw, Samples
from expframe.data.drawing import side_by_side
from expframe.data.order import StepPlan
from expframe.data.scan import Census, take_census, warn_of_shared_images
from expframe.distributed.device import choose_device
from expframe.distributed.group import Ranks
from expframe.engine.layouts.blocks import require_plan
from expframe.engine.objective import Objective
from expframe.engine.runtime import Run
from expframe.interfaces.task import Task
from expframe.runs.folder import RunFolder
from expframe.utils.problems import collecting_problems
from expframe.utils.tensors import to_device
from expframe.workflows.datasets import build_order
from expframe.workflows.optimizer import build_optimizer
from expframe.workflows.train import assemble

_SHEET_SAMPLES = 16
_SHEET_WIDTH = 1600


def inspect_experiment(config: Config, show: Callable[[Mapping[str, Census], Image], None]) -> None:
    """`show` gets what could be read, with a contact sheet, before any problems are raised."""
    ranks = Ranks(device=choose_device(config, local_rank=0))
    with collecting_problems():
        with tempfile.TemporaryDirectory() as no_run:
            run, objective = assemble(config, RunFolder(Path(no_run)), ranks)
        is_trained = run.data.train is not None and bool(list(objective.parameters()))
        if is_trained:
            require_plan(objective.model, config.parallel)
            build_optimizer(config, objective.parameters_by_name())
            instantiate("schedule", config.schedule)
        splits = run.data.splits()
        censuses = {name: take_census(name, own, run.task) for name, own in splits.items()}
        warn_of_shared_images(splits, censuses)
        if name := next((name for name in splits if censuses[name].fit), None):
            show(censuses, _contact_sheet(splits[name], censuses[name], run.task))
    if is_trained:
        _try_a_batch(run, objective)
    run.evaluator.draw(objective.model, run.data.validation[""], count=1)


def _try_a_batch(run: Run, objective: Objective) -> None:
    config, train = run.config, run.data.train
    assert train is not None
    plan = StepPlan(
        build_order(config, train), config.train.batch_size, settled(config.train.shards)
    )
    ((draws,),) = plan.steps(0, 1, range(1))
    batch = to_device(run.task.collate(train.draw(draws)), run.ranks.device)
    with torch.no_grad():
        objective(batch, 0, len(draws))


def _contact_sheet(samples: Samples, census: Census, task: Task) -> Image:
    """Samples from all over the set, as the model will get them, with their labels."""
    places = np.unique(np.linspace(0, len(census.fit) - 1, _SHEET_SAMPLES).astype(int))
    panels: dict[str, Image] = {}
    for index in (census.fit[place] for place in places):
        panel = task.draw(None, samples[Draw(index, seed=index)])
        panel.thumbnail((_SHEET_WIDTH // 2, 300))
        panels[f"{len(panels) + 1}. {Path(samples.describe(index)).name}"] = panel
    return side_by_side(panels, _SHEET_WIDTH // max(panel.width for panel in panels.values()))
