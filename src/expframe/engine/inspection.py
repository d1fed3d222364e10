"""`expframe check`: build everything and read all the data, without training."""

import logging
import tempfile
from pathlib import Path

import torch

from expframe.config.instantiate import instantiate
from expframe.config.keys import with_values
from expframe.config.schema import Config, settled
from expframe.data.build import build_order
from expframe.data.loading import to_device
from expframe.data.order import StepPlan
from expframe.data.samples import Draw, Samples
from expframe.engine.assembly import build_model
from expframe.engine.devices import choose_device
from expframe.engine.experiment import assemble
from expframe.engine.layouts.blocks import require_plan
from expframe.engine.optimizers import build_optimizer
from expframe.engine.ranks import Ranks
from expframe.engine.splits import build_data
from expframe.errors import InputError, abridge
from expframe.runs.folder import RunFolder
from expframe.task import Task

log = logging.getLogger(__name__)


def inspect_experiment(config: Config) -> dict[str, int]:
    """The size of each split. All unfit samples are reported in one error."""
    ranks = Ranks(device=choose_device(config, local_rank=0))
    with tempfile.TemporaryDirectory() as no_run:
        run, objective = assemble(config, RunFolder(Path(no_run)), ranks)
    task, train, splits = run.task, run.data.train, run.data.splits()
    is_trained = train is not None and bool(list(objective.parameters()))
    if is_trained:
        require_plan(objective.model, config.parallel)
        build_optimizer(config, objective.parameters_by_name())
        instantiate("schedule", config.schedule)

    problems = [p for name, samples in splits.items() for p in _problems(name, samples, task)]
    if problems:
        listing = abridge(problems, 100, "\n  ")
        raise InputError(f"{len(problems)} of the samples cannot be used:\n  {listing}")

    if train is not None and is_trained:
        plan = StepPlan(
            build_order(config, train), config.train.batch_size, settled(config.train.shards)
        )
        ((draws,),) = plan.steps(0, 1, range(1))
        batch = to_device(task.collate([train[draw] for draw in draws]), ranks.device)
        with torch.no_grad():
            objective(batch, 0, len(draws))
    run.evaluator.draw(objective.model, run.data.validation[""], count=1)
    return run.data.sizes()


def _problems(split: str, samples: Samples, task: Task) -> list[str]:
    log.info("Reading the %s samples of %s", f"{len(samples):,}", split)
    problems = []
    for index in range(len(samples)):
        try:
            sample = samples.read(Draw(index, seed=index))
            task.check_sample(sample)
            samples.pipeline(sample)
        except Exception as error:
            name = samples.describe(index)
            told = str(error) if isinstance(error, InputError) else repr(error)
            problems.append(told if name in told else f"{name}: {told}")
    return problems


def inspect_plan(config: Config) -> None:
    """Whether the model can be cut up as `parallel` asks. It is built without weights."""
    unweighted = {"model.pretrained": False} if config.model.get("pretrained") else {}
    config = with_values(config, {"seed": 0, **unweighted})
    facts = build_data(config, None).facts
    with torch.device("meta"):
        require_plan(build_model(config, facts), config.parallel)
