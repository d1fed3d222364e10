import os
import signal

from harness import TINY, outcome_of, result_of, strike, wait_until

SWEEP = ["-m", *TINY, "hydra.sweep.dir=sweep"]


def jobs_in(folder):
    return sorted(path.name for path in folder.iterdir() if path.is_dir())


def test_each_job_equals_the_same_run_alone(cli, train, tmp_path):
    output = cli(*SWEEP, "optimizer.lr=0.05,0.1", "seed=0,1", "ranks=2")
    assert jobs_in(tmp_path / "sweep") == ["0", "1", "2", "3"]
    grid = [[f"optimizer.lr={lr}", f"seed={seed}"] for lr in (0.05, 0.1) for seed in (0, 1)]
    rows = [line.split() for line in output.splitlines() if " done " in line]
    for number, point in enumerate(grid):
        alone = outcome_of(train(f"alone{number}", *point, "train.shards=2"))
        assert outcome_of(tmp_path / f"sweep/{number}") == alone
        assert rows[number][:5] == [
            str(number),
            *point,
            "done",
            f"{alone['metrics']['accuracy']:.4f}",
        ]


def test_a_mistake_in_any_job_stops_the_sweep_before_it_starts(cli, tmp_path):
    assert "train.epochs=-1 is impossible" in cli(*SWEEP, "train.epochs=1,-1", status=2)
    assert not (tmp_path / "sweep").exists()


def test_a_failed_job_leaves_the_others_to_finish(cli, tmp_path):
    output = cli(*SWEEP, "optimizer.lr=0.1,1e30,0.2", "launch.jobs=2", status=1)
    assert "These jobs failed: 1." in output
    statuses = [result_of(tmp_path / f"sweep/{number}")["status"] for number in range(3)]
    assert statuses == ["completed", "failed", "completed"]


def test_a_job_keeps_its_number_when_the_grid_grows(cli, tmp_path):
    cli(*SWEEP, "seed=5,7")
    written = (tmp_path / "sweep/1/result.json").stat().st_mtime_ns
    cli(*SWEEP, "seed=range(5,8)", "train.workers=1")
    assert [result_of(tmp_path / f"sweep/{number}")["seed"] for number in range(3)] == [5, 7, 6]
    assert (tmp_path / "sweep/1/result.json").stat().st_mtime_ns == written


def test_an_interrupted_sweep_resumes(start, cli, tmp_path, unbroken):
    command = start(*SWEEP, "seed=0,1", "train.shards=4", *strike(2, "await_go"))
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
