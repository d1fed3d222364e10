"""MLflow: one MLflow run for each expframe run, however often it resumes."""

import time
from collections.abc import Mapping
from typing import Any

from expframe import Callback, Context, InputError


class MLflow(Callback):
    def __init__(self, tracking_uri: str | None = None, experiment: str = "expframe") -> None:
        try:
            import mlflow
        except ImportError:
            raise InputError(
                "MLflow is not installed. Install expframe's 'mlflow' extra."
            ) from None
        self._mlflow, self._tracking_uri, self._experiment = mlflow, tracking_uri, experiment
        self._last_steps: dict[str, int] = {}

    def on_start(self, context: Context) -> None:
        self._client = self._mlflow.MlflowClient(self._tracking_uri)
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
        now = int(time.time() * 1000)
        metrics = [
            self._mlflow.entities.Metric(name, value, now, context.step)
            for name, value in scalars.items()
            if context.step > self._last_steps.get(name, -1)
        ]
        self._client.log_batch(self._id, metrics=metrics)

    def on_end(self, context: Context, result: Mapping[str, Any]) -> None:
        self._client.set_tag(self._id, "expframe.weights_sha256", result["weights_sha256"])
        self._client.set_terminated(self._id)
