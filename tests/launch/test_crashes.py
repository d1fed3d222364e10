"""SIGKILL at random moments. `make crash-test` runs the long form."""

import os
import random
import signal
import time
from collections import Counter

import pytest
from harness import (
    EXPFRAME,
    TINY,
    checkpoints_of,
    logged,
    outcome_of,
    rank_pids,
    result_of,
    tensorboard_of,
    wait_until,
)

# Saving, evaluation and steps each take a good share of this run's time.
RECIPE = [*TINY, "train.shards=4", "train.ema=0.9", "checkpoint.every_steps=1", "log.pictures=2"]
RECIPE += ["train.epochs=3", "eval.every_steps=2", "dataset.eval_samples=96"]


def where_it_was(run):
    """As far as the files that the kill left can tell."""
    if (run / "result.json").exists() and result_of(run)["status"] == "completed":
        return "after the end"
    if not checkpoints_of(run):
        return "start-up"
    if list(run.rglob("*.partial")):
        return "writing a file"
    saved = int(checkpoints_of(run)[-1].name.split("-")[1])
    lines = (run / "metrics.jsonl").read_text().splitlines()
    if lines and f'"step": {saved + 1},' in lines[-1]:
        is_due = (saved + 1) % 2 == 0 or (saved + 1) % 5 == 0
        return "evaluation" if is_due and "accuracy" not in lines[-1] else "before a save"
    return "a step"


@pytest.mark.parametrize(
    "kills", [pytest.param(6, marks=pytest.mark.long), pytest.param(100, marks=pytest.mark.slow)]
)
def test_a_run_killed_at_any_moment_ends_as_the_unbroken_one(start, cli, tmp_path, kills):
    rng, seconds, moments = random.Random(kills), {}, Counter()

    def launch(ranks, is_cold, folder):
        words = [*RECIPE, f"ranks={ranks}", f"hydra.run.dir={folder}"]
        return start(*words, launcher=[EXPFRAME] if is_cold else None)

    def duration(ranks, is_cold):
        if (ranks, is_cold) not in seconds:
            began = time.monotonic()
            launch(ranks, is_cold, f"whole-{ranks}-{is_cold}").wait()
            seconds[ranks, is_cold] = time.monotonic() - began
        return seconds[ranks, is_cold]

    whole = tmp_path / "whole"
    launch(1, False, whole).wait()
    trial = 0
    while moments.total() < kills:
        trial += 1
        run, ranks, is_cold = tmp_path / f"trial-{trial}", (1, 2, 4)[trial % 3], trial % 10 == 0
        delay = rng.uniform(0, duration(ranks, is_cold))
        command = launch(ranks, is_cold, run)
        time.sleep(delay)
        pids = rank_pids(run) if (run / "run.log").exists() else {}
        victim = rng.choice([command.pid, rng.choice([*pids.values()] or [command.pid]), None])
        alive = [process.pid for process in command.processes()]
        os.kill(victim, signal.SIGKILL) if victim in alive else command.kill_all()
        command.wait(status=None)
        wait_until(lambda: not command.processes(), timeout=10)  # noqa: B023
        if (moment := where_it_was(run)) != "after the end":
            moments[moment] += 1

        cli(*RECIPE, f"ranks={rng.choice([1, 2, 4])}", f"hydra.run.dir={run}")
        assert outcome_of(run) == outcome_of(whole), f"{run}, killed in {moment}"
        assert logged(run) == logged(whole)
        assert [event.step for event in tensorboard_of(run).Scalars("loss")] == list(range(1, 16))
    print(f"{kills} kills: {dict(moments)}")
