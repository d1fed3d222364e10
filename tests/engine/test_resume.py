"""Going on after a kill, and refusing to where the result would change."""

import json
import shutil
import signal

import pytest
import torch
from harness import (
    TINY,
    checkpoints_of,
    logged,
    outcome_of,
    result_of,
    strike,
    tensorboard_of,
    wait_until,
)
from safetensors.torch import load_file, save_file

KILLED = -signal.SIGKILL
SAVING = ["train.shards=4", "checkpoint.every_steps=3"]


@pytest.fixture
def killed(train):
    """Killed after step 8, with checkpoints of the steps 3, 5 and 6."""
    return train("run", *SAVING, *strike(8, "kill_run"), status=KILLED)


def test_a_moved_run_resumes_and_logs_each_step_once(cli, killed, unbroken, tmp_path):
    assert [file.name[6:14] for file in checkpoints_of(killed)] == [f"{n:08}" for n in (3, 5, 6)]
    assert result_of(killed)["status"] == "running"
    moved = killed.rename(tmp_path / "lr=0.1, moved")
    assert "Resuming after step 6" in cli("resume", moved)
    assert outcome_of(moved) == outcome_of(unbroken)
    assert logged(moved) == logged(unbroken)
    events = tensorboard_of(moved)
    assert [event.step for event in events.Scalars("loss")] == list(range(1, 11))
    assert [event.step for event in events.Scalars("accuracy")] == [0, 5, 10]


def test_four_ranks_then_two_then_one(cli, tmp_path, unbroken):
    recipe = [*TINY, "checkpoint.every_steps=1", "hydra.run.dir=run"]
    recipe += ["+callbacks.second={_target_:faults.Strike,step:7,action:kill_run,rank:0,marker:m}"]
    cli(*recipe, *strike(3, "kill_run"), "ranks=4", status=KILLED)  # shards are `auto`
    assert "Resuming after step 2" in cli("resume", "run", "ranks=2", status=KILLED)
    assert "Set ranks to one of 1, 2, 4" in cli("resume", "run", "ranks=3", status=2)
    assert "Resuming after step 6" in cli("resume", "run", "ranks=1")
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)


@pytest.mark.parametrize("damage", ["half", "empty", "first byte", "middle byte", "last byte"])
def test_a_damaged_checkpoint_is_named_and_passed_over(cli, killed, unbroken, damage):
    newest = checkpoints_of(killed)[-1]
    content = bytearray(newest.read_bytes())
    if damage.endswith("byte"):
        content[{"first": 0, "middle": len(content) // 2, "last": -1}[damage.split()[0]]] ^= 1
    else:
        del content[len(content) // 2 if damage == "half" else 0 :]
    newest.write_bytes(content)
    output = cli("resume", killed)
    assert f"warning: {newest} is damaged" in output
    assert "Resuming after step 5" in output
    assert outcome_of(killed) == outcome_of(unbroken)
    assert logged(killed) == logged(unbroken)


def test_there_is_no_silent_fresh_start(cli, killed):
    for file in checkpoints_of(killed):
        file.write_bytes(b"")
    for _ in range(2):
        assert "Every checkpoint" in cli("resume", killed, status=2)
    shutil.rmtree(killed / "checkpoints")
    assert "checkpoints is gone" in cli("resume", killed, status=2)


def test_a_resume_reads_only_the_samples_that_are_left(cli, train, tmp_path):
    watched = ["dataset._target_=faults.Flawed", f"+dataset.diary={tmp_path}/read"]
    train("run", *SAVING, *watched, *strike(8, "kill_run"), status=KILLED)
    before = (tmp_path / "read").read_text().split()
    (tmp_path / "read").unlink()
    cli("resume", "run")
    after = (tmp_path / "read").read_text().split()
    second_epoch = before[110:]
    assert sorted(map(int, second_epoch[:24] + after)) == list(range(110))


def test_a_changed_result_is_refused_with_the_keys(cli, killed):
    stored = (killed / "config.yaml").read_text()
    output = cli("resume", killed, "optimizer.lr=0.5", "seed=3", "train.workers=1", status=2)
    assert "optimizer.lr: 0.2 -> 0.5" in output
    assert "seed: 0 -> 3" in output
    assert "workers" not in output
    assert "schedule.peak" in cli("resume", killed, "schedule=poly", status=2)
    assert (killed / "config.yaml").read_text() == stored


def test_a_finished_run_is_left_alone(cli, train):
    run = train("run")
    files = {file: file.stat().st_mtime_ns for file in run.rglob("*")}
    assert "is not trained again" in cli(*TINY, "hydra.run.dir=run")
    assert "accuracy" in cli("resume", run)
    assert f"expframe fork {run} train.epochs=N" in cli("resume", run, "train.epochs=3", status=2)
    assert {file: file.stat().st_mtime_ns for file in run.rglob("*")} == files


def test_data_may_move_and_may_not_change(cli, make_photos, tmp_path):
    recipe = ["dataset=image_folder", "model=mlp", "train.batch_size=8", "train.epochs=3"]
    recipe += [*strike(5, "kill_run"), "hydra.run.dir=run"]
    cli(*recipe, f"dataset.root={make_photos()}", status=KILLED)
    other = make_photos("other", train=9)
    assert "The data (train" in cli("resume", "run", f"dataset.root={other}", status=2)
    cli("resume", "run", f"dataset.root={(tmp_path / 'photos').rename(tmp_path / 'moved')}")
    assert result_of(tmp_path / "run")["steps"] == 9


@pytest.mark.long
def test_a_run_goes_on_after_a_bad_file_is_replaced(cli, make_photos, tmp_path):
    root = make_photos()
    (root / "train/fox/7.png").write_text("no image")
    recipe = ["dataset=image_folder", f"dataset.root={root}", "model=mlp", "train.batch_size=8"]
    recipe += ["sampler=sequential", "checkpoint.every_steps=1", "hydra.run.dir=run"]
    assert "fox/7.png" in cli(*recipe, status=2)
    shutil.copy(root / "train/fox/6.png", root / "train/fox/7.png")
    assert "add data.accept_change=true" in cli("resume", "run", status=2)
    assert "Resuming after step 2" in cli("resume", "run", "data.accept_change=true")
    assert result_of(tmp_path / "run")["exact"] is False


def test_a_try_that_trained_nothing_is_not_resumed(train, tmp_path, unbroken):
    weights = load_file(unbroken / "model.safetensors")
    save_file(weights | {"head.bias": weights["head.bias"] + torch.inf}, tmp_path / "w.safetensors")
    run_id = result_of(train("run", "init.weights=w.safetensors", status=1))["id"]
    save_file(weights, tmp_path / "w.safetensors")
    assert result_of(train("run", "init.weights=w.safetensors"))["id"] == run_id


def test_two_processes_cannot_write_one_folder(cli, start, tmp_path, unbroken):
    words = [*TINY, "train.shards=4", *strike(2, "await_go"), "hydra.run.dir=run"]
    first = start(*words)
    wait_until((tmp_path / "run/struck").exists)
    assert "Another process is writing" in cli(*words, status=2)
    (tmp_path / "run/go").touch()
    first.wait()
    assert outcome_of(tmp_path / "run") == outcome_of(unbroken)


@pytest.mark.parametrize("name", ["config.yaml", "result.json", "checkpoints"])
def test_someone_elses_files_are_not_overwritten(cli, tmp_path, name):
    (tmp_path / name).write_text("mine: 1")
    cli(*TINY, "hydra.run.dir=.", status=2)
    assert (tmp_path / name).read_text() == "mine: 1"


def test_checkpoints_come_by_the_minute_and_load_without_code(train):
    run = train("run", "checkpoint.every_minutes=1e-9", "checkpoint.keep=4", "train.ema=0.9")
    states = [torch.load(file, weights_only=True) for file in checkpoints_of(run)]
    assert [state["progress"]["step"] for state in states] == [7, 8, 9, 10]
    assert states[0]["ema"].keys() == states[0]["best"].keys() == states[0]["model"].keys()


def test_a_drawn_seed_is_recorded_and_kept(train):
    words = ["seed=null", *SAVING, *strike(8, "kill_run")]
    seed = result_of(train("drawn", *words, status=KILLED))["seed"]
    assert outcome_of(train("drawn", *words)) == outcome_of(train("given", *SAVING, f"seed={seed}"))
    assert result_of(train("other", "seed=null"))["seed"] != seed


def test_another_kind_of_processor_ends_the_promise(cli, killed):
    if torch.backends.cpu.get_cpu_capability() == "DEFAULT":
        pytest.skip("this processor has no vector kernels to switch off")
    assert "no longer exact" in cli("resume", killed, env={"ATEN_CPU_CAPABILITY": "default"})
    assert result_of(killed)["exact"] is False


def test_a_callbacks_state_goes_back_with_the_run(cli, train):
    diary = "+callbacks.diary._target_=parts.Diary"
    run = train("run", *SAVING, diary, *strike(8, "kill_run"), "ranks=2", status=KILLED)
    cli("resume", run)
    steps = [f"step {n}" for n in range(1, 11)]
    expected = [*steps[:5], "epoch 1", *steps[5:], "epoch 2", "end completed"]
    assert json.loads((run / "diary.json").read_text()) == expected


def test_state_that_could_not_be_loaded_is_refused_at_the_start(cli):
    output = cli(*TINY, "+callbacks.numpy._target_=faults.NumpyState", status=2)
    assert "Return only tensors and plain Python values" in output
