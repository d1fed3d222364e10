"""The model that a config describes, with its task and weights. Every verb gets it from here."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import torch
from torch import nn

from expframe.config.instantiate import instantiate
from expframe.config.plugins import with_task_target
from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import Config
from expframe.data.pipeline import Pipeline
from expframe.data.pixels import IMAGENET_MEAN, IMAGENET_STD, ImageFormat
from expframe.data.splits import Facts
from expframe.distributed.group import Group
from expframe.engine.evaluator import predict_batch
from expframe.errors import InputError
from expframe.interfaces.task import Sample, Task
from expframe.models.timm_models import normalisation_of
from expframe.utils.seeding import seed_all
from expframe.utils.tensors import to_device
from expframe.workflows.datasets import build_pipeline
from expframe.workflows.initial_weights import with_initial_weights
from expframe.workflows.weight_files import StoredWeights


@dataclass(frozen=True)
class TrainedModel:
    """A model with all that it takes to use it. A run that trains changes `model` in place."""

    config: ResolvedConfig
    task: Task
    facts: Facts
    model: nn.Module
    device: torch.device
    quantization: dict[str, Any] | None = None
    """The scheme and the input's shape, if the model simulates integer arithmetic."""

    @property
    def weights_metadata(self) -> dict[str, Any]:
        """What a file of its weights must hold, so that it loads without a data set."""
        quantization = {"quantization": self.quantization} if self.quantization else {}
        return {"facts": self.facts, **quantization}

    def predict(self, sample: Sample) -> Any:
        """For one sample that has not been transformed yet."""
        transforms = self.eval_transforms
        seed_all("prediction")
        batch = to_device(self.task.collate([transforms(dict(sample))]), self.device)
        precision = self.config.train.precision
        return predict_batch(self.task, self.model, batch, self.device, precision)[0]

    @cached_property
    def eval_transforms(self) -> Pipeline:
        pipeline = build_pipeline(self.config, "eval")
        pipeline.set_format(self.facts)
        return pipeline


def load_model(
    config: ResolvedConfig, group: Group, facts: Facts, weights: StoredWeights | None
) -> TrainedModel:
    """Without `weights`, the model keeps those that its constructor gave it."""
    task = build_task(config, facts)
    seed_all(config.seed, "model")
    model = place_on_device(build_network(config, group, facts), config, group.device)
    if weights is not None:
        model = with_initial_weights(model, weights, config)
    quantization = weights.quantization if weights and not config.uses_train_split else None
    facts = with_normalization_of(model, facts, weights.facts if weights else None)
    return TrainedModel(config, task, facts, model, group.device, quantization)


def build_task(config: ResolvedConfig, facts: Facts) -> Task:
    node = with_task_target(config.task)
    task: Task = instantiate("task", node, if_accepted=facts, not_passed=["name"])
    return task


def build_network(config: Config, group: Group, facts: Facts) -> nn.Module:
    channels = ImageFormat(**facts.get("images", {})).channels
    facts = {**facts, "image_size": config.transforms.size, "image_channels": channels}
    model = group.run_on_main_first(lambda: instantiate("model", config.model, if_accepted=facts))
    if not isinstance(model, nn.Module):
        raise InputError(f"{config.model['_target_']} is not a torch.nn.Module.", "model._target_")
    return _with_sync_batch_norm(model) if config.parallel.sync_batch_norm else model


def place_on_device(module: nn.Module, config: ResolvedConfig, device: torch.device) -> nn.Module:
    if config.train.channels_last:
        module.to(memory_format=torch.channels_last)
    return module.to(device)


def with_normalization_of(model: nn.Module, facts: Facts, of_weights: Facts | None = None) -> Facts:
    """Adds what the weights expect: stored ones say so themselves, and timm knows of its own."""
    default = mean, std = normalisation_of(model)
    if of_weights is not None:
        stored = ImageFormat(**of_weights.get("images", {}))
        mean, std = tuple(stored.mean), tuple(stored.std)
    if default == (mean, std) == (IMAGENET_MEAN, IMAGENET_STD):
        return facts
    return {**facts, "images": {"mean": list(mean), "std": list(std), **facts.get("images", {})}}


def _with_sync_batch_norm(model: nn.Module) -> nn.Module:
    """torch's own converter would drop the activation that timm builds into its norm layers."""
    from timm.layers import BatchNormAct2d, convert_sync_batchnorm

    known = (nn.BatchNorm2d.forward, BatchNormAct2d.forward, nn.SyncBatchNorm.forward)
    for name, module in model.named_modules():
        is_batch_norm = isinstance(module, nn.modules.batchnorm._BatchNorm)
        if is_batch_norm and type(module).forward not in known:
            raise InputError(
                f"parallel.sync_batch_norm would lose what {name} does in its own forward(). "
                "Set it to false, or use a plain BatchNorm there."
            )
    converted: nn.Module = convert_sync_batchnorm(model)
    return converted
