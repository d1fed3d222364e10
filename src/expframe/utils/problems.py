"""Reporting all of a data set's problems at once, instead of one per run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType

from expframe.errors import InputError, abridge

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
