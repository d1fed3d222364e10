"""expframe's public API. Names load on first use, so that the command line starts without torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from expframe.api import compose, run
    from expframe.config.plugins import Plugin
    from expframe.data.samplers import Sampler
    from expframe.data.transforms import SampleTransform
    from expframe.errors import ExpframeError, GateFailed, InputError, Interrupted, RunFailed
    from expframe.interfaces.callback import Callback, Context
    from expframe.interfaces.parallel_plan import ParallelPlan
    from expframe.interfaces.task import Batch, ExportSpec, Sample, Task, Terms
    from expframe.workflows.datasets import build_dataset, build_sampler
    from expframe.workflows.script import Settings

__all__ = [
    "Batch",
    "Callback",
    "Context",
    "ExpframeError",
    "ExportSpec",
    "GateFailed",
    "InputError",
    "Interrupted",
    "ParallelPlan",
    "Plugin",
    "RunFailed",
    "Sample",
    "SampleTransform",
    "Sampler",
    "Settings",
    "Task",
    "Terms",
    "build_dataset",
    "build_sampler",
    "compose",
    "run",
]

# Those that import torch come last.
_MODULES = [
    "errors",
    "config.plugins",
    "api",
    "interfaces.callback",
    "interfaces.parallel_plan",
    "interfaces.task",
    "data.samplers",
    "data.transforms",
    "workflows.datasets",
    "workflows.script",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'expframe' has no attribute {name!r}")
    modules = (import_module(f"expframe.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
