"""The model that is scored is the one that was trained, and is called what it is."""

import shutil

import pytest
import torch
from harness import TINY, result_of, strike
from projects import ON_PHOTOS, write_photos, write_project
from safetensors.torch import load_file


def test_weights_without_a_place_in_the_model_are_refused(cli, tmp_path):
    vit = [*TINY, "model=vit", "model.width=8", "model.depth=2", "train.max_steps=1"]
    cli(*vit, "hydra.run.dir=run")
    assert "not the one that was trained: blocks.1" in cli("eval", "run", "model.depth=1", status=2)
    cli("eval", "run", "model.depth=1", "init.ignore=[blocks.1]")


def test_a_head_for_other_class_names_must_start_afresh(cli, tmp_path):
    write_project(tmp_path)
    cli(*ON_PHOTOS, "hydra.run.dir=run")
    for seed, split in enumerate(["train", "val"], start=2):
        write_photos(tmp_path / "other" / split, seed=seed, classes=["ant", "bee"])
    words = [*ON_PHOTOS, "dataset.root=other", "init.weights=run"]
    assert "'init.fresh=[head]'" in cli(*words, "init.fresh=[trunk.1]", status=2)
    cli(*words, "init.fresh=[head]")


def test_eval_takes_and_names_the_weights_that_it_is_asked_for(cli, tmp_path):
    write_project(tmp_path)
    cli(*ON_PHOTOS, "train.epochs=3", *strike(6, "zero_weights"), "hydra.run.dir=run")
    history = [
        (e["metrics"]["accuracy"], -e["step"]) for e in result_of(tmp_path / "run")["history"]
    ]
    accuracy, step = max(history)
    assert accuracy > history[-1][0]
    assert f"the best weights, of step {-step}," in cli(
        "eval", "run", "eval.weights=best", "hydra.run.dir=best"
    )
    assert result_of(tmp_path / "best")["metrics"]["accuracy"] == accuracy
    assert "the last weights, of step 6," in cli("eval", "run")
    assert "has not kept its last weights" in cli("eval", "best", "eval.weights=last", status=2)


def test_averaged_weights_are_called_so(cli, train):
    assert "the averaged weights, of step 2," in cli(
        "eval", train("run", "train.ema=0.9", "train.max_steps=2")
    )


def test_a_weights_file_knows_its_own_damage(cli, tmp_path, unbroken):
    file = shutil.copy(unbroken / "model.safetensors", tmp_path / "alone.safetensors")
    file.write_bytes(file.read_bytes()[:-400] + bytes(400))
    assert "damaged or replaced" in cli(*TINY, f"init.weights={file}", status=2)


@pytest.fixture
def script(tmp_path):
    def script(*lines):
        (file := tmp_path / "experiments/mine/study.py").parent.mkdir(parents=True)
        body = "".join(f"    {line}\n" for line in lines)
        file.write_text(
            f"import torch\ndef run(settings):\n    model = settings.build_model()\n{body}"
        )
        return ["script", "mine/study", *TINY, "train.max_steps=2", "hydra.run.dir=run"]

    return script


@pytest.mark.parametrize(
    "edit",
    ["model.trunk[0][3] = torch.nn.Tanh()", "model.head.register_forward_hook(lambda m, x, y: -y)"],
)
def test_a_scripts_edits_to_the_model_are_not_lost_in_eval(cli, script, edit):
    cli(*script(edit, "settings.fit('edited', model)"))
    assert "changed the config's" in cli("eval", "run", status=2)


def test_a_scripts_optimiser_must_hold_the_parameters_of_its_loss(cli, script):
    words = script("settings.fit('a', model, torch.optim.Adam(model.parameters()))")
    output = cli(*words, "+loss.spread._target_=parts.Spread", status=2)
    assert "would never train: spread." in output


@pytest.mark.parametrize(("rule", "moves"), [("frozen:true", False), ("frozen_epochs:1", True)])
def test_a_frozen_group_keeps_its_batch_norm_statistics(train, rule, moves):
    run = train("run", f"+parameter_groups.stem={{match:trunk.0,{rule}}}")
    weights = load_file(run / "model.safetensors")
    assert weights["trunk.0.2.num_batches_tracked"] == (5 if moves else 0)
    assert torch.equal(weights["trunk.0.2.running_var"], torch.ones(4)) != moves
    assert weights["trunk.1.2.num_batches_tracked"] == 10
