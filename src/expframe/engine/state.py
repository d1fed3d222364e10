"""All that changes while a stage trains. The rest is a function of the step."""

from dataclasses import asdict
from typing import Any

from torch import nn

from expframe.engine.layouts.base import Layout
from expframe.engine.progress import Progress
from expframe.engine.runtime import Runtime
from expframe.engine.schedules import Position
from expframe.engine.stage import Stage
from expframe.engine.updater import MovingAverage, Updater, restore_learning_rates
from expframe.engine.weights import Weights, copy_to_cpu, weights_sha256
from expframe.errors import InputError
from expframe.runs.result import Epoch, Metrics, StageResult
from expframe.utils.tensors import tensors_in


class TrainState:
    def __init__(self, stage: Stage, runtime: Runtime, layout: Layout) -> None:
        self._stage, self._runtime, self._layout = stage, runtime, layout
        self._model, self._terms = layout.objective.model, layout.objective.loss  # both may learn
        self.updater = Updater(stage.optimization, runtime.group.device)
        self.ema = None
        if decay := stage.optimization.ema_decay:
            self.ema = MovingAverage(self._model, layout.copy_model(), decay)
            layout.objective.use_moving_average(self.ema.model)
        self.progress = Progress(exact=runtime.is_exact)
        self.best_weights: Weights = {}

    @property
    def scored_model(self) -> nn.Module:
        return self.ema.model if self.ema else self._model

    @property
    def position(self) -> Position:
        stage, progress = self._stage, self.progress
        length = stage.schedule_steps or stage.steps
        return Position(progress.step, length, stage.batches.steps_per_epoch, progress.scores)

    @property
    def is_finished(self) -> bool:
        patience, progress = self._stage.patience, self.progress
        is_out_of_patience = patience is not None and progress.evaluations_since_best >= patience
        return progress.step >= self._stage.steps or is_out_of_patience

    def record_evaluation(self, metrics: Metrics, score: float) -> None:
        self.progress.record_evaluation(metrics, score)
        if self.progress.best_step == self.progress.step:
            self.best_weights = copy_to_cpu(self._changing_weights(self.scored_model))

    def end_epoch(self, metrics: Metrics) -> Epoch:
        if not self.progress.history:
            self.progress.first_epoch_sha256 = weights_sha256(self._copy_scored_weights())
        return self.progress.end_epoch(metrics)

    def load_final_weights(self) -> None:
        """Puts into the caller's model the weights that the result's metrics belong to."""
        best = self.best_weights if self._stage.final_weights == "best" else {}
        self._layout.finish(self._layout.state_dicts.gather(self.scored_model) | best)
        restore_learning_rates(self.updater.optimizer)

    def state_dict(self) -> dict[str, Any]:
        """Of whole tensors. With a sharded model, all ranks call this and the first gets them."""
        state_dicts, optimizer = self._layout.state_dicts, self.updater.optimizer
        parameters = list(self._layout.objective.parameters())
        held = tensors_in([parameters, [p.grad for p in parameters], [*optimizer.state.values()]])
        held_bytes = sum(state_dicts.local_tensor(t).numel() * t.element_size() for t in held)
        self.progress.bytes_held = max(self.progress.bytes_held, held_bytes)
        return {
            "model": self._changing_weights(self._model),
            "loss": state_dicts.gather(self._terms),
            "optimizer": state_dicts.gather_optimizer(optimizer),
            "loss_scale": self.updater.scaler.state_dict(),
            "ema": self._changing_weights(self.ema.model) if self.ema else None,
            "left_out": self._stage.left_out.sha256,
            "best": self.best_weights,
            "progress": asdict(self.progress),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        state_dicts, left_out = self._layout.state_dicts, self._stage.left_out
        if state["left_out"] not in (None, left_out.sha256):
            raise InputError(
                f"The checkpoints of {self._runtime.folder.path} leave out its frozen pretrained "
                "weights, and the model now has others, or freezes others. Restore the pretrained "
                "model, or use another folder."
            )
        try:
            state_dicts.load(self._model, state["model"], left_out.names)
            state_dicts.load(self._terms, state["loss"])
        except RuntimeError as error:
            raise InputError(
                f"The code of the model or loss has changed since {self._runtime.folder.path} "
                f"began. Restore it, or use another folder.\n{error}"
            ) from None
        state_dicts.load_optimizer(self.updater.optimizer, state["optimizer"])
        if state["loss_scale"]:
            self.updater.scaler.load_state_dict(state["loss_scale"])
        if self.ema is not None:
            state_dicts.load(self.ema.model, state["ema"], left_out.names)
        if self._runtime.group.is_main or not self._stage.parallelism.is_model_sharded:
            self.best_weights = state["best"]
        self.progress = Progress(**state["progress"])

    def result(self) -> StageResult:
        progress, is_best = self.progress, self._stage.final_weights == "best"
        result = StageResult(
            metrics=progress.best_metrics if is_best else progress.latest_metrics,
            steps=progress.step,
            history=progress.history,
            initial_metrics=progress.initial_metrics,
            first_loss=progress.first_loss,
            scored_weights=self._stage.final_weights,
            scored_step=progress.best_step if is_best else progress.step,
            stopped_early=self.is_finished and progress.step < self._stage.steps,
            skipped_steps=progress.skipped,
            first_epoch_sha256=progress.first_epoch_sha256,
            samples_per_second=progress.samples_per_second,
            exact=progress.exact,
            bytes_held=progress.bytes_held,
            seconds=dict(progress.seconds),
        )
        if self.ema is not None:
            result["scored_weights"] = "best_ema" if is_best else "ema"
        if progress.step_rates:
            result["step_rates"] = progress.step_rates  # throughputs, under benchmark=performance
        return result

    def _changing_weights(self, model: nn.Module) -> Weights:
        return self._stage.left_out.removed_from(self._layout.state_dicts.gather(model))

    def _copy_scored_weights(self) -> Weights:
        return copy_to_cpu(self._layout.state_dicts.gather(self.scored_model))
