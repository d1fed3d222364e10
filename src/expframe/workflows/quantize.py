"""The stages after float training: calibration or QAT, then the ONNX file's own score."""

import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from torch import Tensor, nn

from expframe.config.identity import with_values
from expframe.config.schema import MOST_QAT_EPOCHS, Config, settled
from expframe.data.dataset import Draw
from expframe.deploy.calibration import layer_errors, mean_shift
from expframe.deploy.grids import Scheme
from expframe.deploy.runtime import Session, latencies
from expframe.deploy.runtime import onnx_backed as standing_in
from expframe.deploy.simulation import Simulation, quantized
from expframe.engine.evaluator import Evaluator
from expframe.engine.objective import Objective, WeightedTerms
from expframe.engine.reporter import Reporter
from expframe.engine.runtime import Run
from expframe.engine.schedules import Constant, Cosine, Position
from expframe.engine.trainer import fit
from expframe.errors import InputError
from expframe.interfaces.task import Batch, Sample, Task, Terms
from expframe.runs.result import Quantization, Stage, untrained_stage
from expframe.workflows.export import export_checked, spec_of
from expframe.workflows.model import on_device
from expframe.workflows.optimizer import build_optimizer

log = logging.getLogger(__name__)

_LISTED_LAYERS = 5


def plan_simulation(run: Run, model: nn.Module) -> Simulation:
    """Before any training, so that a model that cannot be quantised is refused at once."""
    spec, settings = spec_of(run, model, run.ranks.device), run.config.quantize
    if spec.not_quantizable:
        told = f"{type(model).__name__} cannot be quantised: {spec.not_quantizable}."
        raise InputError(f"{told} Drop quantize. `expframe export` writes it in float.")
    per_channel = (
        settings.scheme == "affine" if settings.per_channel == "auto" else settings.per_channel
    )
    bits = (settings.weight_bits, settings.activation_bits)
    (images,) = spec.inputs.values()
    for split, samples in run.data.splits().items():
        batch = run.task.collate([samples[Draw(0)]])
        (own,) = run.task.export_spec(model, batch).inputs.values()
        if own.shape[1:] != images.shape[1:]:
            raise InputError(
                f"A quantised model takes images of one shape. Those of {split} are "
                f"{list(own.shape[1:])}, and those of val {list(images.shape[1:])}. Train with "
                "quantize=none, then run `expframe eval RUN quantize=qat` with one size."
            )
    return Simulation(model, images, Scheme(settings.scheme, *bits, per_channel, settings.ranges))


def quantize(
    run: Run, objective: Objective, simulation: Simulation, in_float: Stage
) -> tuple[Run, Objective, Stage]:
    """The stage `quantized`, from the float model's weights. The run is returned as the next stage
    needs it."""
    config, settings = _stage_config(run.config), run.config.quantize
    evaluator = Evaluator(config, run.task, run.ranks)
    run = replace(run, config=config, evaluator=evaluator, earlier_steps=in_float["steps"])
    assert run.data.train is not None
    model, switches = quantized(objective.model, simulation), simulation.switches
    log.info("Stage:    quantized, by %s", "QAT" if settings.mode == "qat" else "calibration")

    def freeze_late(at: Position) -> None:
        is_frozen = config.train.freeze_batch_norm or at.share >= settings.freeze_statistics_at
        switches.are_statistics_frozen = is_frozen or settings.mode == "ptq"
        switches.are_ranges_frozen = (
            settings.mode == "qat" and at.share >= settings.freeze_ranges_at
        )

    if settings.mode == "qat":
        own = on_device(config, model, objective.loss, run.task, run.ranks.device)
    else:
        model.requires_grad_(False)
        for layer in simulation.layers:
            layer.correction.requires_grad_(True)
        lesson = _Calibration(run.task, simulation)
        own = on_device(config, model, WeightedTerms({}), lesson, run.ranks.device)
    schedule = Cosine() if settings.mode == "qat" else Constant()
    optimizer = build_optimizer(config, own.parameters_by_name())
    stage = fit("quantized", own, run.data.train, optimizer, schedule, run, freeze_late)
    return replace(run, earlier_steps=run.earlier_steps + stage["steps"]), own, stage


def ship(
    run: Run, in_float: nn.Module, model: nn.Module, simulation: Simulation
) -> tuple[nn.Module, Stage, Quantization]:
    """The stage `onnx`. The model that is returned runs the file."""
    log.info("Stage:    onnx")
    started, folder, threads = time.perf_counter(), run.folder, settled(run.config.train.threads)
    content = run.ranks.from_main(lambda: export_checked(run, model, folder.onnx_file))
    spec = spec_of(run, model, run.ranks.device)
    optimised, plain = (Session(content, threads, optimised) for optimised in (True, False))
    shipped = standing_in(model, spec, optimised)
    unoptimised = run.evaluator.score(standing_in(model, spec, plain), run.data.validation)
    # Last, since the task's reports are written from the newest records.
    metrics = Reporter(run, "onnx", model).evaluate(shipped, step=0, epoch=0)

    def describe() -> Quantization:
        reference = export_checked(run, in_float, folder.float_onnx_file)
        seconds = latencies([Session(reference, threads), optimised], spec)
        errors = layer_errors(model, simulation, *spec.inputs.values())
        return Quantization(
            bytes={"float": len(reference), "onnx": len(content)},
            latency_seconds=dict(zip(("float", "onnx"), seconds, strict=True)),
            unoptimized_metrics=unoptimised,
            layer_errors=dict(list(errors.items())[:_LISTED_LAYERS]),
        )

    description = run.ranks.from_main(describe)
    return (
        shipped,
        untrained_stage(metrics, run.is_exact, time.perf_counter() - started),
        description,
    )


def _stage_config(config: Config) -> Config:
    settings = config.quantize
    values: dict[str, Any] = {
        "train.batch_size": settings.batch_size or config.train.batch_size,
        "train.precision": "fp32",
        "train.patience": None,
        "train.larc": None,
        "train.compile": False,
        "eval.at_start": False,  # no range is known yet
        "eval.weights": "last",
    }
    if settings.mode == "qat":
        epochs = settings.epochs or min(config.train.epochs or MOST_QAT_EPOCHS, MOST_QAT_EPOCHS)
        frozen = {
            name: g.model_dump() | {"lr_factor": 1.0, "weight_decay": None, "frozen_epochs": 0}
            for name, g in config.parameter_groups.items()
        }
        adam = {"_target_": "torch.optim.Adam", "lr": settings.lr}
        values |= {"train.epochs": epochs, "optimizer": adam, "parameter_groups": frozen}
        values |= {"train.max_steps": None} if settings.epochs else {}
    else:
        rate = settings.calibration_rate if settings.bias_correction else 0.0
        values |= {"optimizer": {"_target_": "torch.optim.SGD", "lr": rate}, "parameter_groups": {}}
        values |= {"train.epochs": None, "train.max_steps": settings.calibration_batches}
        values |= {"train.ema": None, "train.clip_norm": None, "bad_steps.spike_factor": None}
        values |= {"eval.every_epochs": None, "eval.every_steps": None, "eval.epochs": []}
    return with_values(config, values)


class _Calibration:
    """Lets the training loop calibrate, and so gives calibration its ranks and checkpoints."""

    def __init__(self, task: Task, simulation: Simulation) -> None:
        self._task, self._simulation = task, simulation

    def collate(self, samples: Sequence[Sample]) -> Batch:
        return self._task.collate(samples)

    def loss(self, model: nn.Module, batch: Batch, step: int, terms: Terms) -> dict[str, Tensor]:
        (images,) = self._task.export_spec(model, batch).inputs.values()
        return {"mean_shift": mean_shift(model, self._simulation, images)}
