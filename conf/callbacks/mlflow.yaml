# Log to MLflow.
mlflow:
  _target_: expframe.trackers.mlflow.MLflow
  tracking_uri: null  # the server or database; null: MLFLOW_TRACKING_URI, or MLflow's default store
  experiment: expframe  # the experiment in MLflow that gets the run
