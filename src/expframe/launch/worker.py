"""The life of one rank: signals, the process group, then the experiment."""

import faulthandler
import logging
import os
import signal
import socket
import time
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from expframe.config.resolve import ResolvedConfig
from expframe.data.io.images import enable_image_cache as keep_decoded_images
from expframe.distributed.group import NO_TIMEOUT, Group
from expframe.distributed.heartbeat import Heartbeat
from expframe.gate.comparable import require_comparable
from expframe.launch.cluster import RankInfo
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.utils.system import STOP_SIGNALS, end_forks_with_this_process, keep_freed_memory
from expframe.workflows.device_setup import set_up_device
from expframe.workflows.train import run_workflow


def run_rank(
    config: ResolvedConfig,
    folder: RunFolder,
    rank_info: RankInfo,
    heartbeat: Heartbeat,
    stacks: int,
    command: Sequence[str],
) -> None:
    """`stacks` is the file descriptor to which SIGUSR2 dumps this process's stacks."""
    for number in STOP_SIGNALS:
        signal.signal(number, lambda heard, _: heartbeat.request_stop(heard))
    faulthandler.register(signal.SIGUSR2, stacks)
    faulthandler.enable()
    keep_freed_memory(not config.parallel.is_model_sharded)
    end_forks_with_this_process()
    keep_decoded_images(config.data.cache_mb / rank_info.neighbours)
    if rank_info.rank > 0:
        log.setLevel(logging.ERROR)  # all ranks would say the same
    group = _join(config, rank_info, set_up_device(config, rank_info.local_rank), heartbeat)
    # Another machine may have resolved the seed or the threads differently.
    config = group.run_on_main(lambda: config)
    torch.set_num_threads(config.train.threads)
    run_workflow(config, folder, group, command, partial(require_comparable, config))


def _join(
    config: ResolvedConfig, rank_info: RankInfo, device: torch.device, heartbeat: Heartbeat
) -> Group:
    if rank_info.size == 1 and not config.parallel.is_model_sharded:
        return Group(device=device, heartbeat=heartbeat)
    backend: str = config.parallel.backend
    if backend == "auto":
        backend = "nccl" if device.type == "cuda" else "gloo"
    if rank_info.size == 1 or (rank_info.host == "127.0.0.1" and rank_info.listener is not None):
        # gloo would go by the host's name, and so listen on the network or fail to resolve it.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    with heartbeat.waiting_for_others():
        dist.init_process_group(
            backend,
            store=_store(rank_info),
            rank=rank_info.rank,
            world_size=rank_info.size,
            timeout=NO_TIMEOUT,
        )
        cpu_group: Any = (
            None if backend == "gloo" else dist.new_group(backend="gloo", timeout=NO_TIMEOUT)
        )
    return Group(rank_info.rank, rank_info.size, device, heartbeat, cpu_group)


def _store(rank_info: RankInfo) -> dist.Store:
    if rank_info.size == 1:
        return dist.HashStore()
    if rank_info.listener is not None:
        is_host = rank_info.rank == 0
        listener = rank_info.listener if is_host else None
        return dist.TCPStore(
            rank_info.host,
            rank_info.port,
            rank_info.size,
            is_host,
            NO_TIMEOUT,
            master_listen_fd=listener,
        )
    host = f"[{rank_info.host}]" if ":" in rank_info.host else rank_info.host
    url = f"tcp://{host}:{rank_info.port}"
    store: dist.Store = next(
        dist.rendezvous(url, rank_info.rank, rank_info.size, timeout=NO_TIMEOUT)
    )[0]
    return dist.PrefixStore(_agree_on_attempt(store, rank_info), store)


def _agree_on_attempt(store: dist.Store, rank_info: RankInfo) -> str:
    """A name that only the ranks now alive share. torchrun's store outlasts a restart, with the
    dead ranks' addresses still in it, and its count of restarts differs between machines."""
    own = uuid.uuid4().hex
    if rank_info.rank > 0:
        store.set(f"expframe/caller/{rank_info.rank}", own)
        attempt = store.get(f"expframe/answer/{own}").decode()
        store.add(f"expframe/joined/{attempt}", 1)
        return attempt
    while store.add(f"expframe/joined/{own}", 0) < rank_info.size - 1:
        for rank in range(
            1, rank_info.size
        ):  # until a rank calls, this answers its dead forerunner
            store.set(f"expframe/answer/{store.get(f'expframe/caller/{rank}').decode()}", own)
        time.sleep(0.05)
    return own
