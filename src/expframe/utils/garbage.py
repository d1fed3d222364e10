"""Sparing the garbage collector the objects that last. torch alone has a million, and searching
them again and again takes a third of a short command's time."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module

_ALLOCATIONS_BETWEEN_COLLECTIONS = 500_000

_owns_process = False


def own_the_process() -> None:
    """For the command line. In someone else's program, their objects must stay collectable."""
    global _owns_process
    _owns_process = True


@contextmanager
def collecting_rarely() -> Iterator[None]:
    thresholds = gc.get_threshold()
    gc.set_threshold(thresholds[0] and _ALLOCATIONS_BETWEEN_COLLECTIONS)  # 0 means never
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def import_for_good(*modules: str) -> None:
    with collecting_rarely():
        for module in modules:
            import_module(module)
        if _owns_process:
            gc.freeze()
