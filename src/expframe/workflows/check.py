"""`expframe check`: build everything and read all the data, without training."""

from collections.abc import Callable, Mapping
from pathlib import Path

import torch
from PIL.Image import Image

from expframe.config.resolve import ResolvedConfig
from expframe.data.dataset import SeededIndex, SplitDataset
from expframe.data.drawing import side_by_side
from expframe.data.scan import DatasetScan, scan_dataset, warn_of_shared_images, warn_of_two_labels
from expframe.distributed.group import Group
from expframe.engine.layouts.blocks import require_parallel_plan
from expframe.engine.objective import Objective
from expframe.interfaces.task import Task
from expframe.runs.identity import Identity
from expframe.utils.device import describe_platform
from expframe.utils.problems import collecting_data_errors
from expframe.utils.spacing import evenly_spaced
from expframe.workflows.choosing import choose_final_weights
from expframe.workflows.datasets import build_splits
from expframe.workflows.device_setup import set_up_device
from expframe.workflows.model import build_weightless
from expframe.workflows.optimizer import build_optimizer
from expframe.workflows.parts import BaselineCheck, Parts, build_objective, build_parts, build_terms
from expframe.workflows.stages import build_batches, build_optimization, build_parallelism
from expframe.workflows.start import build_callbacks

_SHEET_SAMPLES = 16
_SHEET_WIDTH = 1600


def check_experiment(
    config: ResolvedConfig,
    check_baseline: BaselineCheck,
    show: Callable[[Mapping[str, DatasetScan], Image | None], None],
) -> None:
    """`show` gets what could be read, with a contact sheet, before any problems are raised."""
    device = set_up_device(config)
    with collecting_data_errors():
        parts = build_parts(config, Group(device=device))
        objective = build_objective(parts, build_terms(config, parts.splits.facts))
        data = Identity() if config.script.name else parts.data_identity
        check_baseline(describe_platform(device), data)
        build_callbacks(config, is_main=True)
        trains = parts.splits.train is not None and bool(list(objective.parameters()))
        if trains:
            require_parallel_plan(parts.model, build_parallelism(config, device))
            optimization = build_optimization(config, build_optimizer(config, objective))
            choose_final_weights(parts, optimization.schedule)
        task, splits = parts.task, parts.splits.by_name()
        scans = {name: scan_dataset(name, dataset, task) for name, dataset in splits.items()}
        for view, images in parts.splits.unlabelled.items():
            scan_dataset(f"the view {view}", images, Task())
        warn_of_shared_images(splits, scans)
        warn_of_two_labels(splits, scans, task)
        if name := next((name for name in splits if len(scans[name].usable)), None):
            show(scans, _contact_sheet(splits[name], scans[name], task))
    if trains:
        if config.train.ema:
            objective.use_moving_average(parts.model)
        _try_a_batch(parts, objective)
    parts.validation.evaluator.draw(parts.model, parts.splits.val, count=1)


def check_parallel_plan(config: ResolvedConfig) -> None:
    """Whether the model can be cut up as `parallel` asks. It is built without weights."""
    model = build_weightless(config, build_splits(config, None).facts)
    require_parallel_plan(model, build_parallelism(config, torch.device("meta")))


@torch.no_grad()
def _try_a_batch(parts: Parts, objective: Objective) -> None:
    for batch in build_batches("train", parts).load(start=0, stop=1, shards=range(1)):
        objective(batch.micro_batches[0].batch, batch.step, len(batch.micro_batches[0].indices))


def _contact_sheet(dataset: SplitDataset, scan: DatasetScan, task: Task) -> Image | None:
    """Samples from all over the data set, as the model will get them, with their labels."""
    positions = evenly_spaced(len(scan.usable), _SHEET_SAMPLES)
    panels: dict[str, Image] = {}
    for index in scan.usable[positions].tolist():
        if (panel := task.draw(None, dataset[SeededIndex(index, seed=index)])) is None:
            return None
        panel.thumbnail((_SHEET_WIDTH // 2, 300))
        panels[f"{len(panels) + 1}. {Path(dataset.describe(index)).name}"] = panel
    return side_by_side(panels, _SHEET_WIDTH // max(panel.width for panel in panels.values()))
