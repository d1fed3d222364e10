"""Calling the callbacks' `on_abort`, which a rank that is dead or stuck cannot do."""

import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial

from expframe.config.instantiate import instantiate, locate
from expframe.config.paths import with_output_dir
from expframe.config.schema import Config
from expframe.errors import InputError, Interrupted
from expframe.launch.failures import explain_error
from expframe.launch.inline import is_inline
from expframe.launch.process import POLL_SECONDS, ChildProcess, StopSignals
from expframe.runs.console import log
from expframe.runs.folder import RunFolder

_TIMEOUT_SECONDS = 120


@contextmanager
def notifying_callbacks_of_failure(config: Config, folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        calls = {
            name: partial(_call_on_abort, name, config, folder, error) for name in config.callbacks
        }
        if is_inline(config):
            _call_here(calls)
        else:
            _call_in_children(calls)
        raise


def _call_here(calls: Mapping[str, Callable[[], None]]) -> None:
    for name, call in calls.items():
        try:
            call()
        except Exception as error:
            log.warning("In on_abort, %s", explain_error(error, f"callbacks.{name}"))


def _call_in_children(calls: Mapping[str, Callable[[], None]]) -> None:
    """A user's module may compute, crash or hang."""
    with StopSignals() as stop:
        for name, call in calls.items():
            child = ChildProcess(f"callbacks.{name}", call)
            deadline = time.monotonic() + _TIMEOUT_SECONDS
            while child.is_alive() and not stop.ctrl_c_count and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
            if child.is_alive():
                child.kill()
                log.warning("The on_abort of %s was cut short.", child.name)
            elif failure := child.error():
                log.warning("In on_abort, %s", failure)


def _call_on_abort(name: str, config: Config, folder: RunFolder, error: Exception) -> None:
    from expframe.engine import checkpoint_files
    from expframe.interfaces.callback import Callback  # imports torch

    key, node = f"callbacks.{name}", with_output_dir(config, folder.path).callbacks[name]
    try:
        target = locate(key, node["_target_"])
        if getattr(target, "on_abort", Callback.on_abort) is Callback.on_abort:
            return
        callback = instantiate(key, node)
    except InputError:  # the ranks report a callback that cannot be built
        return
    if files := folder.checkpoint_files():
        newest = max(files, key=lambda file: file.path.stat().st_mtime_ns)
        with suppress(Exception):  # a damaged checkpoint may be why the run failed
            callback.load_state_dict(checkpoint_files.read(newest.path)["callbacks"][name])
    # On a full disk, result.json lacks these fields.
    status = "interrupted" if isinstance(error, Interrupted) else "failed"
    fields = {"status": status, "error": str(error), "folder": str(folder.path)}
    callback.on_abort({**folder.read_result(), **fields})
