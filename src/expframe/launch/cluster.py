"""This process's rank in a job that torchrun or Slurm's srun has started."""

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
    world_size: int
    local_rank: int
    ranks_sharing_cores: int  # this one included
    host: str
    port: int
    listen_fd: int | None = None  # already bound to `port`, so no other process can take it first

    @classmethod
    def alone(cls) -> "RankInfo":
        return cls(0, 1, 0, 1, host="127.0.0.1", port=0)


def has_external_launcher() -> bool:
    return _is_torchrun() or _is_srun()


def external_rank(parallel: Parallel) -> RankInfo | None:
    """None unless a launcher has started this process as one rank of a job."""
    env = os.environ
    if _is_torchrun():
        return RankInfo(
            rank=int(env["RANK"]),
            world_size=int(env["WORLD_SIZE"]),
            local_rank=int(env["LOCAL_RANK"]),
            ranks_sharing_cores=int(env.get("LOCAL_WORLD_SIZE", 1)),
            host=parallel.host or env["MASTER_ADDR"],
            port=parallel.port or int(env["MASTER_PORT"]),
        )
    if _is_srun():
        size, nodes = int(env["SLURM_STEP_NUM_TASKS"]), int(env["SLURM_STEP_NUM_NODES"])
        is_pinned = usable_cores() <= int(env.get("SLURM_CPUS_PER_TASK", 1))
        # Steps that share a node must not share a port; the range lies below the ephemeral ports.
        step_port = 15000 + (int(env["SLURM_JOB_ID"]) * 101 + int(env["SLURM_STEP_ID"])) % 15000
        return RankInfo(
            rank=int(env["SLURM_PROCID"]),
            world_size=size,
            local_rank=int(env["SLURM_LOCALID"]),
            ranks_sharing_cores=1 if is_pinned else math.ceil(size / nodes),
            host=parallel.host or env.get("MASTER_ADDR") or _first_node(env["SLURM_STEP_NODELIST"]),
            port=parallel.port or int(env.get("MASTER_PORT", step_port)),
        )
    return None


def _is_torchrun() -> bool:
    return {"RANK", "WORLD_SIZE", "LOCAL_RANK", "MASTER_ADDR", "MASTER_PORT"} <= os.environ.keys()


def _is_srun() -> bool:
    """A batch script's own shell is no step, and a step of one task may start ranks itself."""
    return int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1 and not _is_typed_into_a_step()


def _is_typed_into_a_step() -> bool:
    """Under `srun --pty bash` the task is the shell, and the other tasks have ended. A command
    typed there has the shell's variables and a terminal, but a process group of its own."""
    try:
        os.close(os.open(os.ctermid(), os.O_RDONLY))
    except OSError:
        return False
    return "SLURM_PTY_PORT" in os.environ and str(os.getpgrp()) != os.environ.get("SLURM_TASK_PID")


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
