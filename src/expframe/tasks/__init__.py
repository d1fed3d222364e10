"""The built-in tasks, to derive your own from, and what each asks of a model.

Each registers as a plugin, and the core never imports them. Names load on first use, so that the
command line starts without torch.
"""

# ruff: noqa: F401
from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from expframe.tasks.classification.task import Classification, Classifier
    from expframe.tasks.dense_matching.task import DenseMatching, FlowEstimator
    from expframe.tasks.depth.task import Depth, DepthEstimator
    from expframe.tasks.detection.task import Detection, Detector
    from expframe.tasks.sparse_matching.task import DetectorFreeMatcher, Matcher, SparseMatching

_EXPORTS = {
    "classification": ["Classification", "Classifier"],
    "dense_matching": ["DenseMatching", "FlowEstimator"],
    "depth": ["Depth", "DepthEstimator"],
    "detection": ["Detection", "Detector"],
    "sparse_matching": ["DetectorFreeMatcher", "Matcher", "SparseMatching"],
}
_PACKAGE_OF = {name: package for package, names in _EXPORTS.items() for name in names}
if not TYPE_CHECKING:
    __all__ = sorted(_PACKAGE_OF)


def __getattr__(name: str) -> Any:
    if name not in _PACKAGE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_PACKAGE_OF[name]}.task"), name)
