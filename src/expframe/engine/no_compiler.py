"""Keeping torch's optimisers from importing its compiler.

They import `torch._dynamo` only to tell it to leave them alone, and that takes as long as importing
torch. While one of them is called, and the compiler is not loaded anyway, this stands in for it.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from types import ModuleType

_NAME = "torch._dynamo"
_STAND_IN = ModuleType(_NAME)
vars(_STAND_IN).update(disable=lambda function, *_, **__: function, graph_break=lambda: None)
_PLAIN = {f"torch.optim.{name}" for name in ("adam", "adamw", "sgd")}


@contextmanager
def without_compiler(optimizer: object) -> Iterator[None]:
    """Takes an optimiser or its class."""
    if _NAME in sys.modules or optimizer.__module__ not in _PLAIN:
        yield
        return
    sys.modules[_NAME] = _STAND_IN
    try:
        yield
    finally:
        del sys.modules[_NAME]
