"""Boiling tensors down to the few numbers that a trace keeps of them. Stored traces are
compared with new ones, so a change here needs a step in migration.py."""

import math
import zlib
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils import _pytree as pytree

from expframe.runs.trace import PredictionSummary, Summary
from expframe.utils.seeding import uniforms
from expframe.utils.tensors import tensors_in

Values = NDArray[np.float64]

_SIDE = 2**11
WHOLE, SAMPLED = _SIDE**2, 2**16  # how many of a tensor's numbers are read, at most
_LARGEST = 1e30  # sums of them still fit the 32 bits in which a summary is stored
_WEIGHTS_IN_UPDATE = 3e-3  # an update is known only as finely as the weights that it is added to
_SMALLEST_PREDICTION = 1e-6

# The random direction is the outer product of these two, and its first number is 1.
_ROWS, _COLUMNS = (uniforms([0, 1], 0, _SIDE).astype(np.float64) - 0.5) * math.sqrt(12)
_ROWS[0] = _COLUMNS[0] = 1


def summarize(value: Any, limit: int = SAMPLED) -> Summary | None:
    """None if `value` holds no numbers."""
    parts = [_summary_of(sampled_values(tensor, limit)) for tensor in _numbers_in(value)]
    return combined(parts) if parts else None


def combined(parts: Iterable[Summary]) -> Summary:
    digests, norms, projections = zip(*parts, strict=True)
    digest = zlib.crc32(np.array(digests, "<u4").data)
    # Unequal weights, so that two parts cannot change places unseen.
    weighted = (float(_ROWS[n % _SIDE]) * value for n, value in enumerate(projections))
    return Summary(digest, math.hypot(*norms), math.fsum(weighted))


def summarize_update(before: Values, parameter: Tensor) -> Summary:
    """`before` is what `sampled_values` gave. A small rate would hide in the weights themselves."""
    weights, update = _summary_of(after := sampled_values(parameter)), _summary_of(after - before)
    norm = update.norm + _WEIGHTS_IN_UPDATE * weights.norm
    return Summary(weights.digest, norm, update.projection)


def summarize_prediction(prediction: Any) -> PredictionSummary:
    """The level is logarithmic, or a confident classifier's probabilities would all look alike.
    Its weights rise gently, so it sees a mirrored map and hardly two neighbours that swap."""
    digest, level = 0, 0.0
    for tensor in _numbers_in(prediction):
        digest = zlib.crc32((values := sampled_values(tensor, WHOLE)).data, digest)
        row = tensor.shape[-1] if tensor.ndim and tensor.numel() == len(values) else 1
        weights = np.arange(len(values)) / len(values) + np.arange(len(values)) % row / row + 0.5
        level += float((weights * np.arcsinh(values / _SMALLEST_PREDICTION)).mean())
    return PredictionSummary(digest, level)


def sampled_values(tensor: Tensor, limit: int = SAMPLED) -> Values:
    """Evenly spaced ones, in an order that does not depend on the layout in memory."""
    tensor = tensor.detach().to_dense()
    tensor = torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor
    while tensor.numel() > limit:
        longest = tensor.shape.index(max(tensor.shape))
        tensor = tensor[(*[slice(None)] * longest, slice(None, None, 2))]
    values = tensor.cpu().double().flatten().nan_to_num(0, 0, 0)  # masks hold infinities
    return (values.clamp(-_LARGEST, _LARGEST) + 0.0).numpy()  # which makes -0 into 0


def _numbers_in(value: Any) -> Iterator[Tensor]:
    leaves = (x for x in pytree.tree_leaves(value) if isinstance(x, int | float | np.ndarray))
    arrays = (array for array in map(np.asarray, leaves) if array.dtype.kind in "biuf")
    for tensor in (*tensors_in(value), *(torch.from_numpy(a.astype(float)) for a in arrays)):
        is_in_vmap = torch.func.debug_unwrap(tensor) is not tensor
        if tensor.numel() and not (is_in_vmap or tensor.is_nested or tensor.is_quantized):
            yield tensor


def _summary_of(values: Values) -> Summary:
    """einsum sums in one order, where BLAS would go by its threads."""
    width = min(len(values), _SIDE) or 1
    rows = np.pad(values, (0, -len(values) % width)).reshape(-1, width)
    projection = np.einsum("i,i", np.einsum("ij,j", rows, _COLUMNS[:width]), _ROWS[: len(rows)])
    norm = math.sqrt(np.einsum("i,i", values, values))
    return Summary(zlib.crc32(values.data), norm, float(projection))
