"""What quantisation and export share: tracing a model, and comparing two forms of it."""

import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stderr
from io import StringIO

import torch
from torch import Tensor, nn

from expframe.errors import ExpframeError, InputError


@contextmanager
def refusing_untraceable(model: nn.Module, purpose: str) -> Iterator[None]:
    """Turns a tracing failure into an `InputError`, and silences the tracer's warnings."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(StringIO()):
            yield
    except ExpframeError:
        raise
    except Exception as error:
        cause: BaseException = error
        while cause.__cause__ is not None:
            cause = cause.__cause__
        message = " ".join(str(cause).split())[:400]
        raise InputError(
            f"{type(model).__name__} cannot be {purpose}, since torch.export cannot trace it with "
            f"a free batch size: {type(cause).__name__}: {message}\n"
            "Avoid len(tensor), NumPy, and branches on a tensor's values."
        ) from error
    finally:
        logging.disable(logging.NOTSET)


def relative_error(found: Tensor, expected: Tensor) -> float:
    """The norm of the difference over that of `expected`. For integers, the share that differ."""
    if found.shape != expected.shape or (found.isnan() != expected.isnan()).any():
        return torch.inf
    if not expected.is_floating_point():
        return float((found != expected).float().mean())
    difference = (found.double() - expected.double()).nan_to_num().norm()
    return float(difference / expected.double().nan_to_num().norm().clamp(min=1e-6))
