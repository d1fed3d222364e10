"""MLflow: one MLflow run for each expframe run, however often it resumes."""

import os
import shutil
import sqlite3
import time
import uuid
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

from expframe import Context, InputError
from expframe.trackers.base import Tracker

_SQLITE = "sqlite:///"


class MLflow(Tracker):
    def __init__(self, tracking_uri: str | None = None, experiment: str = "expframe") -> None:
        # Its telemetry thread draws from the random numbers that the training uses.
        os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
        try:
            import filelock
            import mlflow
        except ImportError:
            raise InputError(
                "MLflow is not installed. Install expframe's 'mlflow' extra."
            ) from None
        self._mlflow, self._lock, self._experiment = mlflow, filelock.FileLock, experiment
        self._uri = tracking_uri or mlflow.get_tracking_uri()
        self._database, self._options = None, ""
        if self._uri.startswith(_SQLITE):
            path, mark, query = self._uri.removeprefix(_SQLITE).partition("?")
            self._database, self._options = str(Path(path).resolve()), mark + query
        self._id = ""

    def open(self, context: Context) -> None:
        if self._id:
            return
        self._connect()
        if run := self._find_run(context.run_id):
            self._client.update_run(run.info.run_id, status="RUNNING")
        else:
            tags = {"expframe.id": context.run_id, "mlflow.note.content": context.config["note"]}
            tags |= {"expframe.tags": ", ".join(context.config["tags"])}
            experiment = self._find_experiment() or self._create_experiment()
            run = self._client.create_run(experiment, tags=tags, run_name=context.folder.name)
        history = self._client.get_metric_history
        self._last_steps = {
            name: max(metric.step for metric in history(run.info.run_id, name))
            for name in run.data.metrics
        }
        self._id = run.info.run_id
        if not run.data.params:
            parameters = [
                self._mlflow.entities.Param(k, str(v)) for k, v in context.settings.items()
            ]
            self._client.log_batch(self._id, params=parameters)

    def send(self, step: int, scalars: Mapping[str, float]) -> None:
        """MLflow cannot forget, so steps that are repeated after a crash are not sent again."""
        now = int(time.time() * 1000)
        metrics = [
            self._mlflow.entities.Metric(name, value, now, step)
            for name, value in scalars.items()
            if step > self._last_steps.get(name, -1)
        ]
        self._client.log_batch(self._id, metrics=metrics)

    def finish(self, result: Mapping[str, Any]) -> None:
        self._client.set_tag(self._id, "expframe.weights_sha256", result["weights_sha256"])
        self._client.set_terminated(self._id)

    def abort(self, result: Mapping[str, Any]) -> None:
        if self._database and not Path(self._database).exists():
            return
        self._connect()
        if run := self._find_run(result["id"]):
            status = "KILLED" if result["status"] == "interrupted" else "FAILED"
            self._client.set_terminated(run.info.run_id, status)

    def state_dict(self) -> dict[str, Any]:
        """A local store's place, for a resume from elsewhere. A server's URI may hold secrets."""
        return {"database": self._database}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._database = state["database"] or self._database

    def _connect(self) -> None:
        uri = self._uri
        if self._database:
            if not Path(self._database).exists():
                self._create_database(Path(self._database))
            _require_mlflow_database(self._database)
            uri = _SQLITE + self._database + self._options
        self._client = self._mlflow.MlflowClient(uri)

    def _create_database(self, path: Path) -> None:
        """MLflow makes its tables in many transactions, and cannot go on from half of them."""
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = path.with_name(f".{path.name}.partial")
        with self._lock(path.with_name(f".{path.name}.lock")):
            draft = scratch / uuid.uuid4().hex  # MLflow keeps its connection to a name it has seen
            try:
                if not path.exists():
                    self._mlflow.MlflowClient(f"{_SQLITE}{draft}").search_experiments()
                if not path.exists():  # another program may have been quicker
                    draft.rename(path)
            finally:
                shutil.rmtree(scratch, ignore_errors=True)

    def _find_experiment(self) -> str | None:
        found = self._client.get_experiment_by_name(self._experiment)
        return found.experiment_id if found else None

    def _create_experiment(self) -> str:
        try:
            return self._client.create_experiment(self._experiment)
        except self._mlflow.MlflowException:
            if experiment := self._find_experiment():  # another job was quicker
                return experiment
            raise

    def _find_run(self, run_id: str) -> Any:
        """By its tag, since a kill can come between its creation and the first checkpoint."""
        if (experiment := self._find_experiment()) is None:
            return None
        runs = self._client.search_runs([experiment], f"tags.`expframe.id` = '{run_id}'")
        return runs[0] if runs else None


def _require_mlflow_database(path: str) -> None:
    """MLflow would add its tables to any other database."""
    with Path(path).open("rb") as file:
        is_sqlite = file.read(16) == b"SQLite format 3\0"
    if is_sqlite:
        with closing(sqlite3.connect(path, timeout=20)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
        if {"experiments", "latest_metrics"} <= tables:
            return
    raise InputError(f"{path} is not an MLflow database. Change callbacks.mlflow.tracking_uri.")
