"""Turning an exception into a message for the user. Only a bug keeps its traceback."""

import errno
import re
import sys
import traceback

from expframe.errors import ExpframeError, InputError, RunFailed, is_disk_full

_PATH_ERRORS = (errno.EACCES, errno.EEXIST, errno.EISDIR, errno.ENOTDIR, errno.EROFS)
_MAX_TRACEBACK_LENGTH = 100_000


def exit_message(source: str, status: object) -> str:
    return (
        f"{source} exited with status {status} before its work was done. Does your code call exit?"
    )


def explain_error(error: BaseException, source: str) -> ExpframeError:
    if isinstance(error, ExpframeError):
        return error
    if isinstance(error, OSError) and is_disk_full(error):
        return RunFailed(
            f"Cannot write {error.filename or 'to the disk'}: {error.strerror}. "
            "The last checkpoint is whole. Free some space, then resume."
        )
    if isinstance(error, OSError) and error.errno in _PATH_ERRORS and error.filename:
        remedy = "Choose another path, or change its permissions."
        return InputError(f"Cannot use {error.filename}: {error.strerror}. {remedy}")
    torch_error = getattr(sys.modules.get("torch"), "OutOfMemoryError", MemoryError)
    # torch has no class for the CPU allocator, NCCL's memory, determinism or a lost gloo peer.
    is_out_of_memory = re.search("allocate memory|bad_alloc|(?i:cuda).*out of memory", str(error))
    if isinstance(error, (MemoryError, torch_error)) or is_out_of_memory:
        return RunFailed(
            f"{source} ran out of memory. The last checkpoint is whole. Resume with a lower "
            "eval.batch_size or train.workers, or start again with more train.shards."
        )
    if found := re.match("(.+?) does not have a deterministic implementation", str(error)):
        return InputError(
            f"The operation {found[1]} has no deterministic kernel on this device, so the run "
            "cannot be exact. Set train.exact=false, or replace the operation.",
            "train.exact",
        )
    if found := re.match(r"DataLoader worker \(pid.*?\) (.*?)\.?(?: Details|\s*$|\. )", str(error)):
        return RunFailed(
            f"A loader worker of {source} {found[1]}. If nobody ended it, memory ran out, or "
            "/dev/shm did: lower train.workers. With train.workers=0 a crash shows its place."
        )
    if isinstance(error, SystemExit):
        return RunFailed(exit_message(source, error.code or 0))
    if re.search("gloo.*Connection (closed|reset) by peer", str(error)):
        return RunFailed(f"{source} lost contact with another rank, whose output has the cause.")
    trace = "".join(traceback.format_exception(error))[-_MAX_TRACEBACK_LENGTH:]
    if re.search("to be on the same device|and weight type .* should be the same", str(error)):
        trace += "Make tensors with device=, or in a script move them to settings.device."
    return RunFailed(f"{source} failed:\n{trace.rstrip()}")
