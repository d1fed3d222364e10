"""Probes, adapters and layer-wise rates, and checkpoints that hold only what changes."""

import json
import shutil
import signal

import pytest
import torch
from harness import (
    TINY_DEPTH,
    TINY_DETECTION,
    Command,
    checkpoints_of,
    outcome_of,
    result_of,
    strike,
)
from hub_models import run_plainly
from PIL import Image
from safetensors.torch import load_file, save_file

import expframe
from expframe.config.catalog import Catalog
from expframe.config.resolve import resolve
from expframe.distributed.group import Group
from expframe.models.lora import add_adapters, merged
from expframe.models.trunks import trunk_of
from expframe.workflows.load import FinishedRun
from expframe.workflows.optimizer import build_optimizer
from expframe.workflows.parts import build_objective, build_parts, build_terms

BRIEF = ["device=cpu", "train.threads=1", "train.shards=2", "log.pictures=0", "train.epochs=2"]
BRIEF += ["dataset.train_samples=16", "dataset.eval_samples=6", "train.batch_size=4"]
TEST_VIT = ["model=timm", "model.name=test_vit", "transforms.size=32"]


def on(folder, mode):
    return ["model=hf_classifier", f"model.name={folder}", f"finetune={mode}", *BRIEF]


def settings_by_name(*overrides, **metadata):
    config = resolve(expframe.compose(*overrides), local_ranks=1).with_metadata(**metadata)
    parts = build_parts(config, Group())
    objective = build_objective(parts, build_terms(config, parts.splits.facts))
    groups = {p: g for g in build_optimizer(config, objective).param_groups for p in g["params"]}
    return {name: groups[p] for name, p in parts.model.named_parameters() if p in groups}


def test_full_lowers_the_rate_block_by_block():
    words = [
        "finetune=full",
        "finetune.lr_factor=0.1",
        "finetune.layer_decay=0.5",
        "optimizer.lr=1",
    ]
    rates = {name: g["base_lr"] for name, g in settings_by_name(*TEST_VIT, *BRIEF, *words).items()}
    names = [
        "head.weight",
        "norm.bias",
        "blocks.5.mlp.fc1.weight",
        "blocks.4.norm1.bias",
        "pos_embed",
    ]
    assert [rates[name] for name in names] == pytest.approx([1, 0.1, 0.1, 0.05, 0.1 / 64])


def test_what_a_model_lists_is_not_decayed_unless_its_run_began_so(hub_model):
    def decayed(*words, **metadata):
        return {n for n, g in settings_by_name(*words, **metadata).items() if g["weight_decay"]}

    now, before = decayed(*TEST_VIT, *BRIEF), decayed(*TEST_VIT, *BRIEF, decay_rules=1)
    assert before - now == {"pos_embed", "cls_token"}
    assert "pos_embed" not in decayed(*TEST_VIT, *BRIEF, "train.decay_biases_and_norms=true")
    encoder = [
        "model=light_depth",
        "model.pretrained=false",
        "finetune=none",
        "dataset=shape_depth",
    ]
    for words in (on(hub_model("dinov2"), "full"), [*encoder, "model.encoder=test_vit"]):
        names = decayed(*words)
        assert len(names) > 20
        assert not [name for name in names if "token" in name or ".pos" in name]


def test_a_run_from_before_no_weight_decay_resumes_with_its_groups(cli, tmp_path):
    words = [*TEST_VIT, *BRIEF, "checkpoint.every_steps=2", "hydra.run.dir=run"]
    cli(*words, *strike(3, "kill_run"), prelude="faults:first_decay_rules", status=-signal.SIGKILL)
    identity = json.loads((file := tmp_path / "run/identity.json").read_text())
    assert identity.pop("decay_rules") == 1
    file.write_text(json.dumps(identity))
    assert "Resuming after step 2" in cli("resume", "run")


@pytest.mark.parametrize("name", ["test_resnet", "test_vit"])
@torch.no_grad()
def test_merged_adapters_give_pefts_output(name):
    import timm

    plain, adapted = (timm.create_model(name).eval() for _ in range(2))
    add_adapters(adapted, trunk_of(adapted), [], rank=2, alpha=6)
    trained = {name: p for name, p in adapted.named_parameters() if p.requires_grad}
    assert len([name for name in trained if "lora_" not in name]) == 2  # the head
    before = adapted.eval()(images := torch.rand(2, 3, 160, 160))
    for parameter in trained.values():
        parameter.add_(torch.randn_like(parameter) * 0.05 * (parameter == 0))
    plain.load_state_dict(merged(adapted.state_dict(), scale=3))
    assert (adapted(images) - before).abs().max() > 0.01
    torch.testing.assert_close(plain(images), adapted(images), atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def lora(tmp_path_factory, hub_model):
    words = [*on(hub_model("dinov2"), "lora"), "optimizer.lr=0.05", "train.ema=0.5"]
    output = Command(
        [*words, "hydra.run.dir=run"], folder := tmp_path_factory.mktemp("lora")
    ).wait()
    assert "Training: 4,616 of " in output.output  # 4 x 4 adapters of 256, and a head of 520
    return words, folder / "run"


def test_what_lora_writes_for_the_hub_predicts_alike_in_plain_transformers(cli, tmp_path, lora):
    cli("export", lora[1], "--hub", "--out", "shared")
    photo = Image.effect_mandelbrot((50, 40), (-2, -1, 1, 1), 30).convert("RGB")
    photo.save(tmp_path / "a.png")
    cli("predict", lora[1], "a.png", "--out", "out")
    (row,) = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    logits = run_plainly(tmp_path / "shared", "ImageClassification", photo)[0].logits
    numbers = json.loads((tmp_path / "shared/config.json").read_text())["label2id"]
    expected = {name: float(logits[0].softmax(0)[numbers[name]]) for name in row["top5"]}
    assert row["top5"] == pytest.approx(expected, abs=1e-5)


def test_checkpoints_and_best_weights_hold_what_trains_and_still_load(lora, tmp_path, hub_model):
    run, best = lora[1], lora[1] / "checkpoints/train-best.safetensors"
    checkpoint, whole = torch.load(checkpoints_of(run)[-1]), load_file(run / "model.safetensors")
    trained = {name for name in whole if "lora_" in name or "classifier" in name}
    assert all(
        set(part) == trained for part in (checkpoint["model"], checkpoint["ema"], load_file(best))
    )
    assert len(whole) == len(load_file(hub_model("dinov2/model.safetensors"))) + len(trained) - 2

    def loaded(*overrides):
        return (
            FinishedRun(run, overrides, Catalog(), False, "predict").load_model().model.state_dict()
        )

    expected = merged(whole | load_file(best), scale=2)
    torch.testing.assert_close(loaded("eval.weights=best"), expected, atol=0, rtol=0)
    alone = f"init.weights={shutil.copy(best, tmp_path)}"
    torch.testing.assert_close(loaded(alone, "model.pretrained=true"), expected, atol=0, rtol=0)
    with pytest.raises(expframe.InputError, match="leaves out its run's frozen weights"):
        loaded(alone)


@pytest.mark.long
def test_lora_has_one_hash_on_two_ranks_and_across_a_kill(cli, tmp_path, lora, hub_model):
    folder = shutil.copytree(hub_model("dinov2"), tmp_path / "copy")
    words = [
        *lora[0],
        "model.name=copy",
        "ranks=2",
        "checkpoint.every_steps=2",
        *strike(5, "kill_run"),
    ]
    cli(*words, "hydra.run.dir=run", status=-signal.SIGKILL)
    weights = load_file(file := folder / "model.safetensors")
    save_file({name: tensor + 1 for name, tensor in weights.items()}, file)
    assert "pretrained" in cli("resume", "run", status=2)
    shutil.copy(hub_model("dinov2/model.safetensors"), file)
    shutil.copytree(tmp_path / "run", tmp_path / "sharded")
    assert "Resuming after step 4" in cli("resume", "run")
    assert outcome_of(tmp_path / "run") == outcome_of(lora[1])
    cli("resume", "sharded", "parallel=fsdp")
    final = (load_file(tmp_path / name / "model.safetensors") for name in ("run", "sharded"))
    torch.testing.assert_close(*final, atol=5e-3, rtol=0)


def test_frozen_weights_that_a_callback_changes_are_saved(cli, tmp_path, hub_model):
    cli(
        *on(hub_model("dinov2"), "probe"), "+callbacks.a._target_=faults.Erode", "hydra.run.dir=run"
    )
    checkpoint = torch.load(checkpoints_of(tmp_path / "run")[-1])
    assert checkpoint["model"].keys() == load_file(tmp_path / "run/model.safetensors").keys()


@pytest.mark.long
def test_a_frozen_trunk_is_computed_once_for_all_jobs(cli, tmp_path):
    """The model notes each image that its trunk sees."""
    words = [*BRIEF, "model=custom", "model._target_=parts.NotingTrunk", "finetune=probe"]
    words += ["finetune.trunk=[trunk]", "transforms.train=${transforms.eval}", "log.pictures=0"]

    def images_seen(*overrides, cache):
        (notes := tmp_path / "seen").write_text("")
        cli(*words, *overrides, env={"XDG_CACHE_HOME": str(tmp_path / cache)})
        return len(notes.read_text())

    assert images_seen("hydra.run.dir=cold", cache="a") == 16 + 6
    assert images_seen("-m", "optimizer.lr=0.1,0.2", "train.threads=2", cache="a") == 2
    assert images_seen("ranks=2", "data.cache_mb=0", "hydra.run.dir=off", cache="a") > 2 * 22
    assert outcome_of(tmp_path / "off") == outcome_of(tmp_path / "cold")
    assert images_seen("seed=1", cache="a") == 16 + 6  # its trunk has other weights
    words.remove("transforms.train=${transforms.eval}")
    assert images_seen(cache="b") == 2 * 16 + 6
    assert len(list(tmp_path.glob("b/expframe/arrays/*/*"))) == 6


@pytest.mark.long
@pytest.mark.parametrize(
    ("words", "key"),
    [
        ([*TINY_DETECTION, "finetune=lora"], "backbone"),
        ([*TINY_DEPTH, "model=light_depth"], "encoder"),
    ],
)
def test_a_hub_backbone_serves_a_detector_and_a_depth_network(cli, tmp_path, hub_model, words, key):
    backbone = [f"model.{key}=transformers:{hub_model('dinov2')}", "model.pretrained=true"]
    cli(*words, *backbone, "model.options=null", "hydra.run.dir=run")
    cli("eval", "run", "hydra.run.dir=again")
    again, metrics = (result_of(tmp_path / name)["metrics"] for name in ("again", "run"))
    assert again == pytest.approx(metrics, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["finetune=probe", "finetune.rank=8"], "would do nothing. Add finetune=lora"),
        (["finetune=probe"], "ResNet9 has no pretrained trunk"),
        ([*TEST_VIT, "finetune=lora"], "would freeze a trunk of random weights"),
        (["finetune=lora", "quantize=qat"], "adapters are merged first"),
    ],
)
def test_what_cannot_be_fine_tuned_is_refused(overrides, message):
    with pytest.raises(expframe.InputError, match=message):
        settings_by_name(*BRIEF, *overrides)
