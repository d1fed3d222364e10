"""A rank in the command's own process, where a debugger or a profiler can reach it."""

import os
import signal
import threading
from collections.abc import Callable, Sequence

from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import Config
from expframe.distributed.heartbeat import Heartbeat
from expframe.errors import ExpframeError, InputError, Interrupted
from expframe.launch.cluster import RankInfo, has_external_launcher
from expframe.launch.failures import explain_error
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.utils.signals import STOP_SIGNALS
from expframe.utils.system import can_fork, restrict_visible_gpus

RankFunction = Callable[[ResolvedConfig, RunFolder, RankInfo, Heartbeat, Sequence[str]], None]


class _StoppedAtOnce(BaseException):
    """Like `KeyboardInterrupt`, it passes through a user's `except Exception`."""


def is_inline(config: Config) -> bool:
    return config.launch.inline or not can_fork()


def require_one_process(config: Config) -> None:
    cause = "With launch.inline=true" if config.launch.inline else "Off Linux"
    if config.launch.restarts:
        key = "launch.restarts"
        raise InputError(f"{cause}, a run has no supervisor to restart it. Set {key}=0.", key)
    if config.ranks > 1 and not has_external_launcher():
        raise InputError(
            f"{cause}, a run is one process. Set ranks=1, and train.shards={config.ranks} for the "
            "same result.",
            "ranks",
        )


def run_inline(
    config: ResolvedConfig,
    folder: RunFolder,
    external: RankInfo | None,
    command: Sequence[str],
    in_place_of_rank: RankFunction | None = None,
) -> None:
    """Ends as `supervise` does, on signals and errors alike."""
    restrict_visible_gpus(config.cuda.devices)
    heartbeat, pid = Heartbeat(), os.getpid()

    def on_stop_signal(number: int, frame: object) -> None:
        if os.getpid() != pid:  # a fork of the user's
            return
        is_second_ctrl_c = number == heartbeat.stop_signal == signal.SIGINT
        heartbeat.request_stop(number)
        if is_second_ctrl_c or not heartbeat.is_ready_to_save:
            raise _StoppedAtOnce

    numbers = STOP_SIGNALS if threading.current_thread() is threading.main_thread() else ()
    handlers = {number: signal.signal(number, on_stop_signal) for number in numbers}
    try:
        from expframe.launch.worker import run_rank  # imports torch

        run = in_place_of_rank or run_rank
        run(config, folder, external or RankInfo.alone(), heartbeat, command)
    except _StoppedAtOnce:
        raise Interrupted(heartbeat.stop_signal) from None
    except ExpframeError:
        raise
    except (Exception, SystemExit) as error:
        log.debug("The run stopped here:", exc_info=error)
        raise explain_error(error, "The run") from error
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
