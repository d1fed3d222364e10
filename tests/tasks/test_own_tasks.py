"""A user's task from a local file, and a user's model under a built-in task."""

import pytest
from harness import TINY, outcome_of, result_of
from release.manuals import TODAY

import expframe


@pytest.mark.long
def test_multi_label_classification_is_one_file(cli, tmp_path):
    TODAY.save(tmp_path, "tags.py")
    (words,) = TODAY.commands("tags")
    words += ["model.width=4", "train.batch_size=16", "train.threads=1", "train.epochs=2"]
    assert "The config is sound" in cli("check", *words)
    f1 = "+metrics.f1._target_=torchmetrics.classification.MultilabelF1Score"
    cli(*words, f1, "hydra.run.dir=run")
    metrics = result_of(tmp_path / "run")["metrics"]
    assert metrics["f1"] >= metrics["all_right"] > 0.6  # one in eight by chance
    cli("eval", "run", "hydra.run.dir=scored")
    assert result_of(tmp_path / "scored")["metrics"] == metrics
    assert "Unknown key 'task.mixup'" in cli(*words, "task.mixup=0.2", status=2)


def test_a_built_in_task_is_a_base_class(train, unbroken):
    mine, whole = (
        outcome_of(train("run", "task._target_=measures.Errors", "train.shards=4")),
        outcome_of(unbroken),
    )
    assert mine["weights_sha256"] == whole["weights_sha256"]
    assert mine["metrics"] == {"errors": pytest.approx(31 * (1 - whole["metrics"]["accuracy"]))}


def test_a_task_config_of_ones_own_takes_built_in_models_and_data(cli, tmp_path):
    (tmp_path / "conf/task").mkdir(parents=True)
    loss = "loss: {a: {_target_: expframe.tasks.classification.losses.CrossEntropy}}"
    text = f"# @package _global_\ntask: {{name: mine, _target_: measures.Errors}}\n{loss}"
    (tmp_path / "conf/task/mine.yaml").write_text(text)
    cli(*TINY, "task=mine", "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["task"] == "mine"
    assert "derive measures.Distil from expframe.Task" in cli(
        *TINY, "task._target_=measures.Distil", status=2
    )


@pytest.mark.parametrize(
    ("number", "files", "small", "metric"),
    [
        (
            0,
            ["pairs.py", "conf/model/dual_softmax.yaml"],
            ["dataset.train_scenes=16", "dataset.eval_scenes=2"],
            "f1",
        ),
        (
            1,
            ["flows.py", "conf/model/tiny_flow.yaml"],
            ["dataset.train_samples=96", "dataset.eval_samples=8"],
            "aepe",
        ),
    ],
    ids=["sparse", "dense"],
)
def test_a_matcher_is_one_file_and_one_line(cli, tmp_path, number, files, small, metric):
    TODAY.save(tmp_path, *files)
    assert TODAY.examples[files[1]].count("\n") == 1
    cli(*TODAY.commands("own-matchers")[number], *small, "train.threads=1", "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    assert result["history"][-1]["loss"] < result["history"][0]["loss"]
    assert result["metrics"][metric] != result["initial_metrics"][metric]


@pytest.mark.parametrize(
    ("task", "data", "model"),
    [
        ("depth", "shape_depth", "fpn_aspp_resnet50"),
        ("detection", "shape_boxes", "ssd"),
        ("dense_matching", "shape_flow", "glunet"),
        ("sparse_matching", "shape_pairs", "sgm"),
    ],
)
def test_a_task_brings_its_transforms_to_a_bare_target(task, data, model):
    config = expframe.compose(f"task={task}", f"dataset={data}", "model._target_=mine.Net")
    assert config.model == {"_target_": "mine.Net"}
    assert config.transforms == expframe.compose(f"model={model}", f"dataset={data}").transforms


def test_a_run_without_a_metric_is_reported_and_gated_by_its_loss(cli):
    words = [*TINY, "task=custom", "transforms=small_images", "+loss.a._target_=measures.Distil"]
    assert "Nothing was scored" in cli(*words, "hydra.run.dir=run")
    assert "custom" in cli("report", "run", "--out", "page.html") + cli("report", "run")
    cli("baseline", "baseline.json", "run")
    gate = ["benchmark=full_accuracy", "benchmark.file=baseline.json", "benchmark.margin=0.001"]
    assert "loss at epoch 2 is" in cli(*words, *gate, "optimizer.lr=1e-9", status=3)
