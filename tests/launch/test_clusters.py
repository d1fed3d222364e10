"""torchrun and Slurm."""

import os
import shutil
import socket
import subprocess
import sys

import pytest
from harness import TINY, logged, outcome_of, result_of, strike, wait_until

from expframe.utils.system import usable_cores

TORCHRUN = [sys.executable, "-m", "torch.distributed.run"]
RECIPE = [*TINY, "train.shards=4", "hydra.run.dir=run"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def nodes():
    """(command prefix, address, interface) for two network namespaces on one wire, or for
    loopback twice where namespaces cannot be made."""
    names = [f"expframe{os.getpid()}{letter}" for letter in "ab"]
    commands = [f"netns add {name}" for name in names]
    commands += [f"link add wire netns {names[0]} type veth peer name wire netns {names[1]}"]
    for number, name in enumerate(names, 1):
        commands += [f"-n {name} addr add 10.77.0.{number}/24 dev wire"]
        commands += [f"-n {name} link set {interface} up" for interface in ("wire", "lo")]

    def ip(command):
        return subprocess.run(["ip", *command.split()], capture_output=True).returncode == 0

    has_ip = shutil.which("ip") is not None
    if has_ip and all(map(ip, commands)):
        print("nodes: network namespaces")
        yield [(["ip", "netns", "exec", n], f"10.77.0.{i}", "wire") for i, n in enumerate(names, 1)]
    else:
        print("nodes: loopback")
        yield [([], "127.0.0.1", socket.if_indextoname(1))] * 2
    for name in names if has_ip else ():
        ip(f"netns delete {name}")


@pytest.mark.long
def test_two_nodes_survive_the_loss_of_one(start, tmp_path, nodes, unbroken):
    port, run = free_port(), tmp_path / "run"

    def start_node(number):
        prefix, address, interface = nodes[number]
        options = [
            *("--nnodes=2", "--nproc-per-node=1", "--max-restarts=3", f"--local-addr={address}"),
            *("--rdzv-backend=c10d", f"--rdzv-endpoint={nodes[0][1]}:{port}", "--rdzv-id=test"),
            f"--rdzv-conf=is_host={number == 0},keep_alive_interval=1",
        ]
        launcher = [*prefix, *TORCHRUN, *options, "-m", "expframe"]
        words = [*RECIPE, *strike(7, "await_go")]
        env = {"GLOO_SOCKET_IFNAME": interface, "TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"}
        return start(*words, launcher=launcher, env=env)

    first, second = start_node(0), start_node(1)
    wait_until(lambda: (run / "struck").exists() or first.has_ended())
    second.kill_all()
    (run / "go").touch()
    replacement = start_node(1)
    output = first.wait().output + replacement.wait().output
    assert "Resuming after step 5" in output
    assert result_of(run)["ranks"] == 2
    assert outcome_of(run) == outcome_of(unbroken)
    assert logged(run) == logged(unbroken)


@pytest.mark.long
def test_torchrun_restarts_a_killed_rank(cli, tmp_path, unbroken):
    options = ["--standalone", "--local-addr=127.0.0.1", "--nproc-per-node=2", "--max-restarts=1"]
    launcher = [*TORCHRUN, *options, "-m", "expframe"]
    output = cli(*RECIPE, *strike(7, "kill_rank", rank=1), launcher=launcher)
    assert "rank 1 (pid" in output
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)


def slurm_task(rank):
    """The variables that srun gives one task of a step."""
    return {
        "SLURM_JOB_ID": "7",
        "SLURM_STEP_ID": "0",
        "SLURM_STEP_NUM_TASKS": "2",
        "SLURM_STEP_NUM_NODES": "1",
        "SLURM_STEP_NODELIST": "localhost",
        "SLURM_PROCID": str(rank),
        "SLURM_LOCALID": str(rank),
    }


def test_the_tasks_of_a_slurm_step_become_ranks(start, tmp_path, unbroken):
    words = [*RECIPE, f"parallel.port={free_port()}"]
    tasks = [start(*words, env=slurm_task(rank)) for rank in (0, 1)]
    assert ["Folder:" in task.wait().output for task in tasks] == [True, False]
    assert result_of(tmp_path / "run")["ranks"] == 2
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)


def test_a_cluster_job_must_name_its_folder(cli):
    assert "Pass hydra.run.dir=FOLDER" in cli(*TINY, env=slurm_task(0), status=2)


def test_local_ranks_meet_where_they_are_told(cli, train):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = ["parallel.host=127.0.0.1", f"parallel.port={taken.getsockname()[1]}", "ranks=2"]
        assert "Cannot listen on 127.0.0.1" in cli(*TINY, *address, status=2)
    train("run", *address, "parallel.backend=gloo")


@pytest.mark.long
def test_without_flock_a_lease_keeps_a_second_process_out(start, cli, tmp_path, unbroken):
    words, lustre = [*RECIPE, *strike(7, "await_go")], "on_devices:take_flock_away"
    first = start(*words, prelude=lustre)
    wait_until((tmp_path / "run/struck").exists)
    assert "Another process is writing" in cli(*words, status=2, prelude=lustre)
    first.kill_all()
    assert "Resuming after step 5" in cli(*words, prelude=lustre)
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"cpu.max": "100000 100000"}, 1),
        ({"cpu.max": "max 100000"}, None),
        ({"cpu/cpu.cfs_quota_us": "150000", "cpu/cpu.cfs_period_us": "100000"}, 1),
        ({"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_quota_limits_the_cores(tmp_path, files, expected):
    (tmp_path / "cpu").mkdir()
    for name, text in files.items():
        (tmp_path / name).write_text(f"{text}\n")
    assert usable_cores(tmp_path) == (expected or len(os.sched_getaffinity(0)))
