"""Reading samples outside the rank, whose loader workers must not inherit a file that a data set
opens on first use."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch
from torch.utils.data import DataLoader

from expframe.data.loader import start_worker
from expframe.utils.seeding import host_generators_preserved
from expframe.utils.signals import stop_signals_blocked
from expframe.utils.system import can_fork

T = TypeVar("T")


def call_in_worker(function: Callable[[], T]) -> T:
    if not can_fork():  # so there are no workers either
        with host_generators_preserved():
            return function()
    worker = DataLoader(
        cast(Any, [None]),
        batch_size=None,
        collate_fn=lambda _: function(),
        num_workers=1,
        worker_init_fn=start_worker,
        multiprocessing_context="fork",
        generator=torch.Generator(),  # or it would draw from the global one
    )
    with stop_signals_blocked():
        results = iter(worker)
    (result,) = results
    return cast(T, result)
