"""The examples of today's manual and of each release's, made small by further overrides."""

import pkgutil
import re
import shutil
import signal

import pytest
import torch
import yaml
from harness import (
    ROOT,
    TINY,
    checkpoints_of,
    logged,
    outcome_of,
    result_of,
    strike,
    tensorboard_of,
)
from release.manuals import RELEASED, TODAY, Manual, commands_in, distinct_manuals, for_each_wording
from safetensors.torch import load_file
from walkthrough import PAGES

from expframe.cli.arguments import parse_arguments
from expframe.cli.verbs import VERBS
from expframe.config.catalog import Catalog
from expframe.config.compose import Composer

KILLED = -signal.SIGKILL


@for_each_wording("my_losses.py", "own-loss")
def test_a_local_loss_has_the_one_rank_hash_after_a_kill(manual, cli, tmp_path):
    manual.save(tmp_path, "my_losses.py")
    (example,) = manual.commands("own-loss")
    words = [*example, *TINY, "train.shards=2"]
    cli(*words, "ranks=1", "hydra.run.dir=one")
    cli(*words, *strike(7, "kill_run"), "hydra.run.dir=two", status=KILLED)
    cli("resume", "two")
    assert result_of(tmp_path / "two")["ranks"] == 2
    assert outcome_of(tmp_path / "two") == outcome_of(tmp_path / "one")
    terms = [line["loss/entropy"] for line in logged(tmp_path / "two") if "loss" in line]
    assert terms[0] == 0
    assert terms[1] == pytest.approx(0.1 / 50 * -2.05, rel=0.05)  # near ln 8, from a guessing model
    assert torch.load(checkpoints_of(tmp_path / "two")[-1])["loss"]["entropy.log_temperature"] != 0


@for_each_wording("finetune-groups", "finetune")
@pytest.mark.long
def test_fine_tuning_survives_kills_on_both_sides_of_the_unfreezing(
    manual, cli, tmp_path, cifar_root
):
    recipe = yaml.safe_load((ROOT / "conf/experiment/cifar10_finetune.yaml").read_text())
    assert yaml.safe_load(manual.examples["finetune-groups"]).items() <= recipe.items()
    (tmp_path / "cifar").symlink_to(cifar_root)
    (words,) = manual.commands("finetune")
    words += [
        "transforms.size=32",
        "train.batch_size=8",
        "train.epoch_fraction=0.0048",
        "device=cpu",
    ]
    words += ["data.holdout=0.004", "train.epochs=2", "train.threads=1", "log.pictures=0"]
    cli(*words, "hydra.run.dir=whole")
    fault = "_target_:faults.Strike,step:5,action:kill_run,rank:0,marker:m"
    second = f"+callbacks.second={{{fault}}}"
    words += [
        *strike(3, "kill_run"),
        second,
        "checkpoint.every_steps=2",
        "hydra.run.dir=killed",
    ]
    cli(*words, status=KILLED)
    assert "Resuming after step 2" in cli(*words, status=KILLED)
    assert "Resuming after step 4" in cli(*words)
    assert outcome_of(tmp_path / "killed") == outcome_of(tmp_path / "whole")

    import timm

    pretrained = dict(timm.create_model("resnet18.a1_in1k", pretrained=True).named_parameters())
    trunk = [name for name in pretrained if not name.startswith("fc.")]
    _, frozen, unfrozen = (torch.load(file) for file in checkpoints_of(tmp_path / "whole"))
    assert all(torch.equal(frozen["model"][name], pretrained[name]) for name in trunk)
    assert not any(torch.equal(unfrozen["model"][name], pretrained[name]) for name in trunk)
    rates = sorted({group["lr"] for group in unfrozen["optimizer"]["param_groups"]})
    assert rates == pytest.approx([rates[1] / 10, rates[1]])


@for_each_wording("new-head")
def test_ten_classes_start_three_only_with_the_head_named(
    manual, cli, tmp_path, cifar_root, make_photos
):
    (tmp_path / "cifar").symlink_to(cifar_root)
    make_photos()
    ten, three = manual.commands("new-head")
    small = ["model.width=4", "train.max_steps=1", "train.batch_size=8", "train.threads=1"]
    cli(*ten, *small, "data.holdout=0.004")
    output = cli(*three[:-1], *small, status=2)
    assert "head.weight: [10, 32] there, [3, 32] here" in output
    assert "head.bias: [10] there, [3] here" in output
    assert "init.fresh=[head]" in output
    cli(*three, *small, "hydra.run.dir=three")
    given = load_file(tmp_path / "ten/model.safetensors")
    start = torch.load(checkpoints_of(tmp_path / "three")[0])["model"]
    assert all(torch.equal(start[name], given[name]) for name in given if "head" not in name)
    assert start["head.weight"].shape == (3, 32)


@for_each_wording("mixture")
def test_a_mixture_draws_three_to_one_and_named_sets_are_reported(manual, cli, tmp_path):
    (words,) = manual.commands("mixture")
    words += [*TINY, "data.mix.extra.train_samples=90", "train.monitor=large/accuracy"]
    words += [f"data.eval.{name}.eval_samples=20" for name in ("small", "large")]
    for key, diary in {"dataset": "main", "data.mix.extra": "extra"}.items():
        words += [f"{key}._target_=faults.Flawed", f"+{key}.diary={tmp_path / diary}"]
    cli(*words, "ranks=2", "hydra.run.dir=run")
    drawn = [len((tmp_path / diary).read_text().split()) for diary in ("main", "extra")]
    assert drawn == [300, 100]
    metrics, events = result_of(tmp_path / "run")["metrics"], tensorboard_of(tmp_path / "run")
    for name in ("accuracy", "small/accuracy", "large/accuracy"):
        assert events.Scalars(name)[-1].value == pytest.approx(metrics[name])


@for_each_wording("early-stopping")
@pytest.mark.long
def test_early_stopping_is_the_same_on_two_ranks_and_across_a_kill(manual, cli, tmp_path):
    (example,) = manual.commands("early-stopping")
    words = [*TINY, *example, "train.shards=2"]
    cli(*words, "hydra.run.dir=one")
    result = result_of(tmp_path / "one")
    accuracies = [entry["metrics"]["accuracy"] for entry in result["history"]]
    best = accuracies.index(max(accuracies))
    assert len(accuracies) == best + 4 < 100
    assert (result["stopped_early"], result["scored_weights"]) == (True, "best")
    assert result["metrics"] == result["history"][best]["metrics"]
    assert [line["lr"] for line in logged(tmp_path / "one") if "lr" in line][-1] <= 0.0201

    late = strike(result["steps"] - 2, "kill_run")
    cli(*words, "ranks=2", *late, "hydra.run.dir=two", status=KILLED)
    cli("resume", "two")
    assert outcome_of(tmp_path / "two") == outcome_of(tmp_path / "one")
    best_file = tmp_path / "two/checkpoints/train-best.safetensors"
    cli("eval", "two", f"init.weights={best_file}", "hydra.run.dir=best")
    scored = result_of(tmp_path / "best")
    assert scored["metrics"] == result["metrics"]
    assert scored["weights_sha256"] == result["weights_sha256"]


@for_each_wording("mine.py", "conf/model/linear.yaml", "conf/dataset/brightness.yaml", "own-model")
def test_a_local_model_and_data_set(manual, cli, tmp_path):
    manual.save(tmp_path, "mine.py", "conf/model/linear.yaml", "conf/dataset/brightness.yaml")
    (words,) = manual.commands("own-model")
    cli(*words, "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    assert (result["parameters"], result["eval_samples"]) == (2 * 3072 + 2, 64)
    assert result["history"][-1]["loss"] < result["history"][0]["loss"]


def test_no_example_of_own_code_is_longer_than_30_lines():
    files = {name: text for name, text in TODAY.examples.items() if name.endswith((".py", ".yaml"))}
    assert [name for name, text in files.items() if text.count("\n") > 30] == []


def test_links_between_pages_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    links = [(p, t) for p in pages for t in re.findall(r"\]\((?!http)([^)#]+)", p.read_text())]
    assert links
    assert [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []


PUBLIC_NAMES = {
    "expframe": "Batch BatchTransform Callback Chart Context ExpframeError ExportSpec Findings "
    "GateFailed InputError Interrupted ParallelPlan Plugin RunFailed Sample SampleTransform "
    "Sampler Settings Table Task Terms build_dataset build_sampler compose fit load run sweep",
    "expframe.data": "class_facts draw_scene generator image_tensor open_image output_paths "
    "read_image reading_on single_images to_picture",
    "expframe.tasks": "Classification Classifier DenseMatching Depth DepthEstimator Detection "
    "Detector DetectorFreeMatcher FlowEstimator Matcher SparseMatching",
    "expframe.models": "conv_bn_relu",
    "expframe.tasks.depth.transforms": "RandomCrop RandomFlip RandomRotation RandomScale Resize",
    "expframe.tasks.depth.task": "Depth",
}


@pytest.mark.parametrize("module", PUBLIC_NAMES)
def test_every_public_name_imports(module):
    for name in PUBLIC_NAMES[module].split():
        assert callable(pkgutil.resolve_name(f"{module}:{name}"))


@pytest.mark.parametrize(
    "module", ["expframe", "expframe.data", "expframe.models", "expframe.tasks"]
)
def test_nothing_else_is_public(module):
    assert sorted(pkgutil.resolve_name(module).__all__) == sorted(PUBLIC_NAMES[module].split())


def every_command():
    """But those that test_guides.py runs, and the verbs' own examples."""
    topics = Manual(ROOT / "README.md", *sorted({*ROOT.glob("docs/*.md")} - {*PAGES}))
    blocks = {block for manual in [topics, *RELEASED.values()] for block in manual.blocks("sh")}
    return [words for block in sorted(blocks) for words in commands_in(block)]


@pytest.mark.long
def test_every_command_in_the_manual_is_understood(tmp_path, monkeypatch):
    """Most need data or hours, so their verbs, keys and values are checked without a run."""
    monkeypatch.setenv("PW", "made-up")
    TODAY.save(tmp_path, *(name for name in TODAY.examples if re.match("conf/.*/", name)))
    composer, commands = Composer(Catalog([tmp_path / "conf"])), every_command()
    assert len(commands) > 50
    for words in (
        own for own in commands if not {"experiment=segments", "paths.data=."} & {*own}
    ):  # these need more files
        assert "=" in words[0] or words[0].startswith("-") or words[0] in VERBS
        if words[0] == "report":
            assert parse_arguments("report", words[1:]).overrides
            continue
        overrides = [word for word in words if "=" in word and not word.startswith("-")]
        is_open = words == ["check", "dataset.root=DIR"] or "hydra/sweeper=optuna" in words
        if words[0] in ("eval", "export", "fork", "resume") or is_open:
            assert len(composer.parse(overrides)) == len(overrides)  # the rest depends on a run
        else:
            assert composer.config(composer.expand_grid(overrides)[0]).task


WALK_NAMES = ["sweep", "search", "gate", "trace", "speed", "deployment", "layouts", "finished-run"]
WALKS = [
    pytest.param(manual, name, id=f"{name}-{version}")
    for name in WALK_NAMES
    for version, manual in distinct_manuals(name).items()
]


@pytest.mark.long
@pytest.mark.parametrize(("manual", "name"), WALKS)
def test_the_manuals_walks_run(manual, name, cli, tmp_path, make_photos):
    small = {
        "search": [*TINY, "hydra.sweeper.n_trials=2"],
        "speed": [*TINY, "benchmark.warmup=0", "benchmark.steps=1", "benchmark.seeds=1"],
        "gate": [*TINY, "benchmark.seeds=3"],
        "trace": [*TINY, "benchmark.seeds=1"],
        "layouts": [*TINY[1:], "model.depth=2", "model.width=8", "train.max_steps=1"],
    }.get(name, TINY)
    shutil.copy(make_photos() / "val/cat/0.png", tmp_path / "a.jpg")
    cli(*TINY, "hydra.run.dir=RUN")
    for words in manual.commands(name):
        own = {word.partition("=")[0] for word in words if re.search("[,(]|batch_size", word)}
        trains = words[0] not in VERBS or words[0] == "baseline"
        shrinking = [word for word in small if word.partition("=")[0] not in own] * trains
        lenient = ["benchmark.margin=0.999"] * (name == "speed")  # one step's time means nothing
        assert cli(*words, *shrinking, *lenient)
