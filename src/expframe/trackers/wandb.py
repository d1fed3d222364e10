"""Weights & Biases: one W&B run id for each expframe run, however often it resumes."""

from collections.abc import Mapping
from typing import Any, Literal

from expframe import Callback, Context, InputError


class WandB(Callback):
    def __init__(
        self,
        project: str = "expframe",
        entity: str | None = None,
        mode: Literal["online", "offline"] | None = None,
    ) -> None:
        try:
            import wandb
        except ImportError:
            raise InputError("wandb is not installed. Install expframe's 'wandb' extra.") from None
        self._wandb, self._project, self._entity, self._mode = wandb, project, entity, mode

    def on_start(self, context: Context) -> None:
        self._run = self._wandb.init(
            id=context.run_id,
            resume="allow",
            project=self._project,
            entity=self._entity,
            mode=self._mode,
            dir=context.folder,
            name=context.folder.name,
            config=dict(context.config),
            tags=context.config["tags"],
            notes=context.config["note"],
        )

    def on_log(self, context: Context, scalars: Mapping[str, float]) -> None:
        # A resumed run's own step is past what the server has, and earlier steps are repeats.
        if (step := context.earlier_steps + context.step) >= self._run.step:
            self._run.log(dict(scalars), step=step)

    def on_end(self, context: Context, result: Mapping[str, Any]) -> None:
        self._run.summary.update({**result["metrics"], "weights_sha256": result["weights_sha256"]})
        self._run.finish()

    def on_interrupt(self, context: Context) -> None:
        self._run.finish(exit_code=1)
