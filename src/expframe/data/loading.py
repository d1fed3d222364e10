"""Turning draws into batches, in this process or in workers, with the same bits either way."""

import pickle
import traceback
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import cv2
import torch
from torch.utils.data import DataLoader, Dataset

from expframe.data.samples import Draw, Samples
from expframe.errors import ExpframeError, RunFailed
from expframe.processes import ignore_stop_signals, stop_signals_blocked
from expframe.seeding import derive_seed, seed_host
from expframe.task import Batch, Sample

Collate = Callable[[Sequence[Sample]], Batch]


class _SentByValue(list[Sample]):
    """torch would send each tensor through a file descriptor of its own, and run out of them."""

    def __reduce__(self) -> tuple[Any, ...]:
        return pickle.loads, (pickle.dumps(list(self)),)


@dataclass(frozen=True)
class Shard:
    indices: list[int]
    batch: Batch
    samples: list[Sample]
    """Empty unless the loader was asked to keep them."""

    def pin_memory(self) -> "Shard":
        return replace(self, batch=map_tensors(self.batch, torch.Tensor.pin_memory))


@dataclass(frozen=True)
class Loader:
    device: torch.device
    workers: int
    pin_memory: bool

    def load(
        self,
        samples: Samples,
        collate: Collate,
        requests: Iterable[list[list[Draw]]],
        keep_samples: bool = False,
    ) -> Generator[list[Shard], None, None]:
        """For each request, one shard on the device for each of its lists of draws."""
        reader = _Reader(samples, collate, keep_samples)
        answers: Iterable[list[Shard] | ExpframeError]
        if self.workers == 0:
            answers = map(reader.read_on_one_thread, requests)
        else:
            loader = DataLoader(
                reader,
                batch_size=None,
                sampler=requests,
                collate_fn=lambda answer: answer,
                num_workers=self.workers,
                pin_memory=self.pin_memory and self.device.type == "cuda",
                worker_init_fn=_start_worker,
                multiprocessing_context="fork",
            )
            with stop_signals_blocked():
                answers = iter(loader)
        for answer in answers:
            if isinstance(answer, ExpframeError):
                raise answer
            yield [replace(shard, batch=to_device(shard.batch, self.device)) for shard in answer]


@dataclass(frozen=True)
class _Reader(Dataset[list[Shard] | ExpframeError]):
    samples: Samples
    collate: Collate
    keep_samples: bool

    def __getitem__(self, request: list[list[Draw]]) -> list[Shard] | ExpframeError:
        """Errors are returned: raised in a worker, they would arrive wrapped in a traceback."""
        try:
            return [self._read(draws) for draws in request]
        except ExpframeError as error:
            return error
        except Exception:
            return RunFailed(f"A loader worker failed:\n{traceback.format_exc()}")

    def read_on_one_thread(self, request: list[list[Draw]]) -> list[Shard]:
        """A worker has one thread, and sums such as an image's mean round by the thread count."""
        with _threads(1):
            return [self._read(draws) for draws in request]

    def _read(self, draws: list[Draw]) -> Shard:
        samples = self.samples.__getitems__(draws)
        seed_host(derive_seed(draws[0].seed, "collate"))
        kept = _SentByValue(samples if self.keep_samples else [])
        return Shard([int(draw) for draw in draws], self.collate(samples), kept)


def _start_worker(worker: int) -> None:
    ignore_stop_signals()
    cv2.setNumThreads(0)


@contextmanager
def _threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    if before != count:
        torch.set_num_threads(count)
    try:
        yield
    finally:
        if before != count:
            torch.set_num_threads(before)


def to_device(value: Any, device: torch.device | str) -> Any:
    # Only a copy to the GPU may return early: the host would read an unfinished one.
    non_blocking = torch.device(device).type == "cuda"
    return map_tensors(value, lambda tensor: tensor.to(device, non_blocking=non_blocking))


def map_tensors(value: Any, function: Callable[[torch.Tensor], Any]) -> Any:
    if isinstance(value, torch.Tensor):
        return function(value)
    if isinstance(value, Mapping):
        return {key: map_tensors(item, function) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(map_tensors(item, function) for item in value)
    return value


def holds_nan(value: Any) -> bool:
    return any(tensor.isnan().any() for tensor in tensors_in(value))


def tensors_in(value: Any) -> list[torch.Tensor]:
    found: list[torch.Tensor] = []
    map_tensors(value, found.append)
    return found
