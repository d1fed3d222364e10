"""The group `finetune`: what trains of a pretrained trunk, and how fast."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import nn

from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import Config
from expframe.data.dataset import SeededIndex, SplitDataset
from expframe.data.pixels import image_keys, pixels_of
from expframe.errors import InputError
from expframe.migration import NUMERICS_VERSION
from expframe.models.frozen_trunk import Circumstances, cached_trunk
from expframe.models.lora import add_adapters
from expframe.models.trunks import trunk_of
from expframe.runs.provenance import installed_packages
from expframe.utils.device import autocast, describe_platform
from expframe.utils.fingerprint import fingerprint
from expframe.utils.seeding import seed_all

log = logging.getLogger(__name__)

_SAMPLES_PROBED, _SEEDS_PROBED, _MAX_VARIANTS = 4, 8, 2


def prepare_model(model: nn.Module, config: Config) -> None:
    settings = config.finetune
    if not config.fine_tunes:
        return
    trunk = trunk_of(model, settings.trunk)
    if (
        settings.mode != "full"
        and config.model.get("pretrained") is False
        and not config.init.weights
    ):
        raise InputError(
            f"finetune={settings.mode} would freeze a trunk of random weights. Set "
            "model.pretrained=true, or give init.weights."
        )
    if settings.mode == "probe":
        for parameter in trunk.parameters.values():
            parameter.requires_grad_(False)
    elif settings.mode == "lora":
        seed_all(config.seed or 0, "adapters")
        add_adapters(model, trunk, settings.targets, settings.rank, settings.alpha)


def rate_factors(model: nn.Module, config: Config) -> dict[nn.Parameter, float]:
    settings = config.finetune
    if settings.mode != "full" or not config.fine_tunes:
        return {}
    depths = (trunk := trunk_of(model, settings.trunk)).depths()
    last = max(depths.values())
    return {
        trunk.parameters[name]: settings.lr_factor * settings.layer_decay ** (last - depth)
        for name, depth in depths.items()
    }


@contextmanager
def trunk_computed_once(
    model: nn.Module, config: ResolvedConfig, train: SplitDataset, device: torch.device
) -> Iterator[None]:
    """Under `probe`, and where each rank runs the whole model as it is."""
    parallel = config.parallel
    is_rewritten = (
        parallel.is_model_sharded or parallel.activation_checkpointing or config.train.compile
    )
    if config.finetune.mode != "probe" or is_rewritten:
        yield
        return
    repeats = _inputs_repeat(train)
    reason = "" if repeats else " only for evaluation, since training's inputs vary"
    log.info("Trunk:    frozen, and cached%s", reason)
    trunk, packages = trunk_of(model, config.finetune.trunk), installed_packages()
    kernels = config.train.precision, config.train.channels_last, config.train.exact, config.cuda
    versions = NUMERICS_VERSION, packages.get("timm"), packages.get("transformers")
    key = describe_platform(device), kernels, versions
    in_precision = partial(autocast, device, config.train.precision)
    with cached_trunk(model, trunk, Circumstances(key, in_precision, repeats)):
        yield


def _inputs_repeat(train: SplitDataset) -> bool:
    """Whether each sample comes in at most two forms, as under a flip."""
    for index in train.spread(_SAMPLES_PROBED):
        samples = (train[SeededIndex(index, seed)] for seed in range(_SEEDS_PROBED))
        images = ([pixels_of(sample[key]) for key in image_keys(sample)] for sample in samples)
        if len(set(map(fingerprint, images))) > _MAX_VARIANTS:
            return False
    return True
