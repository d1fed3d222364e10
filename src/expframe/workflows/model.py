"""The model that a config describes, with its task and weights. Every verb gets it from here."""

import logging
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import torch
from torch import nn

from expframe.config.identity import C, with_values
from expframe.config.instantiate import instantiate
from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import Config
from expframe.config.task_node import task_node
from expframe.data.pipeline import Pipeline
from expframe.data.pixels import IMAGENET_MEAN, IMAGENET_STD, ImageFormat
from expframe.data.splits import Facts
from expframe.distributed.group import Group
from expframe.engine.evaluator import predict_batch
from expframe.errors import InputError, abridge
from expframe.interfaces.task import Sample, Task
from expframe.models.hub_model import HubModel
from expframe.models.timm_models import normalisation_of
from expframe.runs.identity import Identity, differences
from expframe.runs.identity_file import read_identity
from expframe.utils.device import one_thread
from expframe.utils.patterns import select_names
from expframe.utils.seeding import host_generators_preserved, seed_all, seed_host
from expframe.utils.tensors import holds_nan, to_device
from expframe.utils.user_code import imported_code
from expframe.workflows.datasets import build_pipeline
from expframe.workflows.initial_weights import with_initial_weights
from expframe.workflows.weight_files import StoredWeights

log = logging.getLogger(__name__)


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
    origin: StoredWeights | None = None
    """What is known of the weights that it was loaded with, without their tensors."""

    @property
    def edited_code(self) -> list[str]:
        """The user's files in this process that were edited since the weights were trained."""
        if self.origin is None or self.origin.run is None:
            return []
        found = differences(read_identity(self.origin.run), Identity(code=imported_code()))
        return [difference.name for difference in found]

    def check_threshold(self, threshold: float | None) -> None:
        if threshold is not None and type(self.task).thresholded is Task.thresholded:
            raise InputError(
                f"{type(self.task).__name__} finds nothing to keep or drop by a threshold. Drop it."
            )
        if threshold is not None and not 0 <= threshold <= 1:
            raise InputError(f"The threshold {threshold} is no score. Give one from 0 to 1.")

    def predict(self, sample: Sample, threshold: float | None = None) -> Any:
        """For one sample that has not been transformed yet."""
        transforms = self.eval_transforms
        seed_all("prediction")
        with one_thread():  # as the loader has
            batch = to_device(self.task.collate([transforms(dict(sample))]), self.device)
        precision = self.config.train.precision
        (found,) = predict_batch(self.task, self.model, batch, self.device, precision)
        is_whole = threshold is None or holds_nan(found)  # a NaN must stay, to be reported
        return found if is_whole else self.task.thresholded(found, threshold or 0)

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
        require_head_for_classes(config, facts, weights, model)
        model = with_initial_weights(model, weights, config, task)
    elif isinstance(model, HubModel) and model.afresh:
        _report_fresh_parts(model, config)
    quantization = weights.quantization if weights and not config.uses_train_split else None
    facts = with_normalization_of(model, facts, weights.facts if weights else None)
    origin = weights and replace(weights, tensors={})
    return TrainedModel(config, task, facts, model, group.device, quantization, origin)


def _report_fresh_parts(model: HubModel, config: Config) -> None:
    name, parts = model.hub_source.name, abridge(model.afresh)
    if config.train.epochs == 0:
        raise InputError(
            f"{name} cannot be used as it is, since these would be random: {parts}. Train it, or "
            "if it knows a class by another name, add that as '+model.aliases={OWN:PUBLISHED}'."
        )
    log.info("Afresh:   %s, which %s lacks", parts, name)


def build_task(config: Config, facts: Facts) -> Task:
    known = {**facts, "dataset_config": config.dataset}
    with host_generators_preserved():
        seed_host(0)  # it may hold a network, which must be the same on all ranks and in all runs
        task: Task = instantiate("task", task_node(config), if_accepted=known)
    return task


def build_network(config: Config, group: Group, facts: Facts) -> nn.Module:
    channels = ImageFormat(**facts.get("images", {})).channels
    facts = {**facts, "image_channels": channels}
    facts |= {"image_size": size} if (size := config.transforms.size) else {}
    model = group.run_on_main_first(lambda: instantiate("model", config.model, if_accepted=facts))
    if not isinstance(model, nn.Module):
        raise InputError(f"{config.model['_target_']} is not a torch.nn.Module.", "model._target_")
    return _with_sync_batch_norm(model) if config.parallel.sync_batch_norm else model


def build_weightless(config: Config, facts: Facts) -> nn.Module:
    """For its structure alone."""
    with torch.device("meta"):
        return build_network(without_download(config), Group(), facts)


def without_download(config: C) -> C:
    """For a model whose pretrained weights would only be replaced."""
    return (
        with_values(config, {"model.pretrained": False})
        if config.model.get("pretrained")
        else config
    )


def require_head_for_classes(
    config: Config, facts: Facts, weights: StoredWeights, model: nn.Module
) -> None:
    """Another number of classes shows in the shapes, but other names would pass."""
    before, classes = (weights.facts or {}).get("classes"), facts.get("classes")
    if not before or not classes or before == classes or len(before) != len(classes):
        return
    current, head = model.state_dict(), list[str]()
    with suppress(Exception):  # a user's constructor may need real tensors
        more = {**facts, "classes": [*classes, "one more"], "num_classes": len(classes) + 1}
        wider = build_weightless(config, more).state_dict()
        head = [name for name in current if wider[name].shape != current[name].shape]
    fresh = select_names("init.fresh", config.init.fresh, current)
    if not fresh or not fresh.issuperset(head):
        modules = ",".join(dict.fromkeys(name.rpartition(".")[0] or name for name in head))
        raise InputError(
            f"{config.init.weights} was trained on the classes {abridge(before, 6)}, and this data "
            f"has {abridge(classes, 6)}. Start its head afresh, with "
            f"'init.fresh=[{modules or 'HEAD'}]'."
        )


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
