"""What is done for speed must change no bit."""

import json
import signal

import pytest
from harness import TINY, checkpoints_of, outcome_of, result_of, strike


def test_a_subclass_that_changes_samples_is_not_bypassed(train, unbroken):
    run = train("run", "train.shards=4", "dataset._target_=faults.Flawed", "+dataset.diary=diary")
    assert len((run.parent / "diary").read_text().split()) == 220
    assert outcome_of(run) == outcome_of(unbroken)


@pytest.mark.long
def test_large_checkpoints_are_written_in_the_background_and_resume(train):
    large = ["~model.width", "model._target_=expframe.tasks.classification.models.MLP"]
    large += ["+model.hidden=[1024]", "optimizer.lr=0.01", "checkpoint.every_steps=4"]
    whole = train("whole", *large)
    assert checkpoints_of(whole)[-1].stat().st_size > 20e6
    train("killed", *large, *strike(5, "kill_run_at_once"), status=-signal.SIGKILL)
    assert outcome_of(train("killed", *large, *strike(5, "kill_run_at_once"))) == outcome_of(whole)
    full = train("full", *large, *strike(3, "fill_disk"), status=1)
    assert "Free some space" in result_of(full)["error"]


def test_a_run_tells_where_its_time_went(cli, tmp_path):
    slow = "transforms.train=[{_target_:faults.Sleepy}]"
    output = cli(*TINY, slow, "train.profile=true", "hydra.run.dir=run")
    assert "The loader is the limit" in output
    seconds = result_of(tmp_path / "run")["seconds"]
    assert seconds.keys() == {"data", "compute", "communication", "evaluation", "saving"}
    assert seconds["data"] >= 220 * 0.01
    events = json.loads((tmp_path / "run/train-profile.json").read_text())["traceEvents"]
    assert sum(event.get("name", "").startswith("ProfilerStep") for event in events) == 5


@pytest.mark.long
def test_a_compiled_model_trains_alike(train):
    plain, compiled = (
        result_of(train(name, "model.dropout=0", "train.max_steps=3", f"train.compile={flag}"))
        for name, flag in (("eager", "false"), ("compiled", "true"))
    )
    assert compiled["history"][0]["loss"] == pytest.approx(plain["history"][0]["loss"], rel=1e-3)
    assert compiled["exact"] is False
