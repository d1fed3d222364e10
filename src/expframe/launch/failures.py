"""Retelling an exception for the user. Only a fault in code keeps its traceback."""

import errno
import re
import traceback

from expframe.errors import ExpframeError, InputError, RunFailed

_PATH_ERRORS = (errno.EACCES, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EROFS)
_LONGEST_TRACEBACK = 100_000


def as_failure(error: BaseException, who: str) -> ExpframeError:
    if isinstance(error, ExpframeError):
        return error
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return RunFailed(
            f"Cannot write {error.filename or 'to the disk'}: {error.strerror}. "
            "The last checkpoint is whole. Free some space, then resume."
        )
    if isinstance(error, OSError) and error.errno in _PATH_ERRORS and error.filename:
        remedy = "Choose another path, or change its permissions."
        return InputError(f"Cannot use {error.filename}: {error.strerror}. {remedy}")
    told = str(error)
    if isinstance(error, MemoryError) or re.search("out of memory|allocate memory|bad_alloc", told):
        return RunFailed(
            f"{who} ran out of memory. The last checkpoint is whole. Resume with a lower "
            "eval.batch_size or train.workers, or start again with more train.shards."
        )
    if found := re.match("(.+?) does not have a deterministic implementation", told):
        return InputError(
            f"The operation {found[1]} has no deterministic kernel on this device, so the run "
            "cannot be exact. Set train.exact=false, or replace the operation.",
            "train.exact",
        )
    if re.search("gloo.*Connection (closed|reset) by peer", told):
        return RunFailed(f"{who} lost contact with another rank, whose output has the cause.")
    trace = "".join(traceback.format_exception(error))[-_LONGEST_TRACEBACK:]
    return RunFailed(f"{who} failed:\n{trace.rstrip()}")
