"""Sweeps on a real Slurm of one node and two cores. `make slurm-test` starts one."""

import json
import os
import re
import shlex
import subprocess
from contextlib import suppress

import pytest
from harness import EXPFRAME, TINY, outcome_of, result_of, strike, wait_until

pytestmark = pytest.mark.slurm

GRID = ["-m", *TINY, "ranks=2", "checkpoint.every_steps=2"]
ON_SLURM = [*GRID, "hydra/launcher=slurm", "hydra.sweep.dir=sweep"]


def slurm(*command):
    return subprocess.check_output(command, text=True).strip()


def running_job():
    return slurm("squeue", "--noheader", "--array", "--states=RUNNING", "--format=%i")


def test_requeued_jobs_and_a_killed_submitter_give_the_local_hashes(cli, start, tmp_path):
    cli(*GRID, "seed=0,1,2", "hydra.sweep.dir=local")
    submitter = start(*ON_SLURM, "seed=0,1,2", *strike(3, "await_go"))
    sweep = tmp_path / "sweep"

    def interrupt(number, *command):
        wait_until((sweep / f"{number}/struck").exists, 90)
        slurm(*(word.format(running_job()) for word in command))
        wait_until(lambda: "Stopping after" in (sweep / f"{number}/run.log").read_text())
        (sweep / f"{number}/go").touch()

    # A job of a higher tier pre-empts the first.
    interrupt(0, "sbatch", "--partition=urgent", "--ntasks=2", "--output=/dev/null", "--wrap=true")
    submitter.kill_all()
    resumed = start("resume", "sweep")
    interrupt(1, "scancel", "--signal=USR1", "{}")  # as Slurm does before the time limit
    wait_until((sweep / "2/struck").exists)
    (sweep / "2/go").touch()

    output = resumed.wait().output
    assert len(re.findall("still with Slurm", output)) == 3
    assert "submitted" not in output
    for number in range(3):
        assert outcome_of(sweep / str(number)) == outcome_of(tmp_path / f"local/{number}")
        assert result_of(sweep / str(number))["ranks"] == 2
        was_resumed = "Resuming after step 4" in (sweep / f"{number}/run.log").read_text()
        assert was_resumed == (number < 2)


def test_a_failed_job_is_reported_and_a_refused_one_is_a_mistake(cli, tmp_path):
    output = cli(*ON_SLURM, "ranks=1", "optimizer.lr=1e30,0.1", status=1)
    assert re.search("Job 0 failed: The (loss|gradient) is not finite", output)
    assert result_of(tmp_path / "sweep/1")["status"] == "completed"
    assert "Slurm refuses" in cli(*ON_SLURM, "hydra.launcher.partition=none", status=2)


def test_a_gate_in_doubt_submits_its_further_seeds(cli, tmp_path, unbroken):
    cli("baseline", "one.json", unbroken)
    baseline = json.loads((file := tmp_path / "one.json").read_text())
    baseline["runs"][0]["final"]["loss"] /= 10
    file.write_text(json.dumps(baseline))
    gate = ["benchmark=full_accuracy", "benchmark.file=one.json", "benchmark.metrics=loss"]
    output = cli(*ON_SLURM, *gate, "ranks=1", status=3)
    seeds = result_of(tmp_path / "sweep/0")["gate"]["seeds"]
    assert seeds in ([0, 1], [0, 1, 2, 3, 4])  # one seed against one cannot decide
    assert output.count("submitted to Slurm") == len(seeds)


def test_secrets_reach_the_nodes_and_no_file(cli, tmp_path):
    secret = "made-up-93f1"
    (script := tmp_path / "experiments/mine/study.py").parent.mkdir(parents=True)
    script.write_text(
        "import os\n"
        "def run(settings):\n"
        "    assert os.environ['COPY'] in settings.config.script.options['url']\n"
        "    settings.fit('train', settings.build_model(), epochs=1)\n"
    )
    words = [f"+script.options.url=http://me:{secret}@host/", "ranks=1"]
    words += ["hydra.launcher.setup=['export COPY=${oc.env:TOKEN}']"]
    cli("script", "mine/study", *ON_SLURM, *words, env={"TOKEN": secret})
    files = [path for path in (tmp_path / "sweep").rglob("*") if path.is_file()]
    assert not [path for path in files if secret.encode() in path.read_bytes()]


def test_a_command_typed_into_an_interactive_step_is_no_rank(tmp_path):
    command = shlex.join([EXPFRAME, *TINY, "train.max_steps=1", "launch.timeout=20"])
    typed = f"{command} hydra.run.dir=alone; srun --overlap {command} hydra.run.dir=step; exit\n"
    keyboard, terminal = os.openpty()
    os.write(keyboard, typed.encode())
    shell = ["srun", "--ntasks=2", "--pty", "bash", "--norc"]
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), terminal)  # or srun ignores --pty
    with subprocess.Popen(shell, cwd=tmp_path, **streams) as process:
        os.close(terminal)
        with suppress(OSError):  # the terminal closes when srun ends
            while shown := os.read(keyboard, 2**16):
                print(shown.decode(errors="replace"), end="")
    os.close(keyboard)
    assert process.returncode == 0
    results = [result_of(tmp_path / name) for name in ("alone", "step")]
    assert [(r["status"], r["ranks"]) for r in results] == [("completed", 1), ("completed", 2)]
