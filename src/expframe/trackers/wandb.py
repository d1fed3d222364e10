"""Weights & Biases: one W&B run id for each expframe run, however often it resumes."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from expframe import Context, InputError
from expframe.trackers.base import Tracker

# What wandb would collect by itself, and where a password may stand.
_PRIVATE: dict[str, Any] = {
    "console": "off",
    "disable_git": True,  # the remote's URL
    "save_code": False,  # the repository's diff
    "x_disable_meta": True,  # the command line
}


class WandB(Tracker):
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
        self._run: Any = None

    def open(self, context: Context) -> None:
        if self._run is None:
            config = dict(context.config)
            details = {"config": config, "tags": config["tags"], "notes": config["note"]}
            self._run = self._init(context.run_id, context.folder, **details)

    def send(self, step: int, scalars: Mapping[str, float]) -> None:
        # A resumed run's own step is past what the server has, and earlier steps are repeats.
        if step >= self._run.step:
            self._run.log(dict(scalars), step=step)

    def finish(self, result: Mapping[str, Any]) -> None:
        self._run.summary.update({**result["metrics"], "weights_sha256": result["weights_sha256"]})
        self._run.finish()

    def abort(self, result: Mapping[str, Any]) -> None:
        if ((folder := Path(result["folder"])) / "wandb").exists():
            self._init(result["id"], folder).finish(exit_code=1)

    def on_interrupt(self, context: Context) -> None:
        """Sends what is still queued in this process."""
        if self._run is not None:
            with self._guard(context):
                self._run.finish(exit_code=1)

    def _init(self, run_id: str, folder: Path, **details: Any) -> Any:
        return self._wandb.init(
            id=run_id,
            resume="allow",
            project=self._project,
            entity=self._entity,
            mode=self._mode,
            dir=folder,
            name=folder.name,
            settings=self._wandb.Settings(**_PRIVATE),
            **details,
        )
