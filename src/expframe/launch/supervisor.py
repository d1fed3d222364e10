"""Starting a run's ranks on this machine, and ending them all when one fails or stalls."""

import logging
import signal
import socket
import tempfile
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import IO

from expframe.config.resolve import ResolvedConfig
from expframe.distributed.heartbeat import Heartbeat
from expframe.errors import InputError, Interrupted, RunFailed
from expframe.launch.cluster import RankInfo
from expframe.launch.process import Child
from expframe.launch.stop import StopRequest
from expframe.runs.folder import RunFolder

log = logging.getLogger(__name__)

_POLL_SECONDS = 0.02
_GRACE_SECONDS = 0.3


@dataclass(frozen=True)
class _Rank:
    process: Child
    heartbeat: Heartbeat
    stacks: IO[bytes]


def supervise(
    config: ResolvedConfig,
    folder: RunFolder,
    rank_info: RankInfo | None,
    stop: StopRequest,
    command: Sequence[str],
) -> None:
    """Returns when every rank has finished, or raises the first cause. `rank_info` is this
    process's place under torchrun or srun; without one, all ranks are local."""
    from expframe.launch.worker import run_rank  # imports torch

    ranks = []
    with ExitStack() as stack:
        for own in [rank_info] if rank_info else stack.enter_context(_local_ranks(config)):
            heartbeat, stacks = Heartbeat(), stack.enter_context(tempfile.TemporaryFile())
            work = partial(run_rank, config, folder, own, heartbeat, stacks.fileno(), command)
            process = Child(f"rank {own.rank}", work)
            stack.callback(process.kill)
            ranks.append(_Rank(process, heartbeat, stacks))
            log.debug("%s is process %d", process.name, process.pid)
        _watch(ranks, config.launch.timeout, folder, stop)


@contextmanager
def _local_ranks(config: ResolvedConfig) -> Iterator[list[RankInfo]]:
    size, host, port = config.ranks, config.parallel.host or "127.0.0.1", config.parallel.port or 0
    if size == 1:
        yield [RankInfo(0, 1, 0, 1, host, port)]
        return
    try:
        listener = socket.create_server((host, port))
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. "
            "Change parallel.host or parallel.port, or leave them unset."
        ) from None
    with listener:
        port = listener.getsockname()[1]
        yield [
            RankInfo(rank, size, rank, size, host, port, listener.fileno()) for rank in range(size)
        ]


def _watch(
    ranks: Sequence[_Rank], timeout: float | None, folder: RunFolder, stop: StopRequest
) -> None:
    beats, idle_seconds, is_stopping = 0, 0.0, False
    while not all([rank.process.has_ended() for rank in ranks]):  # noqa: C419 (polls each)
        if any(rank.process.exit_code for rank in ranks):
            _let_end(ranks)
            break
        if stop.is_urgent or (
            stop.signal_number and not any(r.heartbeat.is_training for r in ranks)
        ):
            raise Interrupted(stop.signal_number)
        if stop.signal_number and not is_stopping:
            is_stopping = True
            log.info("Stopping after this step. A second Ctrl-C stops at once, without saving.")
            for rank in ranks:
                rank.heartbeat.request_stop(stop.signal_number)

        # Counting polls, not reading the clock: a job suspended with Ctrl-Z has not stalled.
        time.sleep(_POLL_SECONDS)
        before, beats = beats, sum(rank.heartbeat.beats for rank in ranks)
        idle_seconds = idle_seconds + _POLL_SECONDS if beats == before else 0.0
        if timeout is not None and idle_seconds > timeout:
            raise _stall(ranks, timeout, folder)
    if failures := [failure for rank in ranks if (failure := rank.process.failure())]:
        raise min(failures, key=lambda failure: failure[0])[1]


def _let_end(ranks: Sequence[_Rank]) -> None:
    """The rank that failed first may not be the first to be gone."""
    deadline = time.monotonic() + _GRACE_SECONDS
    while time.monotonic() < deadline and not all([r.process.has_ended() for r in ranks]):  # noqa: C419
        time.sleep(_POLL_SECONDS)


def _stall(ranks: Sequence[_Rank], timeout: float, folder: RunFolder) -> RunFailed:
    alive = [rank for rank in ranks if not rank.process.has_ended()]
    suspended = [f"{r.process.name} is suspended" for r in alive if r.process.is_suspended()]
    busy = [f"{r.process.name} is stuck" for r in alive if not r.heartbeat.is_waiting]
    cause = ", ".join(suspended or busy) or "every rank on this machine is waiting for another"
    for rank in alive:
        rank.process.send(signal.SIGUSR2)
        rank.process.send(signal.SIGCONT)  # a suspended rank dumps its stacks as it wakes
    time.sleep(_GRACE_SECONDS)
    with suppress(OSError), folder.stacks_file.open("ab") as file:
        for rank in alive:
            rank.stacks.seek(0)
            file.write(f"== {rank.process.name}, {time.ctime()}\n".encode() + rank.stacks.read())
    return RunFailed(
        f"No progress for {timeout:g} s: {cause}. The stacks are in {folder.stacks_file}.\n"
        "If the work is only slow, raise launch.timeout."
    )
