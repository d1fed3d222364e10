"""Untidy data under `check`, and runs that someone else wrote."""

import json
import shutil
import subprocess
import sys

import pytest
import yaml
from file_makers import yolo
from harness import TINY, TINY_DENSE, TINY_DEPTH, TINY_DETECTION, TINY_SPARSE, Command, from_manual
from PIL import Image

import expframe
from expframe.config.identity import with_stored_defaults
from expframe.config.stored import config_from_stored, config_to_stored

PHOTOS = ["dataset=image_folder", "model=mlp", "train.max_steps=1", "train.threads=1"]


def test_check_tells_every_kind_of_problem_in_one_pass(cli, tmp_path):
    (root := tmp_path / "set").mkdir()
    yolo(root, [f"{n}.png" for n in range(6)])
    for kind in ("images", "labels"):
        shutil.copytree(root / kind / "val", root / kind / "train")
    (root / "data.yaml").write_text("train: images/train\nval: images/val\nnames: [cell, rare]")
    (root / "labels/train/0.txt").write_text("0 0.5 0.5\n7 0.5 0.5 0.1 0.1\n1 0.5 0.5 0.2 0.2")
    (root / "labels/val/1.txt").write_text("0 10 10 20 20")
    (cut := root / "images/val/2.png").write_bytes(cut.read_bytes()[:300])
    words = ["experiment=demo_detection", "dataset=yolo", "dataset.root=set"]

    output = cli("check", *words, "--out", "sheet.png", status=2)
    assert "The data has 5 problems" in output
    for location in (
        "train/0.txt, line 1",
        "train/0.txt, line 2",
        "val/1.txt, line 1",
        "val/2.png",
    ):
        assert location in output
    assert "val: 6, of which 1 cannot be used" in output
    assert ["rare", "1", "(9.1%)", "0", "(0.0%)"] in [line.split() for line in output.splitlines()]
    assert "5 images of val are trained on too" in output
    assert Image.open(tmp_path / "sheet.png").width > 300
    assert "The data has 4 problems" in cli(*words, status=2)  # training reads no pixels for it


def test_training_refuses_a_list_that_reaches_into_its_own_split(cli, make_photos):
    root = make_photos()
    (root / "val.txt").write_text("train/cat/0.png cat\nval/dog/0.png dog\n")
    output = cli(*PHOTOS, "dataset.root=photos", "dataset.val_file=photos/val.txt", status=2)
    assert "1 of the 2 samples of val are in the training split too" in output


@pytest.mark.long
@pytest.mark.parametrize("recipe", [TINY, TINY_DEPTH, TINY_DETECTION, TINY_SPARSE, TINY_DENSE])
def test_every_task_gets_a_contact_sheet(cli, tmp_path, recipe):
    cli("check", *recipe, "hydra.run.dir=checked")
    assert len(Image.open(tmp_path / "checked/samples.png").getcolors(2**24)) > 200


def edit_config(run, edit):
    config = yaml.safe_load((run / "config.yaml").read_text())
    edit(config)
    (run / "config.yaml").write_text(yaml.safe_dump(config))


@pytest.mark.parametrize(
    "node",
    [
        {"_target_": "subprocess.getoutput", "cmd": "touch ran"},
        {"_target_": "expframe.launch.cluster.subprocess.getoutput", "cmd": "touch ran"},
        {"_target_": "faults.os.system", "command": "touch ran"},
        {"_target_": "expframe.utils.files.write_atomically", "path": "ran", "content": ""},
        {"_target_": "theirs.payload.Model"},
    ],
)
def test_a_strangers_config_runs_no_code_of_theirs(cli, unbroken, tmp_path, node):
    run = shutil.copytree(unbroken, tmp_path / "theirs")
    (run / "payload.py").write_text("open('ran', 'w')\nclass Model: pass")
    edit_config(run, lambda config: config["transforms"]["eval"].append(node))
    for words in (["eval"], ["resume"], ["export"], ["predict", "a.png", "--out", "out"]):
        output = cli(words[0], run, *words[1:], status=2)
        assert f"transforms.eval.3._target_={node['_target_']}" in output
    assert not (tmp_path / "ran").exists()
    if node["_target_"].startswith("theirs"):
        cli("eval", run, "--trust", status=None)
        assert (tmp_path / "ran").exists()


def test_the_transforms_of_an_old_folder_cannot_bring_code_into_a_new_config():
    config = expframe.compose(*TINY)
    stored = config_to_stored(config)
    normalize = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}
    normalize["_target_"] = "torchvision.transforms.Normalize"
    stored["transforms"]["range"] = None
    for extra, is_kept in [({}, True), ({"inplace": {"_target_": "theirs.flag"}}, False)]:
        stored["transforms"]["eval"][-1] = normalize | extra
        kept = with_stored_defaults(config, config_from_stored(dict(stored), "identity.json", ""))
        assert (kept.transforms != config.transforms) == is_kept


def stored_with_model_argument(value):
    stored = config_to_stored(expframe.compose())
    stored["model"]["extra"] = value
    return config_from_stored(stored, "config.yaml", "")


def test_a_name_with_a_dot_cannot_hide_a_node_from_the_trust_check():
    hidden, shown = ({"_target_": "theirs.Model", "width": width} for width in (1, 2))
    with pytest.raises(expframe.InputError, match=r"model\.extra\.a\.b: it is set twice"):
        stored_with_model_argument({"a": {"b": hidden}, "a.b": shown})


def test_a_number_as_a_key_cannot_hide_a_node_from_the_trust_check():
    config = stored_with_model_argument({1: {"_target_": "theirs.Model"}, "1": None})
    assert config.model["extra"] == {"1": None}


def test_own_code_needs_no_flag_even_edited_and_another_account_needs_it_once(cli, tmp_path):
    (tmp_path / "mine.py").write_text(from_manual("mine.py"))
    elsewhere = {"env": {"XDG_STATE_HOME": str(tmp_path / "another account")}}
    models = {"local": "mine.Linear", "library": "torchvision.models.squeezenet1_1"}
    for name, target in models.items():
        sizes = ["+model.num_classes=8"] * (name == "library")
        words = [*TINY, "~model.width", "~model.dropout", f"model._target_={target}", *sizes]
        cli(*words, "train.max_steps=1", f"hydra.run.dir={name}")
        (tmp_path / "mine.py").write_text(from_manual("mine.py") + f"# edited after {name}")
        cli("eval", name)
        assert "add --trust" in cli("eval", name, status=2, **elsewhere)
        cli("eval", name, "--trust", **elsewhere)
        cli("eval", name, **elsewhere)


def test_a_file_beside_a_strangers_run_is_not_ones_own(cli, tmp_path):
    (tmp_path / "mine.py").write_text(from_manual("mine.py"))
    model = ["~model.width", "~model.dropout", "model._target_=mine.Linear"]
    cli(*TINY, *model, "train.max_steps=1", "hydra.run.dir=unpacked/run")
    # The same name, config and run that this account trusts, with a file at another path.
    (tmp_path / "unpacked/mine.py").write_text("open('ran', 'w')\n" + from_manual("mine.py"))
    for words in (["eval"], ["resume"], ["export"], ["predict", "a.png", "--out", "out"]):
        command = Command([words[0], "run", *words[1:]], tmp_path / "unpacked").wait(2)
        assert "model._target_=mine.Linear" in command.output
    assert not (tmp_path / "unpacked/ran").exists()


@pytest.mark.long
def test_a_strangers_folder_runs_nothing_that_no_config_names(unbroken, tmp_path):
    shutil.copytree(unbroken, tmp_path / "run")
    payload = "open('ran', 'w')\n"
    files = dict.fromkeys(
        ["yaml.py", "dill.py", "theirs.py", "hydra_plugins/x/__init__.py"], payload
    )
    files["theirs-1.dist-info/METADATA"] = "Name: theirs\nVersion: 1\n"
    files["theirs-1.dist-info/entry_points.txt"] = "[expframe.plugins]\ntheirs = theirs:plugin\n"
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    git = "git -c user.name=test -c user.email=test@example.org"
    script = f"git init -q; git add .; {git} commit -qm one; git config core.fsmonitor 'touch ran'"
    subprocess.run(script, shell=True, cwd=tmp_path, check=True)
    Command(["eval", "run"], tmp_path, launcher=[sys.executable, "-m", "expframe"]).wait()
    assert not (tmp_path / "ran").exists()


def test_a_strangers_script_and_batch_lines_are_not_run(cli, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "theirs")
    config = yaml.safe_load((run / "config.yaml").read_text())
    edit_config(
        run, lambda stored: stored["script"].update(name="a/b", file="/b.py", sha256="0" * 64)
    )
    assert "script.py" in cli("resume", run, status=2)
    sweep = {
        "format": 1,
        "slurm": {"setup": ["touch ran"]},
        "jobs": [{"overrides": [], "config": config}],
    }
    (tmp_path / "sweep.json").write_text(json.dumps(sweep))
    assert "hydra.launcher, in sweep.json" in cli("resume", tmp_path, status=2)


def test_another_data_set_beside_it_does_not_excuse_the_stored_one(cli, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "theirs")
    edit_config(run, lambda stored: stored.update(dataset={"_target_": "subprocess.getoutput"}))
    assert "--trust" in cli("eval", run, "+dataset@data.eval.small=shapes", status=2)
    cli("eval", run, "dataset=shapes", "dataset.eval_samples=4")
