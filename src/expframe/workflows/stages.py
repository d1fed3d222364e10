"""From the config's keys and modes to a `Stage`, or to a single evaluation."""

import logging
import math
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from expframe.config.instantiate import GIVEN, instantiate
from expframe.config.resolve import ResolvedConfig
from expframe.config.task_node import task_node
from expframe.data.batches import BatchSource, IndexedBatches
from expframe.data.order import BatchPlan
from expframe.data.samplers import DataParallel, ShardWindow
from expframe.data.unlabelled import WithUnlabelled
from expframe.distributed.group import Parallelism
from expframe.engine.left_out import LeftOut
from expframe.engine.objective import Objective
from expframe.engine.runtime import Runtime, StageLogger
from expframe.engine.schedules import Position
from expframe.engine.stage import (
    BadStepPolicy,
    Cadence,
    Interval,
    Optimization,
    Stage,
)
from expframe.engine.tracer import trace_fixed_weights
from expframe.engine.trainer import fit
from expframe.engine.weights import count_parameters
from expframe.errors import InputError
from expframe.runs.result import StageResult, untrained_stage
from expframe.runs.trace import FIRST_STEPS
from expframe.utils.seeding import derive_seed
from expframe.workflows.choosing import choose_final_weights, chosen_on_test, monitors_test_split
from expframe.workflows.datasets import build_order
from expframe.workflows.device_setup import build_loader, is_deterministic
from expframe.workflows.finetune import trunk_computed_once
from expframe.workflows.fork import read_parent
from expframe.workflows.identify import StageInputs
from expframe.workflows.optimizer import build_optimizer
from expframe.workflows.parts import Parts

log = logging.getLogger(__name__)

_RESAMPLED = re.compile(r"pos_embed|rel_pos|relative_position")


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
    stage = build_stage(name, parts, objective, optimization, epochs, max_steps)
    if not runtime.folder.checkpoint_files():
        _require_listed_epochs_reached(config, stage)
    if config.init.checkpoint:
        stage = replace(stage, parent=partial(read_parent, stage, parts, runtime))
    assert parts.splits.train is not None
    with trunk_computed_once(parts.model, config, parts.splits.train, parts.group.device):
        return fit(replace(stage, left_out=pretrained_and_frozen(stage, config)), runtime)


def pretrained_and_frozen(stage: Stage, config: ResolvedConfig) -> LeftOut:
    """A resume builds the model with its pretrained weights again, while `init.weights` may be
    gone. timm resamples tables of positions as it loads them, which another processor may round
    otherwise."""
    if config.model.get("pretrained") is not True or config.init.weights:
        return LeftOut()
    groups = stage.optimization.optimizer.param_groups
    trained = {parameter for group in groups for parameter in group["params"]}
    named = stage.objective.model.named_parameters()
    return LeftOut.of(
        {n: p.data for n, p in named if p not in trained and not _RESAMPLED.search(n)}
    )


def build_stage(
    name: str,
    parts: Parts,
    objective: Objective,
    optimization: Optimization,
    epochs: int | None,
    max_steps: int | None,
) -> Stage:
    config, splits, batches = parts.config, parts.splits, build_batches(name, parts)
    inputs = StageInputs(parts.data_identity, splits.sizes(), config.data.accept_change)
    trained = sum(p.numel() for g in optimization.optimizer.param_groups for p in g["params"])
    log.info("Training: %s of %s parameters", f"{trained:,}", f"{count_parameters(objective):,}")
    final_weights = choose_final_weights(parts, optimization.schedule)
    on_test = {"was_chosen_on_test": monitors_test_split(config, splits)}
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
        inputs=inputs,
        weights_metadata=parts.weights_metadata | on_test,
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


def build_batches(stage_name: str, parts: Parts) -> BatchSource:
    config, dataset, batch_size = parts.config, parts.splits.train, parts.batch_size
    assert dataset is not None, "a run that trains has a training split"
    order = build_order(config, dataset, batch_size, stage_name)
    plan = BatchPlan(order, batch_size, config.train.shards)
    loader = build_loader(config, parts.group.device)
    batches = IndexedBatches(
        dataset, plan, parts.task.collate, loader, parts.group.heartbeat.raise_if_stopped
    )
    if views := parts.splits.unlabelled:
        _require_reader_of_views(config)
        seed = derive_seed(config.seed, stage_name)
        sampler = order.sampler if isinstance(order.sampler, ShardWindow) else DataParallel()
        return WithUnlabelled(batches, plan, views, config.unlabelled.ratio, sampler, seed, loader)
    return batches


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
    trace_fixed_weights(name, parts.model, parts.validation, runtime)
    if parts.config.benchmark.mode in ("performance", "trace"):
        return untrained_stage({}, runtime.is_exact, seconds=0)
    origin = parts.trained.origin
    if origin and origin.was_chosen_on_test and monitors_test_split(parts.config, parts.splits):
        raise chosen_on_test("Taking that run's best weights")
    return evaluate_once(name, parts, runtime) | (origin.scored if origin else StageResult())


def _require_reader_of_views(config: ResolvedConfig) -> None:
    targets = [node["_target_"] for node in (task_node(config), *config.loss.values())]
    if not config.script.name and all(t.startswith("expframe.") and t != GIVEN for t in targets):
        raise InputError(
            "unlabelled.views: no built-in task or loss term reads them. Add a term of your own, "
            "or drop them with '~unlabelled'."
        )


def _require_listed_epochs_reached(config: ResolvedConfig, stage: Stage) -> None:
    """A recipe's list may reach further, since the recipe may be cut short."""
    last = math.ceil((stage.schedule_steps or stage.steps) / stage.batches.steps_per_epoch)
    if "eval.epochs" in config.metadata.typed_keys and max(config.eval.epochs, default=0) > last:
        message = f"eval.epochs: the run ends in epoch {last}. Drop the later ones."
        raise InputError(message, "eval.epochs")


def _shortened_for_gate(stage: Stage, config: ResolvedConfig) -> Stage:
    """Three of the gate's modes run only the beginning of the schedule."""
    benchmark = config.benchmark
    if benchmark.mode == "epoch_accuracy":
        steps = min(stage.steps, stage.batches.steps_per_epoch)
        return replace(stage, steps=steps, schedule_steps=stage.steps)
    if benchmark.mode == "trace":
        cadence = replace(stage.cadence, evaluate_at_start=False, evaluate_at_end=False)
        shortened = replace(stage, steps=min(stage.steps, FIRST_STEPS), schedule_steps=stage.steps)
        return replace(shortened, cadence=cadence, final_weights="last")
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
