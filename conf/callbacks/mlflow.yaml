mlflow:
  _target_: expframe.trackers.mlflow.MLflow
  tracking_uri: null  # null: MLFLOW_TRACKING_URI, or the default store of MLflow
  experiment: expframe
