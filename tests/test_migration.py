"""Stored files of an older format are upgraded as they are read."""

import shutil

import pytest
import yaml
from harness import TINY

from expframe import InputError
from expframe.migration import upgrade


@pytest.mark.parametrize(("fused", "override"), [(True, []), (False, ["+optimizer.fused=false"])])
def test_train_fused_becomes_the_optimisers_argument(cli, unbroken, tmp_path, fused, override):
    file = shutil.copytree(unbroken, tmp_path / "run") / "config.yaml"
    file.with_name("identity.json").unlink()  # format 1 had none
    config = yaml.safe_load(file.read_text())
    config["format"], config["train"]["fused"] = 1, fused
    file.write_text(yaml.safe_dump(config))
    words = [*TINY, "train.shards=4", "hydra.run.dir=run"]
    assert "is not trained again" in cli(*words, *override)
    assert "optimizer.fused" in cli(*words, "+optimizer.fused=true", status=2)


def test_a_searchs_command_loses_train_fused():
    study = {"format": 1, "command": {"overrides": ["seed=1", "train.fused=False"]}}
    overrides = upgrade("study", study, "study.json", "")["command"]["overrides"]
    assert overrides == ["seed=1", "++optimizer.fused=false"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ({"format": 99}, "Upgrade expframe"),
        ({"format": 1}, "is not as expframe wrote it"),
        ([], "has no 'format' key"),
    ],
)
def test_what_cannot_be_upgraded_is_refused_by_name(content, message):
    with pytest.raises(InputError, match=rf"config\.yaml .*{message}"):
        upgrade("config", content, "config.yaml", "")


def test_a_task_target_that_had_no_effect_still_has_none(cli, unbroken, tmp_path):
    file = shutil.copytree(unbroken, tmp_path / "run") / "config.yaml"
    file.with_name("identity.json").unlink()
    config = yaml.safe_load(file.read_text())
    config["format"], config["task"]["_target_"] = 1, "no.such.Task"
    file.write_text(yaml.safe_dump(config))
    assert "accuracy" in cli("eval", "run")
