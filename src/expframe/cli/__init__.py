"""Verbs and messages. Only `check` and `predict` import torch into this process."""
