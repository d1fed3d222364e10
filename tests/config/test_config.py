"""Composition, and the messages for a user's mistakes."""

import subprocess
import sys

import pytest
import yaml
from harness import EXPFRAME, ROOT, TINY, from_manual, outcome_of, result_of
from hypothesis import given
from hypothesis import strategies as st

import expframe
from expframe.config.messages import unknown_key_message
from expframe.utils.nested import all_keys

KEYS = list(all_keys(expframe.compose().plain()))


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("optimizer.lrr=0.1", "Did you mean 'optimizer.lr'?"),
        ("train.epoch=3", "Did you mean 'train.epochs'?"),
        ("trian.epochs=3", "Did you mean 'train.epochs'?"),
        ("lr=0.1", "Did you mean 'optimizer.lr'?"),
        ("modle=mlp", "Did you mean 'model'?"),
        ("model.widht=3", "Did you mean 'model.width'?"),
        ("hydra.run.dri=x", "Did you mean 'hydra.run.dir'?"),
        ("+hydra.run.dri=x", "Did you mean 'hydra.run.dir'?"),
        ("+train.epoch=3", "Did you mean 'train.epochs'?"),
        ("++trian.epochs=3", "Did you mean 'train.epochs'?"),
        ("+sead=3", "Did you mean 'seed'?"),
        ("+parameter_groups.a={match:head,frozn:true}", "'parameter_groups.a.frozen'?"),
        ("+model.widht=3", "Did you mean 'model.width'?"),
        ("+dataset.sise=3", "Did you mean 'dataset.size'?"),
        ("+optimizer.momentun=0.5", "Did you mean 'optimizer.momentum'?"),
        ("+schedule.peek=0.5", "Did you mean 'schedule.peak'?"),
        ("+task.mixupp=0.5", "Did you mean 'task.mixup'?"),
        ("+loss.cross_entropy.wieght=2", "Did you mean 'loss.cross_entropy.weight'?"),
        ("+transforms.train.2.pixel=2", "Did you mean 'transforms.train.2.pixels'?"),
        ("model=resnet8", "Did you mean 'resnet9'?"),
        ("model._target_=torch.nn.Lineer", "Did you mean 'Linear'?"),
        ("train.monitor=acuracy", "Did you mean 'accuracy'?"),
        ("train.batch_size=0", "train.batch_size=0 is impossible: it should be greater than 0"),
        ("train.epochs=1.5", "train.epochs=1.5 is impossible"),
        ("train.epochs=true", "train.epochs=True is impossible"),
        ("train.shards=many", "a valid integer, or it should be 'auto'"),
        ("train.shards=100", "train.shards: a batch of 24 has too few samples"),
        ("optimizer.lr=-1", "optimizer.lr: -1 is impossible"),
        ("optimizer.lr=nan", "optimizer.lr: nan is impossible"),
        ("optimizer.momentum=-1", "Invalid momentum"),
        ("model.width=0", "model.width=0 is impossible"),
        ("model.dropout=high", "model.dropout='high' is impossible"),
        ("optimizer=custom", "Pass optimizer._target_=VALUE"),
        ("benchmark=full_accuracy", "a gate needs a baseline"),
        ("benchmark.file=b.json", "nothing would be compared"),
        ("+dataset.weight=3", "The main set's is data.weight"),
        ("+dataset.split=val", "the same split"),
        (
            "dataset.root=data",
            "Pick one that does: cifar10, huggingface, image_folder, webdataset.",
        ),
        ("+model=mlp", "Drop the '+'"),
        ("+loss.own._target_=torch.nn.CrossEntropyLoss", "with (output, batch, step)"),
        ("--out=folder", "takes no --out"),
        ("check", "The verb comes first"),
        ("hydra.sweep.dir=x", "folder is hydra.run.dir"),
        ("-m hydra.run.dir=x", "folder is hydra.sweep.dir"),
        ("-m seed=0,1 +model.widht=3", "Did you mean 'model.width'?"),
        ("-m model.width=4,-1", "model.width=-1 is impossible"),
        ("seed=0,1", "add --multirun"),
        ("note=a=b(c)", "quote it for Hydra too"),
        ("note=${nowhere}", "nowhere"),
        ("device=cuda cuda.devices=[99]", "cuda.devices"),
        ("parallel.backend=nccl", "needs CUDA"),
        ("parallel.sync_batch_norm=true", "needs CUDA"),
        ("ranks=3 train.shards=4", "Set ranks to one of 1, 2, 4"),
    ],
)
def test_a_mistake_is_named_before_training(cli, tmp_path, override, message):
    assert message in cli(*TINY, *override.split(), status=2)
    assert not list(tmp_path.rglob("*.pt"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("train:\n  epohcs: 3", "Did you mean 'train.epochs'?"),
        ("model:\n  widht: 3", "Did you mean 'model.width'?"),
        ("train:\n  epochs: -3", "train.epochs=-3 is impossible"),
        ("train:\n\tepochs: 3", "not valid YAML"),
    ],
)
def test_a_mistake_in_a_users_yaml_names_the_file(cli, tmp_path, content, message):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    (tmp_path / "conf/experiment/mine.yaml").write_text(f"# @package _global_\n{content}\n")
    output = cli("--config-dir", "conf", "experiment=mine", status=2)
    assert message in output
    assert "conf/experiment/mine.yaml" in output


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_users_yaml_is_read_as_editors_save_it(tmp_path, encoding, newline):
    (tmp_path / "experiment").mkdir()
    text = "# A comment first.\n" + from_manual("conf/experiment/wide.yaml") + "note: café\n"
    (tmp_path / "experiment/wide.yaml").write_text(text, encoding, newline=newline)
    config = expframe.compose("experiment=wide", config_dir=tmp_path)
    assert (config.model["width"], config.train.epochs, config.note) == (48, 30, "café")


@given(st.sampled_from([key for key in KEYS if key[-1].isalpha()]))
def test_any_key_with_a_doubled_letter_leads_back_to_itself(key):
    assert unknown_key_message(key + key[-1], KEYS).endswith(f"Did you mean '{key}'?")


def test_a_users_config_wins_over_a_built_in_one(tmp_path):
    (tmp_path / "optimizer").mkdir()
    (tmp_path / "optimizer/adam.yaml").write_text("_target_: torch.optim.Adam\nlr: 0.123\n")
    assert expframe.compose("optimizer=adam", config_dir=tmp_path).optimizer["lr"] == 0.123


@pytest.mark.long
def test_a_recipes_optimiser_values_stay_with_its_optimiser():
    for experiment in (ROOT / "conf/experiment").glob("*.yaml"):
        chosen = expframe.compose(f"experiment={experiment.stem}", "optimizer=adam").optimizer
        assert chosen == yaml.safe_load((ROOT / "conf/optimizer/adam.yaml").read_text())


def test_the_demo_is_the_default_and_stays_out_of_other_recipes():
    assert expframe.compose() == expframe.compose("experiment=demo_classification")
    assert expframe.compose("model=mlp").model["hidden"] == [256, 256]
    assert expframe.compose("dataset=cifar10").model["width"] != expframe.compose().model["width"]


def test_an_experiment_takes_another_model():
    swapped = expframe.compose("experiment=cifar10_quick", "model=mlp")
    assert swapped.model == expframe.compose("model=mlp").model
    assert expframe.compose("experiment=cifar10_quick", "model=resnet9").model["width"] == 16


def test_an_experiment_without_its_header_is_told_so(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/mine.yaml").write_text("train:\n  epochs: 3\n")
    with pytest.raises(expframe.InputError, match=r"(?s)@package _global_.*mine.yaml"):
        expframe.compose("experiment=mine", config_dir=tmp_path)


def test_a_runs_config_repeats_it(cli, unbroken, tmp_path):
    cli("--config-path", unbroken, "--config-name", "config", "hydra.run.dir=again")
    assert outcome_of(tmp_path / "again") == outcome_of(unbroken)


def test_a_data_set_of_another_task_is_refused_with_those_that_fit(cli, tmp_path):
    (tmp_path / "conf/dataset").mkdir(parents=True)
    (tmp_path / "conf/dataset/boxes.yaml").write_text("_target_: x.Boxes\ntask: detection\n")
    output = cli("--config-dir", "conf", "dataset=boxes", status=2)
    assert "Data sets for classification: cifar10, huggingface, image_folder, shapes" in output


@pytest.mark.parametrize(
    ("words", "shown"),
    [
        (["--help"], "expframe resume DIR"),
        (["--cfg", "job", "train.epochs=77"], "epochs: 77"),
        (["--cfg", "job", "-p", "optimizer", "optimizer=adam"], "torch.optim.Adam"),
        (["--info", "defaults"], "model/resnet9"),
        (["list"], "sampler=balanced"),
        (["explain", "train.epochs"], "0 only evaluates"),
        (["-sc", "install=bash"], "complete"),
        (["train.epoch=1"], "Did you mean"),
    ],
)
def test_questions_are_answered_without_torch(words, shown, tmp_path):
    command = [sys.executable, "-X", "importtime", "-m", "expframe", *words]
    done = subprocess.run(command, capture_output=True, text=True, cwd=tmp_path)
    assert shown in done.stdout + done.stderr
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "hydra" in imported
    assert "torch" not in imported


def test_a_missing_root_falls_back_on_the_machine(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    monkeypatch.delenv("EXPFRAME_ROOT_CIFAR10", raising=False)

    def root(*overrides):
        return expframe.compose("dataset=cifar10", *overrides).dataset["root"]

    assert root() is None
    (tmp_path / "expframe").mkdir()
    (tmp_path / "expframe/roots.yaml").write_text("cifar10: /from/file\r\n", "utf-8-sig")
    assert root() == "/from/file"
    monkeypatch.setenv("EXPFRAME_ROOT_CIFAR10", "/from/variable")
    assert root() == "/from/variable"
    assert root("dataset.root=/from/override") == "/from/override"


def test_a_missing_folder_says_what_to_do(cli, tmp_path):
    nowhere = {"XDG_CONFIG_HOME": str(tmp_path), "EXPFRAME_ROOT_CIFAR10": ""}
    assert "Pass dataset.root=FOLDER" in cli("dataset=cifar10", status=2, env=nowhere)
    output = cli("dataset=cifar10", "dataset.root=nowhere", status=2)
    assert f"{tmp_path}/nowhere does not exist" in output
    assert "dataset.download=true" in output


def test_text_that_the_locale_cannot_show_is_escaped(cli):
    ascii_only = {"PYTHONIOENCODING": "ascii"}
    output = cli("--cfg", "job", "note='zoë'", launcher=[EXPFRAME], env=ascii_only)
    assert r"note: zo\xeb" in output


def test_a_folder_can_be_used_again_after_a_typo(train):
    train("run", "+model.widht=3", status=2)
    assert result_of(train("run"))["status"] == "completed"
