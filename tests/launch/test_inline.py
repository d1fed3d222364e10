"""A rank in the command's own process, as on a machine that cannot fork."""

import os
import signal
import subprocess

import pytest
from harness import EXPFRAME, ROOT, TINY, USER_CODE, outcome_of, result_of, strike, wait_until

SAME = [*TINY, "train.shards=4", "hydra.run.dir=run"]
INLINE = [*SAME, "launch.inline=true"]
MACOS = "on_devices:pose_as_macos"


@pytest.mark.long
def test_a_breakpoint_gives_a_prompt_and_the_run_keeps_its_hash(tmp_path, unbroken):
    words = [*INLINE, "+loss.stop._target_=on_devices.term_with_breakpoint"]
    done = subprocess.run(
        [EXPFRAME, *words],
        input="p __import__('os').getppid(), batch['image'].shape\n" + "continue\n" * 4,
        env=os.environ | {"PYTHONPATH": f"{USER_CODE}:{ROOT / 'tests'}"},
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=True,
    )
    assert f"(Pdb) ({os.getpid()}, torch.Size([6, 3, 32, 32]))" in done.stdout
    assert result_of(tmp_path / "run")["weights_sha256"] == result_of(unbroken)["weights_sha256"]


def test_a_signal_saves_and_the_run_resumes_under_a_supervisor(cli, tmp_path, unbroken):
    output = cli(*INLINE, *strike(3, "terminate"), status=128 + signal.SIGTERM)
    assert "Saved after step 4" in output
    assert result_of(tmp_path / "run")["status"] == "interrupted"
    cli("resume", "run", "launch.inline=false")
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)


def test_a_second_ctrl_c_stops_at_once(start, tmp_path):
    command = start(*INLINE, *strike(3, "hang"))
    wait_until((tmp_path / "run/struck").exists)
    wait_until(lambda: command.has_ended() or os.kill(command.pid, signal.SIGINT))
    assert "Saved after" not in command.wait(128 + signal.SIGINT).output


def test_a_failure_is_recorded_and_reaches_the_callbacks(cli, tmp_path):
    abort = "+callbacks.abort._target_=faults.FailingAbort"
    output = cli(*INLINE, abort, *strike(7, "fail"), status=1)
    assert "KeyError: 'the first cause'" in output
    assert "failed with 5 steps saved" in output
    assert result_of(tmp_path / "run")["status"] == "failed"


@pytest.mark.parametrize(
    ("words", "prelude", "remedy"),
    [
        (["launch.inline=true", "ranks=2"], None, "Set ranks=1"),
        (["launch.inline=true", "launch.restarts=1"], None, "Set launch.restarts=0"),
        (["ranks=2"], MACOS, "Off Linux, a run is one process"),
        (["-m", "seed=0,1"], MACOS, "train one job at a time"),
    ],
)
def test_what_needs_more_processes_is_refused(cli, tmp_path, words, prelude, remedy):
    assert remedy in cli(*TINY, *words, status=2, prelude=prelude)
    assert not list(tmp_path.iterdir())


def test_without_forks_a_run_trains_and_is_read(cli, make_photos, tmp_path, unbroken):
    cli(*SAME, prelude=MACOS)
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)
    assert "accuracy" in cli("report", "run", prelude=MACOS)
    assert "accuracy" in cli("eval", "run", prelude=MACOS)
    cli("predict", "run", make_photos() / "val/cat", "--out", "found", prelude=MACOS)
    assert "every sample was read" in cli("check", *TINY, prelude=MACOS)
