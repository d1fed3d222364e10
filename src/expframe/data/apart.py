"""Reading samples outside the rank, whose loader workers must not inherit a file that a data set
opens on first use."""

import multiprocessing
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, TypeVar

import torch
from torch.utils.data import DataLoader, Dataset

from expframe.data.workers import RequestSampler, start_worker
from expframe.utils.seeding import host_generators_preserved
from expframe.utils.signals import stop_signals_blocked
from expframe.utils.system import can_fork, usable_cores

T = TypeVar("T")
R = TypeVar("R")


def call_in_worker(function: Callable[[], T]) -> T:
    if not can_fork():  # so there are no workers either
        with host_generators_preserved():
            return function()
    with _pool(lambda _: function(), workers=1) as mapped:
        (result,) = mapped([None])
    return result


def mapping_in_workers(
    function: Callable[[T], R], items: int
) -> AbstractContextManager[Callable[[Iterable[T]], Iterator[R]]]:
    """A `map` that uses all the cores, if there are `items` enough for that."""
    workers = min(usable_cores(), items)
    if workers < 2 or not can_fork() or multiprocessing.current_process().daemon:
        return nullcontext(partial(map, function))
    return _pool(function, workers)


class _Calls(Dataset[Any]):
    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function

    def __getitem__(self, item: Any) -> Any:
        return self._function(item)


@contextmanager
def _pool(
    function: Callable[[T], R], workers: int
) -> Iterator[Callable[[Iterable[T]], Iterator[R]]]:
    pools = [
        DataLoader(
            _Calls(function),
            batch_size=None,
            sampler=(sampler := RequestSampler()),
            collate_fn=lambda result: result,
            num_workers=workers,
            worker_init_fn=start_worker,
            multiprocessing_context="fork",
            persistent_workers=True,
            generator=torch.Generator(),  # or it would draw from the global one
        )
    ]

    def mapped(items: Iterable[T]) -> Iterator[R]:
        sampler.current = items
        with stop_signals_blocked():
            return iter(pools[0])

    try:
        yield mapped
    finally:
        pools.clear()  # its workers end with it
