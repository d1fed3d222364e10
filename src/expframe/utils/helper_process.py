"""Calls in a process of their own. A network library's threads draw from Python's global generator,
as for the pause before a retry, and in a rank that would change a sample's augmentation."""

import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable
from functools import cache
from multiprocessing.connection import Connection, Pipe
from typing import Any

_starting = threading.Lock()


def call_in_helper(
    function: Callable[..., object], arguments: tuple[Any, ...], on_wait: Callable[[], None]
) -> None:
    """Any thread may call it, and so may a forked worker. If the helper has died, it raises
    `ConnectionError`, and the next call starts another."""
    ours, theirs = Pipe()
    with ours:
        try:
            with theirs:
                socket.send_fds(_helper()[0], [b"?"], [theirs.fileno()])
            ours.send((function, arguments))
            while not ours.poll(1):
                on_wait()
            error = ours.recv()
        except (EOFError, ConnectionError):
            _start.cache_clear()
            raise ConnectionError("the process that downloads has ended") from None
    if error is not None:
        raise error


def _helper() -> tuple[socket.socket, subprocess.Popen[bytes]]:
    with _starting:
        return _start()


@cache
def _start() -> tuple[socket.socket, subprocess.Popen[bytes]]:
    ours, theirs = socket.socketpair()
    with theirs:  # in a session of its own, it is spared the signals that ask a run to stop
        command = [sys.executable, "-P", "-m", __name__]
        return ours, subprocess.Popen(command, stdin=theirs.fileno(), start_new_session=True)


def _serve(requests: socket.socket) -> None:
    """It ends with the last process that could call it."""
    while descriptors := socket.recv_fds(requests, 1, 1)[1]:
        threading.Thread(target=_answer, args=[Connection(descriptors[0])], daemon=True).start()
    os._exit(0)


def _answer(caller: Connection) -> None:
    with caller:
        try:
            function, arguments = caller.recv()
            function(*arguments)
        except Exception as error:
            caller.send(error)
        else:
            caller.send(None)


os.register_at_fork(
    before=_starting.acquire, after_in_parent=_starting.release, after_in_child=_starting.release
)

if __name__ == "__main__":
    _serve(socket.socket(fileno=0))
