"""Calling the callbacks' `on_abort`, which a rank that is dead or stuck cannot do."""

import logging
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from expframe.config.instantiate import instantiate, locate
from expframe.config.schema import Config
from expframe.errors import InputError, Interrupted
from expframe.launch.process import Child
from expframe.launch.stop import listening_for_stop
from expframe.runs.folder import RunFolder

log = logging.getLogger(__name__)

_PATIENCE_SECONDS = 120
_POLL_SECONDS = 0.02


@contextmanager
def reporting_abort(config: Config, folder: RunFolder) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        status = "interrupted" if isinstance(error, Interrupted) else "failed"
        # A full disk keeps these out of result.json.
        ending = {"status": status, "error": str(error), "folder": str(folder.path)}
        with listening_for_stop() as stop:
            for name, node in config.callbacks.items():
                # In a child, since a user's module may compute, crash or hang.
                child = Child(f"callbacks.{name}", partial(_call, name, node, folder, ending))
                deadline = time.monotonic() + _PATIENCE_SECONDS
                while not (child.has_ended() or stop.interrupts or time.monotonic() > deadline):
                    time.sleep(_POLL_SECONDS)
                if not child.has_ended():
                    child.kill()
                    log.warning("The on_abort of %s was cut short.", child.name)
                elif failure := child.failure():
                    log.warning("In on_abort, %s", failure[1])
        raise


def _call(name: str, node: Mapping[str, Any], folder: RunFolder, ending: Mapping[str, str]) -> None:
    from expframe.engine import checkpoint_files
    from expframe.interfaces.callback import Callback  # imports torch

    key = f"callbacks.{name}"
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
    callback.on_abort({**folder.read_result(), **ending})
