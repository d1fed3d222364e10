"""The config's metrics, against scikit-learn and the tasks' own."""

import json

import pytest
from harness import TINY, TINY_DENSE, TINY_DEPTH, TINY_DETECTION, TINY_SPARSE, result_of
from release.manuals import TODAY
from sklearn.metrics import f1_score

BRIER = ["+metrics.brier={_target_:measures.brier,direction:lower}"]


@pytest.mark.long
def test_macro_f1_is_scikit_learns_on_one_and_three_ranks(train, tmp_path):
    (words,) = TODAY.commands("f1")
    words += ["+metrics.count={_target_:measures.kept,file:seen.json}", "train.shards=3"]
    words += ["+metrics.log_loss={_target_:sklearn.metrics.log_loss,labels:[0,1,2,3,4,5,6,7]}"]
    words += ["+metrics.micro={_target_:torchmetrics.Accuracy,task:multiclass}"]
    results = []
    for ranks in (1, 3):
        results.append(result := result_of(train(f"on{ranks}", *words, f"ranks={ranks}")))
        predicted, truth = json.loads((tmp_path / "seen.json").read_text())
        metrics = result["metrics"]
        assert metrics["f1"] == pytest.approx(f1_score(truth, predicted, average="macro"), abs=1e-7)
        assert 0 < metrics["f1"] != metrics["accuracy"] == pytest.approx(metrics["micro"])
        assert (metrics["count"], result["monitor"]) == (31, "f1")
    assert results[0]["metrics"] == results[1]["metrics"]


def test_a_metric_chooses_weights_is_gated_and_can_be_added_later(train, cli, tmp_path, unbroken):
    words = [*BRIER, "train.monitor=brier", "eval.weights=best", "+dataset@data.eval.more=shapes"]
    words += ["data.eval.more.eval_samples=9"]
    result = result_of(train("run", *words))
    assert result["metrics"]["brier"] == min(e["metrics"]["brier"] for e in result["history"])
    assert result["directions"]["more/brier"] == "lower"
    cli("baseline", "baseline.json", "run")
    gate = ["benchmark=full_accuracy", "benchmark.file=baseline.json", "benchmark.margin=0.001"]
    assert "brier at epoch 2 is" in cli(*TINY, *words, *gate, "optimizer.lr=1e-9", status=3)
    assert "brier" in cli("eval", unbroken, *BRIER)


@pytest.mark.parametrize(
    ("recipe", "function", "own"),
    [
        (TINY_DEPTH, "error_of_each", lambda result: result["metrics"]["rmse"]),
        (TINY_DENSE, "end_point_error", lambda result: result["metrics"]["aepe"]),
        (TINY_SPARSE, "matches", lambda result: result["reports"]["val"]["mean_matches"]),
        (TINY_DETECTION, "boxes_found", None),
    ],
    ids=["depth", "dense", "sparse", "detection"],
)
def test_each_task_gives_metrics_what_it_scores_itself(cli, tmp_path, recipe, function, own):
    words = [f"+metrics.mine._target_=measures.{function}", "train.max_steps=1", "log.pictures=0"]
    if own is None:
        words += ["+metrics.map={_target_:torchmetrics.detection.MeanAveragePrecision,key:map_50}"]
    cli(*recipe, *words, "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    if own is None:
        truth = json.loads((tmp_path / "run/reports/val/coco_truth.json").read_text())
        assert result["metrics"]["mine"] == len(truth["annotations"])
        assert result["metrics"]["map"] == pytest.approx(result["metrics"]["ap50"], abs=1e-5)
    else:
        assert result["metrics"]["mine"] == pytest.approx(own(result), rel=1e-5)


@pytest.mark.parametrize(
    ("word", "told"),
    [
        ("accuracy._target_=measures.brier", "the task has a metric of that name"),
        ("a={_target_:sklearn.metrics.f1_score,average:macro}", "predictions.argmax(dim=1)"),
        ("loss._target_=measures.brier", "another meaning"),
        ("a={_target_:measures.brier,direction:up}", "higher or lower"),
        ("a={_target_:measures.brier,key:x}", "gives no dict"),
        ("a={_target_:torchmetrics.classification.MulticlassF1Score,average:none}", "shape (8,)"),
    ],
)
def test_a_mistake_is_named(cli, word, told):
    assert told in cli(*TINY, f"+metrics.{word}", status=2)
