"""expframe's public API. Names load on first use, so that the command line starts without torch."""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from expframe.api import compose, fit, load, run, sweep
    from expframe.config.plugins import Plugin
    from expframe.data.samplers import Sampler
    from expframe.errors import ExpframeError, GateFailed, InputError, Interrupted, RunFailed
    from expframe.interfaces.callback import Callback, Context
    from expframe.interfaces.findings import Chart, Findings, Table
    from expframe.interfaces.parallel_plan import ParallelPlan
    from expframe.interfaces.task import Batch, ExportSpec, Sample, Task, Terms
    from expframe.interfaces.transform import BatchTransform, SampleTransform
    from expframe.workflows.own_loop import build_dataset, build_sampler
    from expframe.workflows.script import Settings

_EXPORTS = {
    "api": ["compose", "fit", "load", "run", "sweep"],
    "config.plugins": ["Plugin"],
    "data.samplers": ["Sampler"],
    "errors": ["ExpframeError", "GateFailed", "InputError", "Interrupted", "RunFailed"],
    "interfaces.callback": ["Callback", "Context"],
    "interfaces.findings": ["Chart", "Findings", "Table"],
    "interfaces.parallel_plan": ["ParallelPlan"],
    "interfaces.task": ["Batch", "ExportSpec", "Sample", "Task", "Terms"],
    "interfaces.transform": ["BatchTransform", "SampleTransform"],
    "workflows.own_loop": ["build_dataset", "build_sampler"],
    "workflows.script": ["Settings"],
}
_MODULE_OF = {name: module for module, names in _EXPORTS.items() for name in names}
if not TYPE_CHECKING:  # a type checker reads the imports above instead
    __all__ = sorted(_MODULE_OF)


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'expframe' has no attribute {name!r}")
    return getattr(import_module(f"expframe.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_MODULE_OF)
