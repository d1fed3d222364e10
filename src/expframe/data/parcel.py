"""Sending a batch from a loader worker in one block of shared memory.

torch sends each tensor through a file descriptor of its own, and a batch of detection has two for
each image. Pickling them by value instead would push every image through a pipe.
"""

import io
import itertools
import math
import pickle
from typing import Any

import numpy as np
import torch
from torch import Tensor

_ALIGNMENT = 64  # as torch's allocator
_MIN_SHARED_BYTES = 2**14  # smaller arrays are copied, so that a kept label keeps no block alive


class Parcel:
    """Packed at once, so that an error is the caller's. It is unpickled as `value` itself, whose
    large arrays are views of the block, or copies if they are to `outlive` the batch."""

    def __init__(self, value: Any, outlive: bool = False) -> None:
        large: list[memoryview] = []

        def is_in_band(buffer: pickle.PickleBuffer) -> bool:
            if (raw := buffer.raw()).nbytes >= _MIN_SHARED_BYTES:
                large.append(raw)
            return raw.nbytes < _MIN_SHARED_BYTES

        _Pickler(stream := io.BytesIO(), protocol=5, buffer_callback=is_in_band).dump(value)
        parts = [stream.getbuffer(), *large]
        padded = (math.ceil(part.nbytes / _ALIGNMENT) * _ALIGNMENT for part in parts)
        *starts, size = itertools.accumulate(padded, initial=0)
        spans = [slice(n, n + part.nbytes) for n, part in zip(starts, parts, strict=True)]
        block = torch.empty(size, dtype=torch.uint8).share_memory_()
        for span, part in zip(spans, parts, strict=True):
            block.numpy()[span] = np.frombuffer(part, np.uint8)
        self._contents = block, spans, outlive

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpack, self._contents


def _unpack(block: Tensor, spans: list[slice], as_copies: bool) -> Any:
    stream, *large = (block.numpy()[span] for span in spans)
    return pickle.loads(stream.data, buffers=[a.copy() for a in large] if as_copies else large)


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if type(value) is not Tensor or value.layout != torch.strided or value.is_quantized:
            return NotImplemented
        tensor = value.detach().resolve_conj().resolve_neg()
        # Its strides choose the kernels, so they are kept, with the storage that they span.
        reach = sum(
            (side - 1) * step for side, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
        span = tensor.as_strided([reach + 1 if tensor.numel() else 0], [1]).view(torch.uint8)
        return _rebuild, (span.numpy(), tensor.dtype, tuple(tensor.shape), tensor.stride())


def _rebuild(
    span: Any, dtype: torch.dtype, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Tensor:
    if not span.size:
        return torch.empty_strided(shape, strides, dtype=dtype)
    return torch.from_numpy(span).view(dtype).as_strided(shape, strides)
