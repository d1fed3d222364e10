"""From the config's keys and modes to a `Stage`, or to a single evaluation."""

import math
import time
from collections.abc import Callable
from dataclasses import replace

import torch

from expframe.config.instantiate import instantiate
from expframe.config.resolve import ResolvedConfig
from expframe.data.batches import IndexedBatches
from expframe.data.order import BatchPlan
from expframe.distributed.group import Parallelism
from expframe.engine.objective import Objective
from expframe.engine.runtime import Runtime, StageLogger
from expframe.engine.schedules import Position
from expframe.engine.stage import (
    BadStepPolicy,
    Cadence,
    DataIdentity,
    Interval,
    Optimization,
    Stage,
)
from expframe.engine.trainer import fit
from expframe.runs.result import StageResult, untrained_stage
from expframe.workflows.datasets import build_order
from expframe.workflows.device_setup import build_loader, is_deterministic
from expframe.workflows.optimizer import build_optimizer
from expframe.workflows.parts import Parts


def can_train(config: ResolvedConfig, objective: Objective) -> bool:
    return config.train.epochs != 0 and bool(list(objective.parameters()))


def train_or_evaluate(
    name: str, parts: Parts, objective: Objective, runtime: Runtime
) -> StageResult:
    config = parts.config
    if not can_train(config, objective):
        return _evaluate_only(name, parts, runtime)
    optimization = build_optimization(config, build_optimizer(config, objective))
    epochs, max_steps = config.train.epochs, config.train.max_steps
    return fit(build_stage(name, parts, objective, optimization, epochs, max_steps), runtime)


def build_stage(
    name: str,
    parts: Parts,
    objective: Objective,
    optimization: Optimization,
    epochs: int | None,
    max_steps: int | None,
) -> Stage:
    config, splits, batches = parts.config, parts.splits, build_batches(name, parts)
    data_identity = DataIdentity(splits.fingerprints(), splits.sizes(), config.data.accept_change)
    final_weights = config.eval.weights
    if final_weights == "auto":
        wants_best = config.train.patience is not None or config.quantize.mode != "none"
        final_weights = "best" if wants_best else "last"
    cadence = Cadence(
        log=Interval(config.log.every_steps),
        evaluate=Interval(config.eval.every_steps, config.eval.every_epochs, config.eval.epochs),
        evaluate_at_start=config.eval.at_start,
        save=Interval(config.checkpoint.every_steps, config.checkpoint.every_epochs),
        save_every_minutes=config.checkpoint.every_minutes,
        checkpoints_kept=config.checkpoint.keep,
    )
    stage = Stage(
        name,
        objective,
        optimization,
        batches,
        steps=int(min((epochs or math.inf) * batches.steps_per_epoch, max_steps or math.inf)),
        validation=parts.validation,
        patience=config.train.patience,
        final_weights=final_weights,
        cadence=cadence,
        bad_steps=BadStepPolicy(**config.bad_steps.model_dump()),
        parallelism=build_parallelism(config, parts.group.device),
        freeze_batch_norm=config.train.freeze_batch_norm,
        compile_mode="default" if config.train.compile is True else config.train.compile or None,
        profile=config.train.profile,
        data_identity=data_identity,
        weights_metadata=parts.trained.weights_metadata,
    )
    return _shortened_for_gate(stage, config)


def build_optimization(
    config: ResolvedConfig,
    optimizer: torch.optim.Optimizer,
    schedule: Callable[[Position], float] | None = None,
) -> Optimization:
    return Optimization(
        optimizer,
        schedule or instantiate("schedule", config.schedule),
        clip_norm=config.train.clip_norm,
        larc=config.train.larc,
        larc_clip=config.train.larc_clip,
        scale_loss=config.train.precision == "fp16",
        ema_decay=config.train.ema,
    )


def build_batches(stage_name: str, parts: Parts) -> IndexedBatches:
    config, dataset, batch_size = parts.config, parts.splits.train, parts.batch_size
    assert dataset is not None, "a run that trains has a training split"
    order = build_order(config, dataset, batch_size, stage_name)
    plan = BatchPlan(order, batch_size, config.train.shards)
    loader = build_loader(config, parts.group.device)
    return IndexedBatches(dataset, plan, parts.task.collate, loader)


def build_parallelism(config: ResolvedConfig, device: torch.device) -> Parallelism:
    parallel = config.parallel
    return Parallelism(
        deterministic=is_deterministic(config, device),
        fsdp=parallel.layout == "fsdp",
        tensor_size=parallel.tensor.size,
        pipeline_size=parallel.pipeline.size,
        activation_checkpointing=parallel.activation_checkpointing,
        find_unused_parameters=parallel.find_unused_parameters,
    )


def evaluate_once(name: str, parts: Parts, runtime: Runtime) -> StageResult:
    """A stage that takes no steps."""
    logger, started = StageLogger(runtime, name, parts.model), time.perf_counter()
    metrics, pictures = parts.validation.score_and_draw(parts.model)
    logger.log_pictures(0, pictures)
    logger.log_scalars(0, 0, metrics)
    return untrained_stage(metrics, runtime.is_exact, time.perf_counter() - started)


def _evaluate_only(name: str, parts: Parts, runtime: Runtime) -> StageResult:
    """A run's first stage, where there is nothing to train."""
    runtime.metrics_writer.mute_if_later_stage_began(name)
    group, folder = runtime.group, runtime.folder
    stored = group.broadcast_from_main(folder.read_result)
    if name in stored["stages"] and group.broadcast_from_main(folder.has_work_to_keep):
        return stored["stages"][name]  # a later stage was interrupted
    logger = StageLogger(runtime, name, parts.model)
    logger.log_hyperparameters()
    logger.call_callbacks("on_start", 0)
    if parts.config.benchmark.mode == "performance":
        return untrained_stage({}, runtime.is_exact, seconds=0)
    return evaluate_once(name, parts, runtime)


def _shortened_for_gate(stage: Stage, config: ResolvedConfig) -> Stage:
    """Two of the gate's modes run only the beginning of the schedule."""
    benchmark = config.benchmark
    if benchmark.mode == "epoch_accuracy":
        steps = min(stage.steps, stage.batches.steps_per_epoch)
        return replace(stage, steps=steps, schedule_steps=stage.steps)
    if benchmark.mode == "performance":
        steps = benchmark.warmup + benchmark.steps
        cadence = replace(stage.cadence, save=Interval(), save_every_minutes=None)
        return replace(
            stage,
            steps=steps,
            schedule_steps=max(stage.steps, steps),
            validation=None,
            final_weights="last",
            cadence=replace(cadence, untimed_steps=benchmark.warmup, record_throughputs=True),
        )
    return stage
