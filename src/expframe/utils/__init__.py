"""Plumbing that knows nothing of configs, runs or models."""
