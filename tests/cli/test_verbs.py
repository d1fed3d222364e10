"""The run folder, and what reads it: eval, predict, check and expframe.run."""

import io
import json
import subprocess

import pytest
import torch
import yaml
from harness import EXPFRAME, TINY, logged, outcome_of, result_of, tensorboard_of
from PIL import Image
from safetensors.torch import load_file
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

import expframe

PHOTOS = ["dataset=image_folder", "model=mlp", "train.batch_size=8", "train.epochs=2"]


@pytest.mark.slow
def test_the_default_run_learns_the_shapes(cli, tmp_path):
    output = cli("train.threads=1", launcher=[EXPFRAME])
    (folder,) = tmp_path.glob("outputs/*/*")
    assert result_of(folder)["metrics"]["accuracy"] > 0.9
    for shown in ("Hardware:", "103,824 parameters", "train 4,096", " left", "top5"):
        assert shown in output
    assert output.rstrip().endswith(str(folder))


def test_the_folder_holds_what_it_takes_to_repeat_the_run(train, tmp_path):
    note = r"'[red]1e3 \${seed} é'"
    run = train("run", "log.pictures=2", "log.every_steps=4", "tags=[a,b]", f"note={note}")

    result = result_of(run)
    expected = {"format": 1, "status": "completed", "task": "classification", "seed": 0, "ranks": 1}
    expected |= {"steps": 10, "eval_samples": 31, "exact": True, "scored_weights": "last"}
    assert expected.items() <= result.items()
    assert (result["tags"], result["note"]) == (["a", "b"], "[red]1e3 ${seed} é")
    assert result["samples_per_second"] > 0
    assert result["stages"]["train"]["metrics"] == result["history"][-1]["metrics"]
    weights = load_file(run / "model.safetensors")
    counted = [w.numel() for name, w in weights.items() if name.endswith(("weight", "bias"))]
    assert result["parameters"] == sum(counted)
    assert yaml.safe_load((run / "config.yaml").read_text())["train"]["shards"] == 1
    assert "epoch 2/2" in (run / "run.log").read_text()

    (start,) = json.loads((run / "provenance.json").read_text())["starts"]
    assert start["command"][1:3] == TINY[:2]
    assert torch.__version__.startswith(start["packages"]["torch"])

    events = tensorboard_of(run)
    assert [event.step for event in events.Scalars("loss/cross_entropy")] == [4, 8, 10]
    assert events.Scalars("accuracy")[-1].value == pytest.approx(result["metrics"]["accuracy"])
    assert Image.open(io.BytesIO(events.Images("samples/1")[-1].encoded_image_string)).width == 192
    (content,) = events.PluginTagToContent("hparams").values()
    assert parse_session_start_info_plugin_data(content).hparams["optimizer.lr"].number_value == 0.2


def test_eval_repeats_the_figures_in_a_new_folder(cli, train, tmp_path):
    run = train("run", r"note='\${nowhere}'", "train.shards=4")
    cli(
        "eval",
        run,
        "experiment=demo_classification",
        "model.width=4",
        "dataset.eval_samples=31",
        "ranks=3",
        "hydra.run.dir=scored",
    )
    scored, trained = result_of(tmp_path / "scored"), result_of(run)
    for key in ("metrics", "weights_sha256", "eval_samples", "note"):
        assert scored[key] == trained[key]
    assert "would change" in cli("eval", run, f"hydra.run.dir={run}", status=2)


def test_eval_on_other_data_maps_classes_by_name(cli, tmp_path, make_photos):
    cli(*PHOTOS, f"dataset.root={make_photos()}", "hydra.run.dir=run")
    other = make_photos("other", seed=1)
    subprocess.run(["rm", "-r", other / "train", other / "val/cat"], check=True)
    cli("eval", "run", "dataset=image_folder", f"dataset.root={other}", "hydra.run.dir=scored")
    scored = result_of(tmp_path / "scored")
    assert (scored["eval_samples"], scored["metrics"]["accuracy"]) == (8, 1)
    assert "the model is for ['cat', 'dog', 'fox']" in cli(
        "eval", "run", "dataset=shapes", status=2
    )


def test_eval_asks_what_a_holdout_means_for_other_data(cli, tmp_path, make_photos):
    flat = make_photos() / "train"
    cli(*PHOTOS, f"dataset.root={flat}", "data.holdout=0.25", "hydra.run.dir=run")
    other = ["eval", "run", f"dataset.root={flat.parent}/val", "hydra.run.dir=scored"]
    assert "Add data.holdout=null" in cli(*other, status=2)
    cli(*other, "data.holdout=null", "+dataset.split=train")
    assert result_of(tmp_path / "scored")["eval_samples"] == 12


def test_predict_needs_only_the_run(cli, tmp_path, make_photos):
    cli(*PHOTOS, f"dataset.root={make_photos()}", "hydra.run.dir=run")
    inputs = (tmp_path / "photos").rename(tmp_path / "elsewhere") / "val"
    (inputs / "fox/0.png").rename(tmp_path / "a=b.png")
    cli("predict", "run", inputs, "a=b.png", "--out", "out")
    rows = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    assert [row["class"] for row in rows] == ["cat"] * 4 + ["dog"] * 4 + ["fox"] * 4
    assert sum(rows[0]["top5"].values()) == pytest.approx(1)
    assert len(list((tmp_path / "out").glob("*.png"))) == 12

    assert "Choose another path" in cli("predict", "run", inputs, "--out", "a=b.png", status=2)
    (inputs / "cat/1.png").write_text("no image")
    output = cli("predict", "run", inputs / "cat", "--out", "partly", status=2)
    assert "cat/1.png" in output
    assert len(list((tmp_path / "partly").glob("*.png"))) == 3


def test_check_lists_every_bad_file(cli, tmp_path, make_photos):
    words = ["check", *PHOTOS, f"dataset.root={(root := make_photos())}"]
    assert "train: 24" in cli(*words)
    (root / "train/dog/3.png").write_bytes((root / "train/dog/3.png").read_bytes()[:300])
    (root / "val/fox/1.png").write_text("no image")
    output = cli(*words, status=2)
    assert "2 problems" in output
    assert "train/dog/3.png" in output
    assert "val/fox/1.png" in output
    assert "Did you mean 'optimizer.eps'" in cli(*words, "+optimizer.epss=1", status=2)
    assert {path.name for path in tmp_path.glob("outputs/*/*/*")} == {"samples.png"}


@pytest.mark.long
def test_run_from_python_returns_the_result(tmp_path, unbroken):
    torch.ones(500, 500) @ torch.ones(500, 500)  # the caller's threads make it unsafe to fork
    result = expframe.run(*TINY, "train.shards=4", "ranks=2", f"hydra.run.dir={tmp_path}/run")
    assert result_of(tmp_path / "run").items() <= result.items()
    assert outcome_of(result["folder"]) == outcome_of(unbroken)
    with pytest.raises(expframe.InputError, match=r"seed: 0 -> 1"):
        expframe.run(*TINY, "seed=1", f"hydra.run.dir={tmp_path}/run")
    with pytest.raises(expframe.InputError, match=r"train\.epochs"):
        expframe.run("train.epoch=1")


def test_runs_started_in_the_same_second_get_their_own_folders(start, tmp_path):
    commands = [start(*TINY, "hydra.run.dir='runs/${now:%Y}'") for _ in range(2)]
    for command in commands:
        command.wait()
    assert len(list(tmp_path.glob("runs/*/model.safetensors"))) == 2


@pytest.mark.parametrize("name", ["cifar10", "cifar10_quick"])
def test_the_cifar_recipes_start(cli, cifar_root, name):
    short = ["train.max_steps=1", "train.batch_size=8", "data.holdout=0.002", "train.threads=1"]
    assert "accuracy" in cli(f"experiment={name}", f"dataset.root={cifar_root}", *short)


def test_the_test_split_is_scored_once_and_chooses_nothing(cli, train, unbroken):
    run = train("run", "train.shards=4", "data.test=true")
    assert [line["step"] for line in logged(run) if "test/accuracy" in line] == [10]
    assert result_of(run)["metrics"].keys() == {"accuracy", "top5", "test/accuracy", "test/top5"}
    assert result_of(run)["history"] == result_of(unbroken)["history"]
    assert "never chooses" in cli(*TINY, "data.test=true", "train.monitor=test/top5", status=2)


def test_a_test_split_that_also_validates_is_refused(cli, cifar_root):
    words = ["dataset=cifar10", f"dataset.root={cifar_root}", "data.test=true"]
    assert "data.holdout=0.1" in cli(*words, status=2)
