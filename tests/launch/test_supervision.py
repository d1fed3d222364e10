"""Signals, dead ranks and stalls. Each test also sees that no process is left."""

import os
import signal
import sys

import pytest
from harness import (
    TINY,
    checkpoints_of,
    logged,
    outcome_of,
    rank_pids,
    result_of,
    strike,
    wait_until,
)

RECIPE = [*TINY, "train.shards=4", "ranks=2", "train.workers=1", "hydra.run.dir=run"]


def ended(command, status):
    command.wait(status)
    wait_until(lambda: not command.processes(), timeout=10)
    return command.output


@pytest.mark.parametrize(
    ("number", "target"),
    [
        (signal.SIGTERM, "supervisor"),
        (signal.SIGTERM, "everyone"),
        (signal.SIGUSR1, "everyone"),
        (signal.SIGUSR1, "one rank"),
        (signal.SIGINT, "everyone"),
    ],
)
def test_a_signal_stops_all_ranks_at_one_step(start, cli, tmp_path, unbroken, number, target):
    command, run = start(*RECIPE, *strike(2, "await_go")), tmp_path / "run"
    wait_until((run / "struck").exists)
    pids = {"supervisor": command.pid, "everyone": -command.pid, "one rank": rank_pids(run)[0]}
    os.kill(pids[target], number)
    if target != "one rank":
        wait_until(lambda: "Stopping after this step" in command.output)
    (run / "go").touch()
    output = ended(command, 128 + number)
    assert f"expframe resume {run}" in output
    assert "Traceback" not in output
    assert (result_of(run)["status"], result_of(run)["steps"]) == ("interrupted", 3)
    assert "Resuming after step 3" in cli("resume", run)
    assert outcome_of(run) == outcome_of(unbroken)
    assert logged(run) == logged(unbroken)


def test_an_interrupted_evaluation_is_done_after_the_resume(start, cli, tmp_path, unbroken):
    command, run = start(*RECIPE, *strike(5, "await_go")), tmp_path / "run"
    wait_until((run / "struck").exists)
    os.kill(rank_pids(run)[0], signal.SIGTERM)
    (run / "go").touch()
    ended(command, 128 + signal.SIGTERM)
    assert (result_of(run)["steps"], result_of(run)["history"]) == (5, [])
    cli("resume", run)
    assert outcome_of(run) == outcome_of(unbroken)
    assert logged(run) == logged(unbroken)


def test_a_second_ctrl_c_stops_at_once(start, tmp_path):
    command = start(*RECIPE, *strike(2, "hang"))
    wait_until((tmp_path / "run/struck").exists)
    os.killpg(command.pid, signal.SIGINT)
    wait_until(lambda: "A second Ctrl-C" in command.output)
    assert not command.has_ended()
    os.killpg(command.pid, signal.SIGINT)
    ended(command, 130)
    assert result_of(tmp_path / "run")["status"] == "interrupted"


@pytest.mark.parametrize("rank", [0, 3])
def test_a_killed_rank_is_named(start, tmp_path, rank):
    output = ended(start(*RECIPE, "ranks=4", *strike(2, "kill_rank", rank)), 1)
    assert f"error: rank {rank} (pid {rank_pids(tmp_path / 'run')[rank]}) was killed by" in output
    assert "Traceback" not in output
    assert result_of(tmp_path / "run")["status"] == "failed"


def test_only_the_first_cause_is_reported(start, tmp_path):
    output = ended(start(*RECIPE, "ranks=4", *strike(2, "fail", rank=2)), 1)
    assert "error: rank 2 failed" in output
    assert output.count("Traceback") == 1
    assert output.rstrip().endswith("KeyError: 'the first cause'")
    assert "the first cause" in (tmp_path / "run/run.log").read_text()


@pytest.mark.parametrize(("action", "message"), [("suspend", "suspended"), ("hang", "stuck")])
@pytest.mark.long
def test_a_stall_ends_the_run_with_the_rank_and_its_stack(start, tmp_path, action, message):
    fault = [*strike(2, action, rank=1), "launch.timeout=8", "log.trace=false"]
    output = ended(start(*RECIPE, *fault), 1)
    assert f"No progress for 8 s: rank 1 is {message}." in output
    first, second = (tmp_path / "run/stacks.txt").read_text().split("== rank 1")
    assert f"in {action}" in second.partition("Current thread")[2].splitlines()[1]
    assert "in ordered_sum" in first


def test_a_restart_goes_on_from_the_last_checkpoint(start, tmp_path, unbroken):
    output = ended(start(*RECIPE, *strike(7, "kill_rank", rank=1), "launch.restarts=1"), 0)
    assert "Resuming after step 5" in output
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)


def test_no_process_outlives_a_killed_supervisor(start, tmp_path):
    command = start(*RECIPE, *strike(2, "hang"))
    wait_until((tmp_path / "run/struck").exists)
    assert len(command.processes()) == 7  # two ranks, with a worker for each of two splits
    os.kill(command.pid, signal.SIGKILL)
    ended(command, -signal.SIGKILL)


@pytest.mark.parametrize(
    ("action", "message"),
    [("exhaust_memory", "ran out of memory"), ("fill_disk", "Free some space")],
)
def test_an_exhausted_machine_is_reported_plainly(start, cli, tmp_path, unbroken, action, message):
    output = ended(start(*RECIPE, "train.workers=0", *strike(7, action)), 1)
    assert message in output
    assert "Traceback" not in output
    assert "-00000005-" in checkpoints_of(tmp_path / "run")[-1].name
    cli("resume", "run")
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)


def test_what_a_users_code_leaves_open_is_closed(start, tmp_path):
    ended(start(*RECIPE, "+callbacks.careless._target_=parts.Careless"), 0)
    assert (tmp_path / "run/steps.txt").read_text().split() == [str(n) for n in range(1, 11)]


def test_ranks_that_drift_apart_do_not_complete(start):
    assert "ended with different weights" in ended(start(*RECIPE, *strike(2, "nudge_weights")), 1)


@pytest.mark.long
def test_preloading_leaves_cuda_and_threads_alone_so_that_forking_is_safe(cli):
    script = (
        "import threading, torch\n"
        "torch._C._cuda_getDeviceCount = torch._C._cuda_init = lambda: exit('touched CUDA')\n"
        "from expframe.launch.process import import_before_fork\n"
        "import_before_fork()\n"
        "assert threading.active_count() == 1\n"
    )
    cli("-c", script, launcher=[sys.executable])
