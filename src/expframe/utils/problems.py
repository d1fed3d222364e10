"""Telling all that is wrong with a data set at once, and not one fault a run."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from types import TracebackType

from expframe.errors import InputError, abridge

_MOST_SHOWN = 1000
_noted: ContextVar[dict[str, InputError] | None] = ContextVar("problems", default=None)


class reading_on:
    """Around one line, file or sample. Where problems are being collected, an `InputError` in it is
    noted and the reading goes on. Elsewhere it is raised."""

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, _: TracebackType | None) -> bool:
        if not isinstance(error, InputError) or (noted := _noted.get()) is None:
            return False
        noted.setdefault(str(error), InputError(str(error), error.key))  # without its frames
        return True


@contextmanager
def collecting_problems() -> Iterator[None]:
    """Raises what was noted when the outermost of these ends."""
    if _noted.get() is not None:
        yield
        return
    noted: dict[str, InputError] = {}
    token = _noted.set(noted)
    try:
        yield
    except Exception as error:
        if not noted:
            raise
        own = error if isinstance(error, InputError) else InputError(f"Then: {error!r}")
        noted.setdefault(str(own), own)
    finally:
        _noted.reset(token)
    if len(noted) == 1:
        raise next(iter(noted.values()))
    if noted:
        listing = abridge([told.replace("\n", "\n  ") for told in noted], _MOST_SHOWN, "\n  ")
        raise InputError(f"The data has {len(noted)} problems:\n  {listing}")
