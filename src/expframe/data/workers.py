"""What every pool of loader workers needs."""

import gc
from collections.abc import Iterable, Iterator
from typing import Any

import cv2

from expframe.utils.signals import ignore_stop_signals


class RequestSampler:
    """A sampler that can be given new requests, so that one set of workers serves many passes."""

    current: Iterable[Any] = ()

    def __iter__(self) -> Iterator[Any]:
        return iter(self.current)


def start_worker(worker: int) -> None:
    ignore_stop_signals()
    cv2.setNumThreads(0)
    gc.freeze()  # a collection would copy every page that was inherited
