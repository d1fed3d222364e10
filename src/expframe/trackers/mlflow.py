"""MLflow: one MLflow run for each expframe run, however often it resumes."""

import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from expframe import Callback, Context, InputError

_SQLITE = "sqlite:///"


class MLflow(Callback):
    def __init__(self, tracking_uri: str | None = None, experiment: str = "expframe") -> None:
        try:
            import mlflow
        except ImportError:
            raise InputError(
                "MLflow is not installed. Install expframe's 'mlflow' extra."
            ) from None
        self._mlflow, self._experiment = mlflow, experiment
        self._uri = tracking_uri or mlflow.get_tracking_uri()
        is_local = self._uri.startswith(_SQLITE)
        self._database = str(Path(self._uri.removeprefix(_SQLITE)).resolve()) if is_local else None
        self._last_steps: dict[str, int] = {}

    def on_start(self, context: Context) -> None:
        self._client = self._mlflow.MlflowClient(
            _SQLITE + self._database if self._database else self._uri
        )
        found = self._client.get_experiment_by_name(self._experiment)
        experiment = (
            found.experiment_id if found else self._client.create_experiment(self._experiment)
        )
        # Found by its tag, since a kill can come between its creation and the first checkpoint.
        runs = self._client.search_runs([experiment], f"tags.`expframe.id` = '{context.run_id}'")
        if runs:
            run = runs[0]
            self._client.update_run(run.info.run_id, status="RUNNING")
        else:
            tags = {"expframe.id": context.run_id, "mlflow.note.content": context.config["note"]}
            tags |= {"expframe.tags": ", ".join(context.config["tags"])}
            run = self._client.create_run(experiment, tags=tags, run_name=context.folder.name)
        self._id = run.info.run_id
        self._last_steps = {
            name: max(metric.step for metric in self._client.get_metric_history(self._id, name))
            for name in run.data.metrics
        }
        if not run.data.params:
            parameters = [
                self._mlflow.entities.Param(k, str(v)) for k, v in context.settings.items()
            ]
            self._client.log_batch(self._id, params=parameters)

    def on_log(self, context: Context, scalars: Mapping[str, float]) -> None:
        """MLflow cannot forget, so steps that are repeated after a crash are not sent again."""
        now, step = int(time.time() * 1000), context.earlier_steps + context.step
        metrics = [
            self._mlflow.entities.Metric(name, value, now, step)
            for name, value in scalars.items()
            if step > self._last_steps.get(name, -1)
        ]
        self._client.log_batch(self._id, metrics=metrics)

    def on_end(self, context: Context, result: Mapping[str, Any]) -> None:
        self._client.set_tag(self._id, "expframe.weights_sha256", result["weights_sha256"])
        self._client.set_terminated(self._id)

    def on_interrupt(self, context: Context) -> None:
        self._client.set_terminated(self._id, "KILLED")

    def state_dict(self) -> dict[str, Any]:
        """A local store's place, for a resume from elsewhere. A server's URI may hold secrets."""
        return {"database": self._database}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._database = state["database"]
