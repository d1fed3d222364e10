import json
import os
import pty
import re
import signal
import statistics
import subprocess
from contextlib import suppress
from functools import partial

import pytest
from harness import EXPFRAME, TINY, has_logged_step, outcome_of, result_of, strike, wait_until

from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.sweeps import Search
from expframe.sweeps.optuna_search import OptunaSearch

SWEEP = ["-m", *TINY, "hydra.sweep.dir=sweep"]


def jobs_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_dir())


def stamps(folder):
    return {path: path.stat().st_mtime_ns for path in folder.rglob("*")}


@pytest.mark.long
def test_each_job_equals_the_same_run_alone(cli, train, tmp_path):
    output = cli(*SWEEP, "optimizer.lr=0.05,0.1", "seed=0,1", "ranks=2")
    assert jobs_in(tmp_path / "sweep") == ["0", "1", "2", "3"]
    grid = [[f"optimizer.lr={lr}", f"seed={seed}"] for lr in (0.05, 0.1) for seed in (0, 1)]
    rows = [line.split() for line in output.splitlines() if " done " in line]
    for number, overrides in enumerate(grid):
        alone = outcome_of(train(f"alone{number}", *overrides, "train.shards=2"))
        assert outcome_of(tmp_path / f"sweep/{number}") == alone
        assert rows[number][:5] == [
            str(number),
            *overrides,
            "done",
            f"{alone['metrics']['accuracy']:.4f}",
        ]


def test_a_mistake_in_any_job_stops_the_sweep_before_it_starts(cli, tmp_path):
    assert "train.epochs=-1 is impossible" in cli(*SWEEP, "train.epochs=1,-1", status=2)
    assert not (tmp_path / "sweep").exists()


def test_failures_show_as_they_happen_and_the_rest_go_on(cli, tmp_path):
    output = cli(
        *SWEEP, *strike(0, "fail"), "callbacks.fault.step=0,2,99,3,98", "launch.jobs=1", status=1
    )
    assert "These jobs failed: 1, 3." in output
    assert output.index("Job 1 failed") < output.index("Job 2:") < output.index("Job 3 failed")
    assert output.index("Job 3 failed") < output.index("Job 4:")
    statuses = [result_of(tmp_path / f"sweep/{number}")["status"] for number in range(5)]
    assert statuses == ["completed", "failed", "completed", "failed", "completed"]
    assert "KeyError: 'the first cause'" in (tmp_path / "sweep/3/run.log").read_text()


@pytest.mark.slow
def test_twelve_jobs_survive_three_kills(start, cli, tmp_path):
    grid = ["optimizer.lr=0.05,0.1,0.2", "seed=range(4)", "checkpoint.every_steps=3"]
    grid += ["launch.jobs=2", "train.epochs=1", "eval.at_start=false"]
    cli(*SWEEP, *grid, "hydra.sweep.dir=unbroken")
    finished = {}
    for number, words in [(2, [*SWEEP, *grid]), (6, ["resume", "sweep"]), (9, [*SWEEP, *grid])]:
        command = start(*words)
        wait_until(partial(has_logged_step, tmp_path / f"sweep/{number}", 4))
        os.kill(command.pid, signal.SIGKILL)
        wait_until(lambda: not command.processes())  # noqa: B023
        for job in (tmp_path / "sweep").glob("*/result.json"):
            if result_of(job.parent)["status"] == "completed":
                finished.setdefault(job.parent, stamps(job.parent))
    assert 0 < len(finished) < 12
    cli("resume", "sweep")
    assert {folder: stamps(folder) for folder in finished} == finished
    for number in range(12):
        assert outcome_of(tmp_path / f"sweep/{number}") == outcome_of(
            tmp_path / f"unbroken/{number}"
        )


@pytest.mark.long
def test_jobs_run_side_by_side_each_on_gpus_of_its_own(start, tmp_path):
    (listing := tmp_path / "bin/nvidia-smi").parent.mkdir()
    listing.write_text("#!/bin/sh\nfor n in 0 1 2 3; do echo GPU $n: Mock; done\n")
    listing.chmod(0o755)
    env = {"PATH": f"{listing.parent}:{os.environ['PATH']}", "CUDA_VISIBLE_DEVICES": "97,98,99"}
    words = [*SWEEP, "device=auto", "train.shards=2", "seed=0,1", "ranks=1,2"]
    command = start(*words, *strike(1, "tell_gpus_and_await_go"), env=env)
    gpu_files = [tmp_path / f"sweep/{number}/gpus" for number in range(4)]
    wait_until(lambda: gpu_files[0].exists() and gpu_files[1].exists())
    assert jobs_in(tmp_path / "sweep") == ["0", "1"]
    for number in range(4):
        wait_until(gpu_files[number].exists)
        gpu_files[number].with_name("go").touch()
    command.wait()
    assert [file.read_text() for file in gpu_files[:2]] == ["97", "98,99"]


@pytest.mark.long
def test_a_terminal_gets_a_live_table(tmp_path):
    terminal, command_end = pty.openpty()
    words = [EXPFRAME, *SWEEP, "optimizer.lr=1e30,0.1"]
    env = {**os.environ, "TERM": "xterm", "COLUMNS": "120"}
    process = subprocess.Popen(words, cwd=tmp_path, env=env, stdout=command_end, stderr=command_end)
    os.close(command_end)
    seen = b""
    with suppress(OSError):  # when the command has closed its end
        while chunk := os.read(terminal, 4096):
            seen += chunk
    assert process.wait() == 1
    assert re.search(rb"optimizer.lr=0.1 .*running", seen)
    assert b"Job 0 failed" in seen
    assert b"Hardware:" not in seen


def test_a_job_keeps_its_number_when_the_grid_grows(cli, tmp_path):
    cli(*SWEEP, "seed=5,7")
    written = (tmp_path / "sweep/1/result.json").stat().st_mtime_ns
    cli(*SWEEP, "seed=range(5,8)", "train.workers=1")
    assert [result_of(tmp_path / f"sweep/{number}")["seed"] for number in range(3)] == [5, 7, 6]
    assert (tmp_path / "sweep/1/result.json").stat().st_mtime_ns == written


def test_an_interrupted_sweep_resumes(start, cli, tmp_path, unbroken):
    command = start(*SWEEP, "seed=0,1", "train.shards=4", "launch.jobs=1", *strike(2, "await_go"))
    wait_until((tmp_path / "sweep/0/struck").exists)
    os.killpg(command.pid, signal.SIGINT)
    (tmp_path / "sweep/0/go").touch()
    command.wait(130)
    assert jobs_in(tmp_path / "sweep") == ["0"]
    assert result_of(tmp_path / "sweep/0")["steps"] == 3
    assert "optimizer.lr" in cli("resume", "sweep", "optimizer.lr=3", status=2)
    (tmp_path / "sweep/1").mkdir()
    (tmp_path / "sweep/1/go").touch()
    cli("resume", "sweep")
    assert outcome_of(tmp_path / "sweep/0") == outcome_of(unbroken)
    assert result_of(tmp_path / "sweep/1")["status"] == "completed"


def test_a_sweep_can_be_written_in_yaml(cli, tmp_path):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/grid.yaml").write_text(
        "# @package _global_\nhydra:\n  mode: MULTIRUN\n  sweeper:\n    params:\n      seed: 3,4\n"
    )
    cli("--config-dir", "conf", *TINY[1:], "experiment=grid", "hydra.sweep.dir=sweep")
    assert [result_of(tmp_path / f"sweep/{number}")["seed"] for number in (0, 1)] == [3, 4]


SEARCH = [
    *(*SWEEP, "train.epochs=1", "hydra/sweeper=optuna", "hydra.sweeper.n_startup_trials=2"),
    *("optimizer.lr=tag(log,interval(0.01,1))", "model.width=choice(2,4)"),
]


@pytest.mark.long
def test_a_killed_search_goes_on_to_the_same_trials(start, cli, tmp_path):
    output = cli(*SEARCH, "hydra.sweeper.n_trials=4", "hydra.sweep.dir=unbroken")
    results = [result_of(tmp_path / f"unbroken/{number}") for number in range(4)]
    assert f"accuracy {max(r['metrics']['accuracy'] for r in results):.4f}," in output
    command = start(*SEARCH, "hydra.sweeper.n_trials=3")
    wait_until(partial(has_logged_step, tmp_path / "sweep/1", 2))
    command.kill_all()
    cli("resume", "sweep", "hydra.sweeper.n_trials=4")
    studies = [
        json.loads((tmp_path / f"{n}/study.json").read_text()) for n in ("sweep", "unbroken")
    ]
    assert studies[0]["trials"] == studies[1]["trials"]
    assert len({trial["optimizer.lr"] for trial in studies[0]["trials"]}) == 4
    assert outcome_of(tmp_path / "sweep/3") == outcome_of(tmp_path / "unbroken/3")
    assert "train.batch_size" in cli("resume", "sweep", "train.batch_size=8", status=2)


@pytest.mark.parametrize("direction", ["higher", "lower"])
def test_the_search_closes_in_on_the_optimum(direction):
    overrides = ["hydra/sweeper=optuna", "+x=interval(-10,10)"]
    search, results = OptunaSearch(Composer(Catalog([])), overrides, Search(n_trials=40)), []
    for _ in range(40):
        search.propose(results)
        value = abs(search.trials[-1]["+x"] - 3) * (1 if direction == "lower" else -1)
        results.append({"monitor": "m", "directions": {"m": direction}, "metrics": {"m": value}})
    assert (
        statistics.median(abs(trial["+x"] - 3) for trial in search.trials[20:]) < 2.5
    )  # chance: 5


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["-m", "optimizer.lr=interval(0,1)"], "hydra/sweeper=optuna"),
        (["-m", "hydra/sweeper=optuna"], "nothing to search"),
        (["-m", "hydra/sweeper=optuna", "seed=int(interval(-1,5))"], "seed=-1 is impossible"),
        (["hydra/launcher=slurm"], "Add -m"),
        (
            ["-m", "hydra/launcher=slurm", "+hydra.launcher.node=2"],
            "Did you mean 'hydra.launcher.nodes'",
        ),
    ],
)
def test_a_mistake_in_the_launcher_or_sweeper_is_named(cli, words, message):
    assert message in cli(*words, status=2)


def test_a_sweep_planned_for_slurm_can_be_finished_here(cli, tmp_path):
    cli(*SWEEP, "seed=0,1", "train.epochs=1")
    file = tmp_path / "sweep/sweep.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"slurm": {"nodes": 2}}))
    assert "--trust" in cli("resume", "sweep", status=2)
    cli("resume", "sweep", "hydra/launcher=basic")
    assert json.loads(file.read_text())["slurm"] is None
