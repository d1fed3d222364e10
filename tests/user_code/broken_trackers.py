"""Trackers whose client library raises at one moment."""

import random

from expframe.trackers.mlflow import MLflow
from expframe.trackers.wandb import WandB


def _fail(*args, **kwargs):
    random.random()  # as a retry's jitter does
    raise ConnectionError("http://me:made-up-password@a.invalid/?key=made-up-password is down")


def mlflow(method):
    from mlflow import MlflowClient

    setattr(MlflowClient, method, _fail)
    return MLflow("sqlite:///mlflow.db")


def wandb(method):
    import wandb

    setattr(wandb if method == "init" else wandb.Run, method, _fail)
    return WandB()
