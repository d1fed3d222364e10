"""`expframe runs`."""

import os
import shutil
import subprocess
import sys

from harness import TINY, has_logged_step, result_of, wait_until


def folders_in(output):
    return [line.split()[0] for line in output.splitlines()[1:]]


def test_runs_are_listed_filtered_and_sorted(cli, tmp_path):
    cli("-m", *TINY, "optimizer.lr=0.0001,0.1", "tags=[trial]", "hydra.sweep.dir=sweep")
    shutil.copytree(tmp_path / "sweep/0", tmp_path / "broken")
    (tmp_path / "broken/result.json").write_text("{")
    scores = {f"sweep/{n}": result_of(tmp_path / f"sweep/{n}")["metrics"]["accuracy"] for n in "01"}
    worse, better = sorted(scores, key=scores.get)
    output = cli("runs", "--sort", "accuracy", env={"COLUMNS": "500"})
    assert folders_in(output) == [better, worse, "broken"]
    first, _, last = output.splitlines()[1:]
    assert f"accuracy {scores[better]:.4f}  trial" in first
    assert "damaged" in last
    assert folders_in(cli("runs", "--where", f"accuracy>{scores[worse]}")) == [better]
    assert folders_in(cli("runs", "--where", "optimizer.lr=1e-4", "--where", "tag=trial")) == [
        "sweep/0"
    ]
    assert "optimizer.lr=0.1 " in cli("runs", "sweep/1", env={"COLUMNS": "500"})
    assert len(folders_in(cli("runs", "sweep", "--where", "train.shards=1"))) == 2  # never typed
    assert "accuracy" in cli("runs", "--sort", "acuracy", status=2)

    code = "import sys, expframe.cli.main as m; m.main(); assert 'torch' not in sys.modules"
    narrow = subprocess.check_output(
        [sys.executable, "-c", code, "runs"], cwd=tmp_path, env=os.environ | {"COLUMNS": "80"}
    )
    assert max(map(len, narrow.decode().splitlines())) <= 80


def test_a_live_run_is_told_from_a_killed_one(cli, start, tmp_path):
    command = start(*TINY, "train.epochs=10000", "hydra.run.dir=run")
    wait_until(lambda: has_logged_step(tmp_path / "run", 1))
    assert " running " in cli("runs")
    command.kill_all()
    wait_until(lambda: " killed " in cli("runs"))
