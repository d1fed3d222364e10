"""The start of a run: its runtime, and what it tells the user and result.json about itself."""

import logging
import textwrap
from collections.abc import Sequence

import torch

from expframe.config.instantiate import instantiate
from expframe.config.resolve import ResolvedConfig
from expframe.config.secrets import stored_form
from expframe.data.scan import warn_of_shared_files
from expframe.data.splits import Facts
from expframe.distributed.group import Group
from expframe.engine.runtime import Runtime
from expframe.engine.weights import count_parameters
from expframe.errors import InputError
from expframe.interfaces.callback import Callback
from expframe.runs.folder import RunFolder
from expframe.runs.result import Result
from expframe.utils.device import describe_platform
from expframe.utils.system import usable_cores
from expframe.workflows.device_setup import is_exact
from expframe.workflows.parts import Parts

log = logging.getLogger(__name__)


def facts_of_first_start(folder: RunFolder, group: Group) -> Facts | None:
    """What was measured of the data then. None unless the run resumes."""
    if not group.broadcast_from_main(lambda: bool(folder.checkpoint_files())):
        return None
    return {"images": group.broadcast_from_main(folder.read_result).get("images", {})}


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


def record_data_and_model(parts: Parts, runtime: Runtime) -> None:
    if not runtime.group.is_main:
        return
    splits, monitor = parts.splits, parts.validation.monitor
    parameters = count_parameters(parts.model)
    log.info("Samples:  %s", ", ".join(f"{name} {size:,}" for name, size in splits.sizes().items()))
    log.info("Model:    %s, %s parameters", type(parts.model).__name__, f"{parameters:,}")
    warn_of_shared_files(splits.by_name())
    if parts.config.log.model:
        log.info("%s", parts.model)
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


def build_callbacks(config: ResolvedConfig, is_main: bool) -> dict[str, Callback]:
    callbacks = {}
    for name, node in config.callbacks.items():
        key = f"callbacks.{name}"
        if not isinstance(callback := instantiate(key, node), Callback):
            raise InputError(f"{key}: derive {node['_target_']} from expframe.Callback.", key)
        if is_main or callback.every_rank:
            callbacks[name] = callback
    return callbacks
