"""One rank's process: it joins the process group and runs the workflow."""

import faulthandler
import logging
import os
import socket
import time
import uuid
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist

from expframe.config.hub_names import with_revisions
from expframe.config.paths import with_output_dir
from expframe.config.resolve import ResolvedConfig
from expframe.data.cache import cache
from expframe.distributed.group import NO_TIMEOUT, Group
from expframe.distributed.heartbeat import Heartbeat
from expframe.gate.comparable import require_usable_baseline
from expframe.launch.cluster import RankInfo
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.runs.identity_file import recorded_decay_rules
from expframe.utils.system import end_forks_with_this_process, tune_malloc
from expframe.workflows.device_setup import backend_for, set_up_device
from expframe.workflows.train import run_workflow


def run_rank(
    config: ResolvedConfig,
    folder: RunFolder,
    rank_info: RankInfo,
    heartbeat: Heartbeat,
    command: Sequence[str],
) -> None:
    faulthandler.enable()
    tune_malloc(keep_freed_memory=not config.parallel.is_model_sharded)
    end_forks_with_this_process()
    group = join_group(config, rank_info, heartbeat)
    config = agree_on_config(config, folder, group)
    run_workflow(config, folder, group, command, partial(require_usable_baseline, config))


def agree_on_config(config: ResolvedConfig, folder: RunFolder, group: Group) -> ResolvedConfig:
    """Another machine may have resolved the seed or the threads differently. A resumed run also
    keeps what it began with."""
    config = with_output_dir(group.broadcast_from_main(lambda: config), folder.path)
    result, decay_rules = group.broadcast_from_main(
        lambda: (folder.read_result(), recorded_decay_rules(folder))
    )
    config = with_revisions(config, result).with_metadata(decay_rules=decay_rules)
    torch.set_num_threads(config.train.threads)
    cache.open_shared(config.data.cache_mb)
    return config


def join_group(config: ResolvedConfig, info: RankInfo, heartbeat: Heartbeat) -> Group:
    """A process that is in torch's group already, as a caller of `expframe.fit` may be, stays."""
    if info.rank > 0:
        log.setLevel(logging.ERROR)  # all ranks would say the same
    device, size = set_up_device(config, info.local_rank), info.world_size
    if size == 1 and not config.parallel.is_model_sharded:
        return Group(device=device, heartbeat=heartbeat)
    backend = backend_for(config, device)
    if size == 1 or (info.host == "127.0.0.1" and info.listen_fd is not None):
        # gloo would go by the host's name, and so listen on the network or fail to resolve it.
        os.environ.setdefault("GLOO_SOCKET_IFNAME", socket.if_indextoname(1))
    with heartbeat.waiting_for_others():
        if not dist.is_initialized():
            store = _create_store(info)
            dist.init_process_group(
                backend, store=store, rank=info.rank, world_size=size, timeout=NO_TIMEOUT
            )
        cpu_group: Any = None
        if dist.get_backend() != "gloo":
            cpu_group = dist.new_group(backend="gloo", timeout=NO_TIMEOUT)
    return Group(info.rank, size, device, heartbeat, cpu_group)


def _create_store(info: RankInfo) -> dist.Store:
    host, size, is_master = info.host, info.world_size, info.rank == 0
    if size == 1:
        return dist.HashStore()
    if info.listen_fd is not None:
        fd = info.listen_fd if is_master else None
        return dist.TCPStore(host, info.port, size, is_master, NO_TIMEOUT, master_listen_fd=fd)
    url = f"tcp://[{host}]:{info.port}" if ":" in host else f"tcp://{host}:{info.port}"
    store, _, _ = next(dist.rendezvous(url, info.rank, size, timeout=NO_TIMEOUT))
    return dist.PrefixStore(_agree_on_prefix(store, info), store)


def _agree_on_prefix(store: dist.Store, info: RankInfo) -> str:
    """A key prefix that only the ranks now alive share. torchrun's store outlasts a restart, with
    the dead ranks' addresses still in it, and its count of restarts differs between machines."""
    token = uuid.uuid4().hex
    if info.rank > 0:
        store.set(f"expframe/caller/{info.rank}", token)
        prefix = store.get(f"expframe/answer/{token}").decode()
        store.add(f"expframe/joined/{prefix}", 1)
        return prefix
    # Rank 0 keeps answering, because a token that it reads may still be that of a dead rank.
    while store.add(f"expframe/joined/{token}", 0) < info.world_size - 1:
        for rank in range(1, info.world_size):
            store.set(f"expframe/answer/{store.get(f'expframe/caller/{rank}').decode()}", token)
        time.sleep(0.05)
    return token
