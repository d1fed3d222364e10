"""This process's place in a job that torchrun or Slurm's srun has started."""

import math
import os
import subprocess
from dataclasses import dataclass

from expframe.config.schema import Parallel
from expframe.errors import InputError
from expframe.utils.system import usable_cores


@dataclass(frozen=True)
class RankInfo:
    rank: int
    size: int
    local_rank: int
    neighbours: int
    """How many ranks, this one included, share the cores that this process may use."""
    host: str
    port: int
    listener: int | None = None
    """A socket already bound to `port`, so that no other process can take a free port first."""


def is_external() -> bool:
    return _is_torchrun() or _is_srun()


def external_rank(parallel: Parallel) -> RankInfo | None:
    """None unless a launcher has started this process as one rank of a job."""
    env = os.environ
    if _is_torchrun():
        return RankInfo(
            rank=int(env["RANK"]),
            size=int(env["WORLD_SIZE"]),
            local_rank=int(env["LOCAL_RANK"]),
            neighbours=int(env.get("LOCAL_WORLD_SIZE", 1)),
            host=parallel.host or env["MASTER_ADDR"],
            port=parallel.port or int(env["MASTER_PORT"]),
        )
    if _is_srun():
        size = int(env["SLURM_STEP_NUM_TASKS"])
        has_own_cores = usable_cores() <= int(env.get("SLURM_CPUS_PER_TASK", 1))
        # Steps that share a node must not share a port; the range lies below the ephemeral ports.
        own_port = 15000 + (int(env["SLURM_JOB_ID"]) * 101 + int(env["SLURM_STEP_ID"])) % 15000
        return RankInfo(
            rank=int(env["SLURM_PROCID"]),
            size=size,
            local_rank=int(env["SLURM_LOCALID"]),
            neighbours=1 if has_own_cores else math.ceil(size / int(env["SLURM_STEP_NUM_NODES"])),
            host=parallel.host or env.get("MASTER_ADDR") or _first_node(env["SLURM_STEP_NODELIST"]),
            port=parallel.port or int(env.get("MASTER_PORT", own_port)),
        )
    return None


def _is_torchrun() -> bool:
    return {"RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()


def _is_srun() -> bool:
    """A batch script's own shell is no step, and a step of one task may start ranks itself."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def _first_node(node_list: str) -> str:
    if "[" not in node_list:
        return node_list.split(",")[0]
    try:
        command = ["scontrol", "show", "hostnames", node_list]
        return subprocess.run(command, capture_output=True, check=True, text=True).stdout.split()[0]
    except (OSError, subprocess.CalledProcessError) as error:
        raise InputError(
            f"Cannot expand the nodes {node_list} ({error}). Set parallel.host to the first."
        ) from None
