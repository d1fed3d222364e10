"""Reporting all of a data set's problems at once, instead of one per run."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from types import TracebackType
from typing import TypeVar

from expframe.errors import InputError, abridge

T = TypeVar("T")
R = TypeVar("R")

_MAX_SHOWN = 1000
_problems: ContextVar[dict[str, InputError] | None] = ContextVar("problems", default=None)


class reading_on:
    """Wraps the reading of one line, file or sample. Inside `collecting_data_errors`, an
    `InputError` is recorded and reading continues. Elsewhere it is raised."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        if not isinstance(error, InputError) or (problems := _problems.get()) is None:
            return False
        problems.setdefault(str(error), InputError(str(error), error.key))  # drops the traceback
        return True


def read_each(read: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """The results for the items that have no problem."""
    results = []
    for item in items:
        with reading_on():
            results.append(read(item))
    return results


@contextmanager
def ignoring_data_errors() -> Iterator[None]:
    """For a look at data that the run does not use."""
    token = _problems.set({})
    try:
        with suppress(InputError):
            yield
    finally:
        _problems.reset(token)


@contextmanager
def collecting_data_errors() -> Iterator[None]:
    """Raises the recorded problems as one error when the outermost such block ends."""
    if _problems.get() is not None:
        yield
        return
    problems: dict[str, InputError] = {}
    token = _problems.set(problems)
    try:
        yield
    except Exception as error:
        if not problems:
            raise
        last = error if isinstance(error, InputError) else InputError(f"Then: {error!r}")
        problems.setdefault(str(last), last)
    finally:
        _problems.reset(token)
    if len(problems) == 1:
        raise next(iter(problems.values()))
    if problems:
        listing = abridge([text.replace("\n", "\n  ") for text in problems], _MAX_SHOWN, "\n  ")
        raise InputError(f"The data has {len(problems)} problems:\n  {listing}")
