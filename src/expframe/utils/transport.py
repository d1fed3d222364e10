"""Calls to fsspec, whose errors are sorted into those that another try may mend and the others."""

from collections.abc import Callable
from typing import Any, TypeVar

import fsspec

from expframe.errors import ExpframeError, InputError, StoreUnreachable, is_disk_full
from expframe.redaction import without_credentials
from expframe.utils.locations import is_remote

T = TypeVar("T")


def on_store(url: str, call: Callable[[Any, str], T]) -> T:
    """`call` gets the file system and the path in it."""
    shown = without_credentials(url)
    try:
        fs, path = fsspec.url_to_fs(url) if is_remote(url) else (fsspec.filesystem("file"), url)
    except (ImportError, ValueError) as error:
        raise InputError(f"fsspec cannot open {shown}: {error}", "dataset.root") from None
    try:
        return call(fs, path)
    except Exception as error:  # each transport has its own classes
        raise _explained(error, shown) from None


def get_file(url: str, target: str) -> None:
    on_store(url, lambda fs, path: fs.get_file(path, target))


def _explained(error: Exception, url: str) -> Exception:
    if isinstance(error, ExpframeError) or is_disk_full(error):
        return error
    # Over HTTP, fsspec reports any failure as a missing file, and keeps the true one as its cause.
    cause = error.__cause__ if url.startswith("http") and error.__cause__ else error
    status, kind = getattr(cause, "status", None), type(cause).__name__
    if isinstance(cause, PermissionError) or "Credentials" in kind or status in (401, 403):
        return InputError(f"You may not read {url} ({cause}). Check the store's credentials.")
    if isinstance(cause, FileNotFoundError) or status == 404:
        return InputError(f"There is no {url}. Check dataset.root.", "dataset.root")
    return StoreUnreachable(f"{kind}: {cause}")
