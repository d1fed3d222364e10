"""A run of three stages: float training, calibration or QAT, and the ONNX file's own score."""

import logging
from dataclasses import replace
from typing import Any

from torch import nn

from expframe.config.identity import with_values
from expframe.config.schema import MAX_QAT_EPOCHS
from expframe.data.dataset import SeededIndex
from expframe.deploy.calibration import layer_errors, mean_shift
from expframe.deploy.grids import Scheme
from expframe.deploy.runtime import Session, latencies, onnx_backed
from expframe.deploy.simulation import Simulation, quantized
from expframe.engine.objective import Objective, SampleLosses, WeightedTerms
from expframe.engine.runtime import Runtime
from expframe.engine.schedules import Cosine, Position
from expframe.engine.stage import Interval, Optimization, Stage
from expframe.engine.trainer import fit
from expframe.errors import InputError
from expframe.interfaces.task import Batch, Terms
from expframe.runs.result import Quantization, Result, StageResult
from expframe.utils.files import write_atomically
from expframe.workflows.choosing import needs_metric
from expframe.workflows.export import export_spec_of, to_checked_onnx
from expframe.workflows.finalize import finalize_run
from expframe.workflows.model import TrainedModel, place_on_device
from expframe.workflows.optimizer import build_optimizer
from expframe.workflows.parts import Parts
from expframe.workflows.stages import build_stage, evaluate_once, train_or_evaluate

log = logging.getLogger(__name__)

_LISTED_LAYERS = 5


def train_and_quantize(parts: Parts, objective: Objective, runtime: Runtime) -> None:
    config, results = parts.config, runtime.result_writer
    if not parts.validation.monitor.directions:
        raise needs_metric("quantize")
    simulation = _trace_simulation(parts)  # first, so that an unfit model is refused at once
    with objective.resetting_afterwards():
        float_result = train_or_evaluate("float", parts, objective, runtime)
    if config.benchmark.ends_in_first_stage:
        finalize_run("float", float_result, parts, runtime)
        return
    results.record_stage("float", float_result)

    is_qat = config.quantize.mode == "qat"
    log.info("Stage:    quantized, by %s", "QAT" if is_qat else "calibration")
    float_model, parts = parts.trained, _quantized_parts(parts, simulation)
    stage = _qat_stage(parts, objective.loss) if is_qat else _calibration_stage(parts, simulation)
    quantized_result = fit(_with_quantization_settings(stage, parts, simulation), runtime)
    if not is_qat:  # calibration's epochs and loss are none of training's
        quantized_result["history"] = []
    results.record_stage("quantized", quantized_result)

    log.info("Stage:    onnx")
    parts, onnx_result, quantization = _export_and_score(parts, float_model, simulation, runtime)
    # The run's metrics are the file's, and its steps are those that led there.
    fields: Result = {**Result(quantization=quantization), **quantized_result}
    fields["history"] = quantized_result["history"] or float_result["history"]
    del fields["metrics"]
    finalize_run("onnx", onnx_result, parts, runtime, fields)


def _trace_simulation(parts: Parts) -> Simulation:
    model, task, settings = parts.model, parts.task, parts.config.quantize
    spec = export_spec_of(parts.trained, parts.splits.val)
    if spec.not_quantizable:
        raise InputError(
            f"{type(model).__name__} cannot be quantised: {spec.not_quantizable}. "
            "Drop quantize. `expframe export` writes it in float."
        )
    (images,) = spec.inputs.values()
    for split, dataset in parts.splits.by_name().items():
        (first,) = task.export_spec(model, task.collate([dataset[SeededIndex(0)]])).inputs.values()
        if first.shape[1:] != images.shape[1:]:
            raise InputError(
                f"A quantised model takes images of one shape. Those of {split} are "
                f"{list(first.shape[1:])}, and those of val {list(images.shape[1:])}. Train with "
                "quantize=none, then run `expframe eval RUN quantize=qat` with one size."
            )
    per_channel = settings.per_channel
    if per_channel == "auto":
        per_channel = settings.scheme == "affine"
    bits = (settings.weight_bits, settings.activation_bits)
    return Simulation(model, images, Scheme(settings.scheme, *bits, per_channel, settings.ranges))


def _quantized_parts(parts: Parts, simulation: Simulation) -> Parts:
    model = place_on_device(quantized(parts.model, simulation), parts.config, parts.group.device)
    trained = replace(parts.trained, model=model, quantization=simulation.description)
    batch_size = parts.config.quantize.batch_size or parts.batch_size
    return replace(parts, trained=trained, batch_size=batch_size, precision="fp32")


def _qat_stage(parts: Parts, terms: WeightedTerms) -> Stage:
    train, settings = parts.config.train, parts.config.quantize
    objective = Objective(parts.model, parts.task.loss, terms)
    reset = {"optimizer": None, "lr_factor": 1.0, "weight_decay": None, "frozen_epochs": 0}
    groups = parts.config.parameter_groups.items()
    only_frozen = {name: group.model_copy(update=reset) for name, group in groups}
    adam = _optimizer_node(parts, "torch.optim.Adam", settings.lr)
    at_one_rate = with_values(parts.config, {"finetune": {}})
    optimizer = build_optimizer(at_one_rate, objective, adam, only_frozen)
    optimization = Optimization(optimizer, Cosine(), clip_norm=train.clip_norm, ema_decay=train.ema)
    epochs = settings.epochs or min(train.epochs or MAX_QAT_EPOCHS, MAX_QAT_EPOCHS)
    max_steps = None if settings.epochs else train.max_steps
    return build_stage("quantized", parts, objective, optimization, epochs, max_steps)


def _calibration_stage(parts: Parts, simulation: Simulation) -> Stage:
    """Bias correction is SGD on the layers' shifted means, so the training loop can calibrate."""
    config, settings = with_values(parts.config, {"finetune": {}}), parts.config.quantize

    def loss(model: nn.Module, batch: Batch, step: int, terms: Terms) -> SampleLosses:
        (images,) = parts.task.export_spec(model, batch).inputs.values()
        return {"mean_shift": mean_shift(model, simulation, images)}

    objective = Objective(parts.model.requires_grad_(False), loss)
    for layer in simulation.layers:
        layer.correction.requires_grad_(True)
    rate = settings.calibration_rate if settings.bias_correction else 0.0
    sgd = build_optimizer(config, objective, _optimizer_node(parts, "torch.optim.SGD", rate), {})
    steps = settings.calibration_batches
    stage = build_stage("quantized", parts, objective, Optimization(sgd), None, steps)
    cadence = replace(stage.cadence, evaluate=Interval())
    return replace(stage, cadence=cadence, bad_steps=replace(stage.bad_steps, spike_factor=None))


def _optimizer_node(parts: Parts, target: str, lr: float) -> dict[str, Any]:
    """Unfused, if the config's own optimiser asks for that."""
    return {"_target_": target, "lr": lr, "fused": parts.config.optimizer.get("fused", True)}


def _with_quantization_settings(stage: Stage, parts: Parts, simulation: Simulation) -> Stage:
    settings, switches = parts.config.quantize, simulation.switches

    def freeze_when_due(at: Position) -> None:
        is_qat = settings.mode == "qat"
        is_late = at.share >= settings.freeze_statistics_at
        switches.are_statistics_frozen = not is_qat or stage.freeze_batch_norm or is_late
        switches.are_ranges_frozen = is_qat and at.share >= settings.freeze_ranges_at

    return replace(
        stage,
        patience=None,
        final_weights="last",
        compile_mode=None,
        cadence=replace(stage.cadence, evaluate_at_start=False),  # no range is known yet
        before_step=freeze_when_due,
    )


def _export_and_score(
    parts: Parts, float_model: TrainedModel, simulation: Simulation, runtime: Runtime
) -> tuple[Parts, StageResult, Quantization]:
    """The model in the parts that are returned runs the file."""
    folder, group, threads = runtime.folder, runtime.group, parts.config.train.threads

    def export(trained: TrainedModel, is_float: bool) -> bytes:
        path = folder.float_onnx_file if is_float else folder.onnx_file
        write_atomically(path, content := to_checked_onnx(trained, parts.splits.val, path))
        group.heartbeat.beat()
        return content

    content = group.broadcast_from_main(lambda: export(parts.trained, is_float=False))
    spec = export_spec_of(parts.trained, parts.splits.val)
    optimized, unoptimized = Session(content, threads, True), Session(content, threads, False)
    unoptimized_metrics = parts.validation.score(onnx_backed(parts.model, spec, unoptimized))
    onnx_model = replace(parts.trained, model=onnx_backed(parts.model, spec, optimized))
    result = evaluate_once("onnx", onnx_parts := replace(parts, trained=onnx_model), runtime)

    def compare_with_float() -> Quantization:
        float_content = export(float_model, is_float=True)
        seconds = latencies([Session(float_content, threads), optimized], spec)
        errors = layer_errors(parts.model, simulation, *spec.inputs.values())
        return Quantization(
            bytes={"float": len(float_content), "onnx": len(content)},
            latency_seconds=dict(zip(("float", "onnx"), seconds, strict=True)),
            unoptimized_metrics=unoptimized_metrics,
            layer_errors=dict(list(errors.items())[:_LISTED_LAYERS]),
        )

    return onnx_parts, result, group.broadcast_from_main(compare_with_float)
