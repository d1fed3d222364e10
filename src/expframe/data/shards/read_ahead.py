"""Fetching the shards that the next batches will need, while the present ones are trained on."""

import threading
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Generic, NamedTuple, TypeVar

from expframe.data.shards.cache import Pin, ShardCache
from expframe.data.shards.formats import Format
from expframe.data.shards.store import Shard

T = TypeVar("T")
R = TypeVar("R")

_REQUESTS_AHEAD, _FETCHERS, _MAX_PINS = 128, 4, 256


class Need(NamedTuple):
    shard: Shard
    kind: Format
    cache: ShardCache


class ReadAhead(Generic[T]):
    """Only speed depends on it: a reader that misses its shard fetches it itself."""

    def __init__(
        self,
        requests: Iterable[T],
        needs_of: Callable[[T], list[Need]],
        on_wait: Callable[[], None] = lambda: None,
    ) -> None:
        self._later = ((request, needs_of(request)) for request in requests)
        self._next: tuple[T, list[Need]] | None = None  # the first for which there was no room
        self._admitted: deque[tuple[T, list[Need]]] = deque()
        self._being_read: deque[list[Need]] = deque()
        self._users: Counter[Need] = Counter()
        self._fetches: dict[Need, Future[Pin | None]] = {}
        self._early, self._urgent = (ThreadPoolExecutor(_FETCHERS, "fetch") for _ in range(2))
        self._on_wait, self._closed = on_wait, threading.Event()

    def responses(self, read: Callable[[Iterator[T]], Iterable[R]]) -> Generator[R, None, None]:
        """`read` gets requests for as long as their shards are at hand. It may take several before
        it answers the first, so any waiting is done between its calls."""
        try:
            while self._admit():
                self._wait_for(self._admitted[0][1])
                for response in read(self._while_at_hand()):
                    self._release(self._being_read.popleft())
                    yield response
        finally:
            self._closed.set()
            for pool in (self._early, self._urgent):
                pool.shutdown(wait=False, cancel_futures=True)
            for fetch in self._fetches.values():
                fetch.add_done_callback(_unpin)

    def _while_at_hand(self) -> Iterator[T]:
        while self._admit() and all(_is_at_hand(self._fetches[n]) for n in self._admitted[0][1]):
            request, needs = self._admitted.popleft()
            self._being_read.append(needs)
            yield request

    def _admit(self) -> bool:
        """Starts the fetches of as many more requests as fit. False if none is waiting."""
        for need, fetch in self._fetches.items():
            if (
                fetch.done() and not fetch.exception() and fetch.result() is None
            ):  # it found no room
                self._fetch(need, is_needed=False)
        while len(self._admitted) < _REQUESTS_AHEAD:
            self._next = self._next or next(self._later, None)
            if self._next is None or not self._has_room_for(needs := self._next[1]):
                break
            for need in needs:
                if need not in self._fetches:
                    self._fetch(need, is_needed=False)
            self._users.update(needs)
            self._admitted.append(self._next)
            self._next = None
        return bool(self._admitted)

    def _has_room_for(self, needs: list[Need]) -> bool:
        """One shard's room is left for an evaluation."""
        if not self._users or all(need in self._users for need in needs):
            return True
        sizes = [need.shard.copy_size for need in {*self._users, *needs}]
        return sum(sizes) + max(sizes) <= needs[0].cache.budget

    def _fetch(self, need: Need, is_needed: bool) -> None:
        pool = self._urgent if is_needed else self._early
        fetch = pool.submit(need.cache.fetch, need.shard, need.kind, is_needed, self._closed)
        self._fetches[need] = fetch
        if len(self._fetches) > _MAX_PINS:  # a process may have only so many open files
            fetch.add_done_callback(_unpin)

    def _wait_for(self, needs: list[Need]) -> None:
        for need in needs:
            if self._fetches[need].done() and self._fetches[need].exception():
                self._fetch(need, is_needed=True)  # the store may be back by now
        while lacking := [need for need in needs if not _is_at_hand(self._fetches[need])]:
            for need in lacking:
                if self._fetches[need].done() and self._fetches[need].result() is None:
                    self._fetch(need, is_needed=True)
            wait([self._fetches[need] for need in lacking], timeout=0.2)
            self._on_wait()

    def _release(self, needs: list[Need]) -> None:
        self._users.subtract(needs)
        for need in [need for need in needs if not self._users[need]]:
            del self._users[need]
            _unpin(self._fetches.pop(need))


def _is_at_hand(fetch: Future[Pin | None]) -> bool:
    return fetch.done() and not fetch.exception() and fetch.result() is not None


def _unpin(fetch: Future[Pin | None]) -> None:
    if not fetch.cancelled() and not fetch.exception() and (pin := fetch.result()):
        pin.release()
