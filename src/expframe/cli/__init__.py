"""Verbs and messages. Only `check`, `predict` and `export` import torch into this process."""
