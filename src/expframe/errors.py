"""The ways a command can end badly, each with its exit status."""

import difflib
import errno
import importlib.util
import os
import signal
from collections.abc import Iterable, Sequence

from expframe.redaction import VARIABLE, is_masked, redact

_EXTRAS = {
    "datasets": ["datasets"],
    "formats": ["OpenEXR", "pillow_heif"],
    "hdf5": ["h5py"],
    "kornia": ["kornia"],
    "onnx": ["onnx", "onnxruntime", "onnxscript"],
    "poselib": ["poselib"],
    "optuna": ["optuna"],
    "slurm": ["submitit"],
    "transformers": ["transformers", "peft"],
}


class ExpframeError(Exception):
    """An error whose message is complete: it is shown without a traceback."""

    exit_status = 1

    def __str__(self) -> str:
        return redact(super().__str__())


class RunFailed(ExpframeError):
    """The run started and could not go on."""


class BadStep(RunFailed):
    """Training met a number that is not finite. A restart would meet it again."""


class StoreUnreachable(RunFailed):
    """One rank cannot read a shard."""


class StoppedForStore(RunFailed):
    """All ranks have stopped at one point because of that, so they can save."""


class InputError(ExpframeError):
    """A mistake in the user's config or data. `key` is the config key to look at, if any."""

    exit_status = 2

    def __init__(self, message: str, key: str | None = None) -> None:
        super().__init__(message)
        self.key = key


class GateFailed(ExpframeError):
    """The run completed, and its metrics are worse than the baseline's."""

    exit_status = 3


class Interrupted(ExpframeError):
    """A signal stopped the run."""

    def __init__(self, signal_number: int) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number
        self.exit_status = 128 + signal_number

    def __str__(self) -> str:
        return f"stopped by {signal.Signals(self.signal_number).name}"


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def suggest(wrong: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest right spelling, or all of them if none is near."""
    names = sorted(known)
    if nearest := difflib.get_close_matches(wrong, names, n=1):
        return f"Did you mean '{nearest[0]}'?"
    return f"Choose from: {abridge(names, 30)}." if names else ""


def abridge(items: Sequence[str], limit: int = 12, separator: str = ", ") -> str:
    rest = [f"and {len(items) - limit} more"] if len(items) > limit else []
    return separator.join([*items[:limit], *rest])


def require_extra(extra: str, user: str) -> None:
    if missing := [name for name in _EXTRAS[extra] if importlib.util.find_spec(name) is None]:
        raise InputError(
            f"{user} needs the extra '{extra}'. Install it: pip install {' '.join(missing)}"
        )


def require_unmasked(key: str, text: str) -> None:
    """Raises if `text` is only the placeholder of a secret that is now needed."""
    if is_masked(text):
        unset = [name for name in VARIABLE.findall(text) if not os.environ.get(name)]
        remedy = f"Set {' and '.join(unset)}, or pass" if unset else "Pass"
        raise InputError(
            f"{key} is needed, and was stored only as '{text}'. {remedy} {key}=VALUE again."
        )
