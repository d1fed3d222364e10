"""Turning indices into batches, in this process or in workers, with the same bits either way."""

import traceback
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import torch
from torch.utils.data import DataLoader, Dataset

from expframe.data.dataset import SeededIndex, SplitDataset
from expframe.data.parcel import Parcel
from expframe.data.pixels import ByteImageTask
from expframe.data.shards.needs import with_shards_fetched
from expframe.data.workers import RequestSampler, start_worker
from expframe.errors import ExpframeError, RunFailed
from expframe.interfaces.task import Batch, Sample
from expframe.utils.device import KernelTuning, has_own_memory, one_thread
from expframe.utils.seeding import derive_seed, seed_all, seed_host
from expframe.utils.signals import stop_signals_blocked
from expframe.utils.system import require_fork
from expframe.utils.tensors import map_tensors, tensors_in, to_device

Collate = Callable[[Sequence[Sample]], Batch]
Request = Sequence[Iterable[SeededIndex]]
"""The indices of each micro-batch that one step needs."""


@dataclass(frozen=True)
class MicroBatch:
    indices: list[int]
    batch: Batch  # the collated samples
    samples: Sequence[Sample]  # empty unless the loader was asked to keep them
    seeds: Sequence[int] = ()  # each sample's, for the batch transforms

    def pin_memory(self) -> "MicroBatch":
        return replace(self, batch=map_tensors(self.batch, torch.Tensor.pin_memory))


_Response = list[MicroBatch] | ExpframeError


class Loader:
    """A `DataLoader` for indices that the caller chooses. Its workers live as long as it does."""

    def __init__(
        self, device: torch.device, workers: int, pin_memory: bool, tunes_kernels: bool = False
    ) -> None:
        if workers:
            require_fork("train.workers", "Set it to 0.")
        self._device, self._workers = device, workers
        self._pin_memory = pin_memory and has_own_memory(device)
        self._tuning = KernelTuning() if tunes_kernels else None
        self._pools: dict[_Reader, tuple[DataLoader[Any], RequestSampler]] = {}
        # If garbage-collected, a pool could lose its queues before it could stop its workers.
        weakref.finalize(self, self._pools.clear)

    def load(
        self,
        dataset: SplitDataset,
        collate: Collate,
        requests: Iterable[Request],
        keep_samples: bool = False,
        on_wait: Callable[[], None] = lambda: None,
    ) -> Generator[list[MicroBatch], None, None]:
        """For each request, one micro-batch on the device for each of its lists of indices.
        `on_wait` is called now and then while a shard is late."""
        reader = _Reader(dataset, collate, keep_samples)
        read: Callable[[Iterable[Request]], Iterable[_Response]] = (
            partial(self._from_workers, reader)
            if self._workers
            else partial(map, reader.read_on_one_thread)
        )
        responses = with_shards_fetched(dataset, requests, read, on_wait)
        if has_own_memory(self._device):
            responses = _prefetched_to_gpu(responses, self._device)
        elif self._device.type != "cpu":
            responses = (_moved(response, self._device) for response in responses)
        for response in responses:
            if isinstance(response, ExpframeError):
                raise response
            if reader.leaves_bytes:
                response = [_finished(micro_batch, dataset) for micro_batch in response]
            if self._tuning is not None:
                self._tuning.adapt_to(tensors_in([micro_batch.batch for micro_batch in response]))
            yield response

    def _from_workers(self, reader: "_Reader", requests: Iterable[Request]) -> Iterator[_Response]:
        if reader not in self._pools:
            loader = DataLoader(
                reader,
                batch_size=None,
                sampler=(sampler := RequestSampler()),
                collate_fn=lambda response: response,
                num_workers=self._workers,
                pin_memory=self._pin_memory,
                worker_init_fn=start_worker,
                multiprocessing_context="fork",
                persistent_workers=True,
            )
            self._pools[reader] = loader, sampler
        loader, sampler = self._pools[reader]
        sampler.current = requests
        with stop_signals_blocked():
            return iter(loader)


def _finished(loaded: MicroBatch, dataset: SplitDataset) -> MicroBatch:
    seed_all(loaded.seeds[0], "batch transforms")
    return replace(loaded, batch=dataset.pipeline.finish_batch(loaded.batch, loaded.seeds))


def _moved(response: _Response, device: torch.device) -> _Response:
    if isinstance(response, ExpframeError):
        return response
    return [replace(loaded, batch=to_device(loaded.batch, device)) for loaded in response]


def _prefetched_to_gpu(responses: Iterable[_Response], device: torch.device) -> Iterator[_Response]:
    """The next batch goes to the GPU on a stream of its own, while this one is computed on."""
    copying, computing = torch.Stream(device), torch.accelerator.current_stream(device)
    ready: list[_Response] = []
    for response in responses:
        computing.wait_stream(copying)  # for the batch before this one
        with copying:
            response = _moved(response, device)
        if not isinstance(response, ExpframeError):
            for tensor in tensors_in([micro_batch.batch for micro_batch in response]):
                tensor.record_stream(computing)
        yield from ready
        ready = [response]
    computing.wait_stream(copying)
    yield from ready


@dataclass(frozen=True)
class _Reader(Dataset[_Response]):
    dataset: SplitDataset
    collate: Collate
    keep_samples: bool

    @property
    def leaves_bytes(self) -> bool:
        return getattr(self.collate, "__func__", None) is ByteImageTask.collate

    def __getitem__(self, request: Request) -> _Response:
        """Errors are returned: raised in a worker, they would arrive wrapped in a traceback."""
        try:
            loaded = [self._read(list(indices)) for indices in request]
            return [_packed(micro_batch) for micro_batch in loaded]
        except ExpframeError as error:
            return error
        except Exception:
            return RunFailed(f"A loader worker failed:\n{traceback.format_exc()}")

    def read_on_one_thread(self, request: Request) -> list[MicroBatch]:
        """A worker has one thread, and sums such as an image's mean round by the thread count."""
        # A change of threads empties oneDNN's cache of kernels, and a stacked batch needs none.
        is_thread_independent = self.dataset.last_was_stacked and self.leaves_bytes
        is_safe = is_thread_independent or torch.get_num_threads() == 1
        with nullcontext() if is_safe else one_thread():
            return [self._read(list(indices)) for indices in request]

    def _read(self, indices: list[SeededIndex]) -> MicroBatch:
        samples, seeds = self.dataset.read_batch(indices), [index.seed for index in indices]
        seed_host(derive_seed(seeds[0], "collate"))
        if self.leaves_bytes:
            batch = self.collate.__self__.collate_bytes(samples)  # type: ignore[attr-defined]
        else:
            batch = self.collate(samples := self.dataset.pipeline.finish_samples(samples, seeds))
        return MicroBatch(
            list(map(int, indices)), batch, list(samples) if self.keep_samples else [], seeds
        )


def _packed(loaded: MicroBatch) -> MicroBatch:
    """A task's records may keep parts of the samples until the evaluation ends."""
    samples: Any = Parcel(loaded.samples, outlive=True) if loaded.samples else []
    return replace(loaded, batch=cast(Batch, Parcel(loaded.batch)), samples=samples)
