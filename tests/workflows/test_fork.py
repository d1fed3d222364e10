"""`expframe fork`."""

import shutil
import signal

import pytest
import torch
from harness import TINY, checkpoints_of, logged, outcome_of, result_of, strike
from projects import ON_PHOTOS, write_project
from release.manuals import TODAY

from expframe.report.tables import build_report

CONSTANT = ["schedule=constant", "train.ema=0.9", "train.shards=2"]


@pytest.mark.long
def test_two_epochs_forked_to_four_have_the_hash_of_four(train, cli, tmp_path):
    first, second, _ = TODAY.commands("fork")
    cli(*TINY, *first, *CONSTANT[1:])
    parent = result_of(tmp_path / "short")
    cli(*second, "ranks=2", *strike(13, "kill_run"), status=-signal.SIGKILL)
    assert result_of(tmp_path / "short") == parent
    shutil.rmtree(tmp_path / "short")
    cli("resume", "long")
    assert outcome_of(tmp_path / "long") == outcome_of(train("four", *CONSTANT, "train.epochs=4"))
    origin = result_of(tmp_path / "long")["parent"]
    assert (origin["id"], origin["step"]) == (parent["id"], 10)
    assert logged(tmp_path / "long")[0]["step"] == 11


def test_a_fork_in_mid_epoch_has_the_unbroken_history(train, cli, tmp_path):
    train("short", *CONSTANT, "train.max_steps=3")
    cli("fork", "short", "train.max_steps=null", "hydra.run.dir=long")
    forked, whole = result_of(tmp_path / "long"), result_of(train("whole", *CONSTANT))
    assert forked["weights_sha256"] == whole["weights_sha256"]
    for key in ("step", "loss"):
        assert [e[key] for e in forked["history"]] == pytest.approx(
            [e[key] for e in whole["history"]]
        )


def test_rates_are_swept_from_the_middle(cli, tmp_path, unbroken):
    middle = checkpoints_of(unbroken)[1]
    more = ["+loss.extra={_target_:expframe.tasks.classification.losses.CrossEntropy,weight:0}"]
    more += ["train.ema=0.5", "train.monitor=top5", "hydra.sweep.dir=rates"]
    cli("fork", middle, "-m", "optimizer.lr=0.2,0.02", *more)
    parents = [line["lr"] for line in logged(unbroken) if "lr" in line][5:]
    for job, factor in {"0": 1, "1": 0.1}.items():
        rates = [line["lr"] for line in logged(tmp_path / "rates" / job) if "lr" in line]
        assert rates == pytest.approx([factor * rate for rate in parents])
    whole, same, other = (
        torch.load(checkpoints_of(run)[-1]) for run in (unbroken, *sorted(tmp_path.glob("rates/?")))
    )
    torch.testing.assert_close(same["model"], whole["model"], rtol=0, atol=0)
    assert not torch.equal(other["model"]["head.weight"], whole["model"]["head.weight"])
    assert len(same["progress"]["scores"]) == 1  # the parent's were of another metric


@pytest.mark.parametrize(
    ("words", "told"),
    [
        ([], "Raise train.epochs"),
        (["train.epochs=3", "train.batch_size=12"], "cannot change train.batch_size"),
        (["train.epochs=3", "optimizer=adam"], "cannot change optimizer._target_"),
        (["train.epochs=3", "model.width=8"], "model.width would change the model's tensors"),
        (["train.epochs=3", "dataset.seed=1"], "The data (train, val)"),
        (["train.epochs=3", "data.folds=2", "data.accept_change=true"], "cannot change data.folds"),
        (["train.epochs=3", "+loss.a._target_=measures.Distil"], "other groups"),
    ],
)
def test_what_would_not_fit_is_refused(cli, unbroken, words, told):
    assert told in cli("fork", unbroken, *words, status=2)


def test_a_damaged_or_missing_checkpoint_is_refused(cli, tmp_path, unbroken):
    newest = checkpoints_of(shutil.copytree(unbroken, tmp_path / "run"))[-1]
    newest.write_bytes(newest.read_bytes()[:-9])
    assert "its checksum is wrong" in cli("fork", "run", "train.epochs=3", status=2)
    assert newest.name in cli("fork", "run/checkpoints/other.pt", status=2)


def test_on_the_device_with_a_metric(on_device, tmp_path):
    words = [*TINY, "train.exact=true", "+metrics.brier._target_=measures.brier", *CONSTANT]
    on_device(*words, "train.epochs=1", "hydra.run.dir=short")
    on_device("fork", "short", "train.epochs=2", "hydra.run.dir=long")
    on_device(*words, "hydra.run.dir=whole")
    assert outcome_of(tmp_path / "long") == outcome_of(tmp_path / "whole")


def test_a_terms_new_argument_acts_although_it_is_a_buffer(train, cli, tmp_path):
    train("short", "+loss.a={_target_:measures.Tempered,temperature:1}", "train.max_steps=1")
    cli(
        "fork",
        "short",
        "train.max_steps=2",
        "loss.a.temperature=50",
        "model.dropout=0",
        "hydra.run.dir=long",
    )
    assert torch.load(checkpoints_of(tmp_path / "long")[-1])["loss"]["a.temperature"] == 50


def test_a_fork_is_not_scored_on_what_its_parent_trained_on(cli, tmp_path):
    write_project(tmp_path)
    cli(*ON_PHOTOS, "hydra.run.dir=short")
    for old, new in [("train", "was"), ("val", "train"), ("was", "val")]:
        (tmp_path / "photos" / old).rename(tmp_path / "photos" / new)
    output = cli("fork", "short", "train.epochs=3", "data.accept_change=true", status=2)
    assert "short was trained on 16 of the 16 samples of val" in output


@pytest.mark.long
def test_a_report_pools_the_forks_of_seeds_and_marks_those_of_one_run(cli, tmp_path):
    cli("-m", *TINY, "train.max_steps=1", "seed=0,1", "hydra.sweep.dir=short")
    for job in "01":
        cli("fork", f"short/{job}", "train.max_steps=2", f"hydra.run.dir=long/{job}")
    report = build_report([tmp_path / "long"])
    assert ([len(group.runs) for group in report.tables[0].groups], report.warnings) == ([2], [])
    cli("fork", "short/0", "-m", "train.max_steps=2", "seed=5,6", "hydra.sweep.dir=long/branches")
    report = build_report([tmp_path / "long"])
    assert [len(group.runs) for group in report.tables[0].groups] == [2, 2]
    assert ["has forks of one run" in warning for warning in report.warnings] == [True]
