"""From a config to the task and the model that it names."""

from functools import partial

import torch
from torch import nn

from expframe.config.instantiate import instantiate
from expframe.config.plugins import installed_tasks
from expframe.config.schema import Config, settled
from expframe.data.transforms import refuse_moving_pixels_alone
from expframe.distributed.device import autocast
from expframe.engine.objective import Lesson, Objective, WeightedTerms
from expframe.errors import InputError
from expframe.interfaces.task import Task
from expframe.utils.seeding import seed_all
from expframe.workflows.datasets import Facts


def build_task(config: Config, facts: Facts) -> Task:
    node = {**config.task, "_target_": installed_tasks()[config.task["name"]]}
    task: Task = instantiate("task", node, offered=facts, reserved=["name"])
    if task.has_spatial_labels:
        refuse_moving_pixels_alone(config.transforms)
    return task


def build_objective(config: Config, task: Task, facts: Facts, device: torch.device) -> Objective:
    seed_all(settled(config.seed), "model")
    return on_device(config, build_model(config, facts), build_terms(config, facts), task, device)


def build_model(config: Config, facts: Facts) -> nn.Module:
    offered = {**facts, "image_size": config.transforms.size}
    model = instantiate("model", config.model, offered=offered)
    if not isinstance(model, nn.Module):
        raise InputError(f"{config.model['_target_']} is not a torch.nn.Module.", "model._target_")
    return with_synchronised_batch_norm(model) if config.parallel.sync_batch_norm else model


def build_terms(config: Config, facts: Facts) -> WeightedTerms:
    build = partial(instantiate, offered=facts, reserved=["weight"])
    return WeightedTerms(
        {name: (n.get("weight", 1.0), build(f"loss.{name}", n)) for name, n in config.loss.items()}
    )


def on_device(
    config: Config, model: nn.Module, terms: WeightedTerms, task: Lesson, device: torch.device
) -> Objective:
    objective = Objective(model, terms, task, partial(autocast, config, device)).to(device)
    if config.train.channels_last:
        objective.to(memory_format=torch.channels_last)
    return objective


def with_synchronised_batch_norm(model: nn.Module) -> nn.Module:
    """torch's own converter would drop the activation that timm builds into its norm layers."""
    from timm.layers import BatchNormAct2d, convert_sync_batchnorm

    known = (nn.BatchNorm2d.forward, BatchNormAct2d.forward, nn.SyncBatchNorm.forward)
    for name, module in model.named_modules():
        if (
            isinstance(module, nn.modules.batchnorm._BatchNorm)
            and type(module).forward not in known
        ):
            raise InputError(
                f"parallel.sync_batch_norm would lose what {name} does in its own forward(). "
                "Set it to false, or use a plain BatchNorm there."
            )
    converted: nn.Module = convert_sync_batchnorm(model)
    return converted
