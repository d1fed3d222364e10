"""The start of a run: its runtime, and what it tells the user and result.json about itself."""

import logging
import textwrap
from collections.abc import Sequence
from typing import Any

import torch
from torch import nn

from expframe.config.instantiate import instantiate
from expframe.config.resolve import ResolvedConfig
from expframe.config.secrets import stored_form
from expframe.data.splits import Facts
from expframe.distributed.group import Group
from expframe.engine.runtime import Runtime
from expframe.engine.weights import count_parameters
from expframe.errors import InputError
from expframe.interfaces.callback import Callback
from expframe.models.hub_backbone import HubFeatures
from expframe.models.hub_model import HubModel
from expframe.runs.folder import RunFolder
from expframe.runs.identity_file import record_data
from expframe.runs.result import Result
from expframe.utils.device import describe_platform
from expframe.utils.system import usable_cores
from expframe.workflows.datasets import FirstStart
from expframe.workflows.device_setup import is_exact, rounding_of
from expframe.workflows.identify import first_start_of, verify_code
from expframe.workflows.parts import Parts
from expframe.workflows.repeatability import verify_data
from expframe.workflows.samples_file import record_samples

log = logging.getLogger(__name__)


def first_start_if_resumed(folder: RunFolder, group: Group) -> FirstStart | None:
    return group.broadcast_from_main(
        lambda: first_start_of(folder) if folder.checkpoint_files() else None
    )


def start_run(
    config: ResolvedConfig, folder: RunFolder, group: Group, command: Sequence[str], facts: Facts
) -> Runtime:
    runtime = Runtime(
        folder,
        config.seed,
        group,
        is_exact=is_exact(config, group.device),
        callbacks=build_callbacks(config, group.is_main),
        run_id=group.broadcast_from_main(lambda: folder.read_result()["id"]),
        hyperparameters=stored_form(config),
        rounding=rounding_of(config, group.device) if config.keeps_trace else None,
    )
    platform = describe_platform(group.device)
    log.info("Folder:   %s", folder.path)
    log.info("Hardware: %s, %d cores", platform, usable_cores())
    log.info(
        "Layout:   ranks %d, shards %s, threads %s, seed %s, %s",
        *(group.size, config.train.shards, config.train.threads, config.seed),
        "exact" if runtime.is_exact else "not exact",
    )
    if of_task := {name: value for name, value in facts.items() if name != "images"}:
        log.info("Data:     %s", textwrap.shorten(str(of_task)[1:-1], 160))
    if images := facts.get("images"):
        log.info("Images:   %s", ", ".join(f"{name} {value}" for name, value in images.items()))
        runtime.result_writer.record(Result(images=images))
    hardware = {"platform": platform, "cuda": torch.version.cuda}
    runtime.provenance_writer.record_start(command, hardware, config.metadata.yaml_files)
    return runtime


def verify_and_record(parts: Parts, runtime: Runtime, is_resume: bool) -> None:
    """Before a stage: its code, its data and its model."""
    verify_code(runtime, parts.config)
    verify_data(parts, runtime, is_resume)
    if not runtime.group.is_main:
        return
    splits, monitor = parts.splits, parts.validation.monitor
    parameters = count_parameters(parts.model)
    log.info("Samples:  %s", ", ".join(f"{name} {size:,}" for name, size in splits.sizes().items()))
    log.info("Model:    %s, %s parameters", type(parts.model).__name__, f"{parameters:,}")
    record_data(runtime.folder, splits.digests())
    if not is_resume:
        record_samples(runtime.folder, parts.config, splits)
    if parts.config.train.epochs == 0 and (edited := parts.trained.edited_code):
        log.info("Edited:   since the training, %s", ", ".join(edited))
        runtime.result_writer.record(Result(edited_code=edited))
    if parts.config.log.model:
        log.info("%s", parts.model)
    if hub_models := _hub_models(parts.model):
        known = runtime.folder.read_result().get("hub_models")  # a resume has them pinned
        runtime.result_writer.record(Result(hub_models=known or hub_models))
    runtime.provenance_writer.record_uncommitted_changes()
    runtime.result_writer.record(
        Result(
            parameters=parameters,
            monitor=monitor.name,
            directions=monitor.directions,
            data=splits.fingerprints(),
            dropped=splits.dropped_by_datasets(),
            dropped_examples=splits.dropped_examples(),
            eval_samples=len(splits.val),
        )
    )


def _hub_models(model: nn.Module) -> dict[str, dict[str, Any]]:
    parts = (part for part in model.modules() if isinstance(part, HubModel | HubFeatures))
    return {part.hub_source.name: part.hub_source.describe(part.pretrained) for part in parts}


def build_callbacks(config: ResolvedConfig, is_main: bool) -> dict[str, Callback]:
    callbacks = {}
    for name, node in config.callbacks.items():
        key = f"callbacks.{name}"
        if not isinstance(callback := instantiate(key, node), Callback):
            raise InputError(f"{key}: derive {node['_target_']} from expframe.Callback.", key)
        if is_main or callback.every_rank:
            callbacks[name] = callback
    return callbacks
