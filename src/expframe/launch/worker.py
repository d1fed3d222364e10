"""The life of one rank: signals, the process group, then the experiment."""

import faulthandler
import logging
import os
import signal
import socket
import time
import uuid
from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist

from expframe.config.schema import Config
from expframe.data.io.images import enable_image_cache as keep_decoded_images
from expframe.distributed.device import choose_device
from expframe.distributed.group import NEVER, Ranks
from expframe.distributed.heartbeat import Pulse
from expframe.launch.cluster import Seat
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.utils.system import STOP_SIGNALS, end_forks_with_this_process, keep_freed_memory
from expframe.workflows.train import run_experiment


def run_rank(
    config: Config, folder: RunFolder, seat: Seat, pulse: Pulse, stacks: int, command: Sequence[str]
) -> None:
    """`stacks` is the file descriptor to which SIGUSR2 dumps this process's stacks."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda heard, _: pulse.request_stop(heard))
    faulthandler.register(signal.SIGUSR2, stacks)
    faulthandler.enable()
    keep_freed_memory(not config.parallel.splits_model)
    end_forks_with_this_process()
    keep_decoded_images(config.data.cache_mb / seat.neighbours)
    if seat.rank > 0:
        log.setLevel(logging.ERROR)  # all ranks would say the same
    ranks = _join(config, seat, choose_device(config, seat.local_rank), pulse)
    # Another machine may have settled the seed or the threads differently.
    run_experiment(ranks.from_main(lambda: config), folder, ranks, command)


def _join(config: Config, seat: Seat, device: torch.device, pulse: Pulse) -> Ranks:
    if seat.size == 1 and not config.parallel.splits_model:
        return Ranks(device=device, pulse=pulse)
    backend: str = config.parallel.backend
    if backend == "auto":
        backend = "nccl" if device.type == "cuda" else "gloo"
    if seat.size == 1 or (seat.host == "127.0.0.1" and seat.listener is not None):
        # gloo would go by the host's name, and so listen on the network or fail to resolve it.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    with pulse.waiting_for_others():
        dist.init_process_group(
            backend, store=_store(seat), rank=seat.rank, world_size=seat.size, timeout=NEVER
        )
        control: Any = None if backend == "gloo" else dist.new_group(backend="gloo", timeout=NEVER)
    return Ranks(seat.rank, seat.size, device, pulse, control)


def _store(seat: Seat) -> dist.Store:
    if seat.size == 1:
        return dist.HashStore()
    if seat.listener is not None:
        is_host = seat.rank == 0
        listener = seat.listener if is_host else None
        return dist.TCPStore(
            seat.host, seat.port, seat.size, is_host, NEVER, master_listen_fd=listener
        )
    host = f"[{seat.host}]" if ":" in seat.host else seat.host
    url = f"tcp://{host}:{seat.port}"
    store: dist.Store = next(dist.rendezvous(url, seat.rank, seat.size, timeout=NEVER))[0]
    return dist.PrefixStore(_agree_on_attempt(store, seat), store)


def _agree_on_attempt(store: dist.Store, seat: Seat) -> str:
    """A name that only the ranks now alive share. torchrun's store outlasts a restart, with the
    dead ranks' addresses still in it, and its count of restarts differs between machines."""
    own = uuid.uuid4().hex
    if seat.rank > 0:
        store.set(f"expframe/caller/{seat.rank}", own)
        attempt = store.get(f"expframe/answer/{own}").decode()
        store.add(f"expframe/joined/{attempt}", 1)
        return attempt
    while store.add(f"expframe/joined/{own}", 0) < seat.size - 1:
        for rank in range(1, seat.size):  # until a rank calls, this answers its dead forerunner
            store.set(f"expframe/answer/{store.get(f'expframe/caller/{rank}').decode()}", own)
        time.sleep(0.05)
    return own
