"""Starting a run's ranks on this machine, and ending them all when one fails or stalls."""

import faulthandler
import os
import signal
import socket
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing, suppress

from expframe.config.resolve import ResolvedConfig
from expframe.distributed.heartbeat import Heartbeat
from expframe.errors import BadStep, InputError, Interrupted, RunFailed
from expframe.launch.cluster import RankInfo
from expframe.launch.process import POLL_SECONDS, ChildProcess, StopSignals, import_before_fork
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.utils.signals import STOP_SIGNALS
from expframe.utils.system import restrict_visible_gpus, signal_main_thread, usable_cores

_GRACE_SECONDS = 0.3
_DUMP_SECONDS = 5.0  # a rank that waits for a dead disk never answers


class _Rank(ChildProcess):
    def __init__(
        self, config: ResolvedConfig, folder: RunFolder, info: RankInfo, command: Sequence[str]
    ) -> None:
        self.heartbeat = Heartbeat.shared_with_children()
        self.stack_dump = tempfile.TemporaryFile()  # noqa: SIM115

        def run() -> None:
            from expframe.launch.worker import run_rank  # imports torch

            for number in STOP_SIGNALS:
                signal.signal(number, lambda received, _: self.heartbeat.request_stop(received))
            faulthandler.register(signal.SIGUSR2, self.stack_dump)  # sent on a stall
            run_rank(config, folder, info, self.heartbeat, command)

        super().__init__(f"rank {info.rank}", run)
        log.debug("%s is process %d", self.name, self.pid)

    def has_begun_dump(self) -> bool:
        return os.fstat(self.stack_dump.fileno()).st_size > 0

    def close(self) -> None:
        self.kill()
        self.stack_dump.close()


def supervise(
    config: ResolvedConfig, folder: RunFolder, external: RankInfo | None, command: Sequence[str]
) -> None:
    """Returns when every rank has finished, or raises the first error once no restart is left.
    Under torchrun or srun it starts only the `external` rank, and otherwise all of them."""
    restrict_visible_gpus(config.cuda.devices)
    with StopSignals() as stop:
        preload_timm = not external and config.ranks > usable_cores()  # or they would queue
        import_before_fork(preload_timm, config.parallel.is_model_sharded)
        for restarts_left in reversed(range(config.launch.restarts + 1)):
            try:
                with ExitStack() as cleanup:
                    ranks = [
                        cleanup.enter_context(closing(_Rank(config, folder, info, command)))
                        for info in ([external] if external else _local_ranks(config, cleanup))
                    ]
                    _watch(ranks, config.launch.timeout, folder, stop)
                return
            except RunFailed as error:
                if isinstance(error, BadStep) or not restarts_left or stop.received:
                    raise
                log.warning("%s\nRestarting from the last checkpoint.", error)


def _local_ranks(config: ResolvedConfig, cleanup: ExitStack) -> list[RankInfo]:
    size, host, port = config.ranks, config.parallel.host or "127.0.0.1", config.parallel.port or 0
    if size == 1:
        return [RankInfo.alone()]
    try:
        server = cleanup.enter_context(socket.create_server((host, port)))
    except OSError as error:
        raise InputError(
            f"Cannot listen on {host}:{port}: {error.strerror}. "
            "Change parallel.host or parallel.port, or leave them unset."
        ) from None
    port = server.getsockname()[1]
    return [RankInfo(rank, size, rank, size, host, port, server.fileno()) for rank in range(size)]


def _watch(ranks: list[_Rank], timeout: float | None, folder: RunFolder, stop: StopSignals) -> None:
    beats, idle_seconds, is_stopping = 0, 0.0, False
    while _alive(ranks):
        if any(rank.error() for rank in ranks):
            # The rank that failed first may not be the first to exit.
            deadline = time.monotonic() + _GRACE_SECONDS
            while time.monotonic() < deadline and _alive(ranks):
                time.sleep(POLL_SECONDS)
            break
        is_ready_to_save = any(rank.heartbeat.is_ready_to_save for rank in ranks)
        if stop.ctrl_c_count > 1 or (stop.received and not is_ready_to_save):
            raise Interrupted(stop.received)
        if stop.received and not is_stopping:
            is_stopping = True
            log.info("Stopping after this step. A second Ctrl-C stops at once, without saving.")
            for rank in ranks:
                rank.heartbeat.request_stop(stop.received)

        # Counting polls, not reading the clock: a job suspended with Ctrl-Z has not stalled.
        time.sleep(POLL_SECONDS)
        before, beats = beats, sum(rank.heartbeat.beats for rank in ranks)
        idle_seconds = idle_seconds + POLL_SECONDS if beats == before else 0.0
        if timeout is not None and idle_seconds > timeout:
            raise _diagnose_stall(_alive(ranks), timeout, folder)
    # A rank that died without raising sorts first, before the errors that its death caused.
    for rank in sorted(ranks, key=lambda rank: rank.raised_at.value):
        if error := rank.error():
            raise error


def _alive(ranks: list[_Rank]) -> list[_Rank]:
    return [rank for rank in ranks if rank.is_alive()]


def _diagnose_stall(ranks: list[_Rank], timeout: float, folder: RunFolder) -> RunFailed:
    suspended = [f"{rank.name} is suspended" for rank in ranks if rank.is_suspended()]
    stuck = [f"{rank.name} is stuck" for rank in ranks if not rank.heartbeat.is_waiting]
    cause = ", ".join(suspended or stuck) or "every rank on this machine is waiting for another"
    _dump_stacks(ranks)
    with suppress(OSError), folder.stacks_file.open("ab") as file:
        for rank in ranks:
            rank.stack_dump.seek(0)
            file.write(f"== {rank.name}, {time.ctime()}\n".encode() + rank.stack_dump.read())
    return RunFailed(
        f"No progress for {timeout:g} s: {cause}. The stacks are in {folder.stacks_file}.\n"
        "If the work is only slow, raise launch.timeout."
    )


def _dump_stacks(ranks: list[_Rank]) -> None:
    for rank in _alive(ranks):
        signal_main_thread(rank.pid, signal.SIGUSR2)
    for rank in ranks:  # only now, since a rank that wakes lets the others go on
        rank.send_signal(signal.SIGCONT)
    deadline = time.monotonic() + _DUMP_SECONDS
    while time.monotonic() < deadline and not all(rank.has_begun_dump() for rank in _alive(ranks)):
        time.sleep(POLL_SECONDS)
    time.sleep(_GRACE_SECONDS)
