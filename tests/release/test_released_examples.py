"""The examples of each release's manual that tests/test_manual.py does not run."""

import pytest
import torch
from harness import TINY, result_of
from release.manuals import RELEASED, for_each

import expframe

SCRIPT = "experiments/mine/study.py"


def snippet_with(manual, call):
    (block,) = (block for block in manual.blocks("python") if call in block)
    return block


@for_each(RELEASED)
def test_a_users_experiment_is_composed(manual, tmp_path):
    manual.save(tmp_path, "conf/experiment/wide.yaml")
    config = expframe.compose("experiment=wide", config_dir=tmp_path / "conf")
    assert config.dataset["name"] == "cifar10"
    assert (config.model["width"], config.train.epochs) == (48, 30)


@for_each(RELEASED)
@pytest.mark.long
def test_a_run_from_python_returns_its_result(manual, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    small = '"dataset.train_samples=64", "dataset.eval_samples=8", "train.threads=1", '
    variables = {}
    exec(snippet_with(manual, "expframe.run(").replace("run(", f"run({small}"), variables)
    result = variables["result"]
    assert result.items() >= result_of(result["folder"]).items()
    assert (result["status"], len(result["history"])) == ("completed", 2)


@pytest.mark.long
@for_each(RELEASED)
def test_a_users_loop_gets_batches(manual, cifar_root, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "data").symlink_to(cifar_root)
    code = snippet_with(manual, "expframe.build_sampler(").replace("range(10)", "range(1)")
    variables = {"expframe": expframe, "torch": torch, "labels": (labels := [])}
    exec(code.replace("...", "labels += batch['label'].tolist()"), variables)
    assert torch.tensor(labels).bincount().tolist() == [500] * 10
    assert variables["batch"]["image"].shape == (8, 3, 32, 32)


@pytest.mark.long
@for_each(RELEASED)
def test_a_script_trains_its_stages_on_two_ranks(manual, cli, tmp_path):
    manual.save(tmp_path, SCRIPT)
    cli("script", "mine/study", *TINY[4:], "device=cpu", "ranks=2", "hydra.run.dir=run")
    stages = result_of(tmp_path / "run")["stages"]
    assert {name: stage["steps"] for name, stage in stages.items()} == {"coarse": 10, "fine": 5}
