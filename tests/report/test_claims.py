"""A gate, a report or a search claims no more than its runs show."""

import json
import shutil

import numpy as np
import pytest
from harness import TINY, TINY_SPARSE, result_of
from projects import ON_PHOTOS, write_photos

from expframe.gate.rules import is_beyond_reach
from expframe.matching.geometry import PairMatches
from expframe.matching.metrics import report_scores
from expframe.matching.scoring import Scorer
from expframe.tasks.sparse_matching.metrics import measure_pair, summarize_pairs

BRIEF = [*TINY, "train.max_steps=1", "launch.jobs=1"]


@pytest.mark.long
def test_a_gate_that_cannot_fail_does_not_pass(cli, tmp_path):
    write_photos(tmp_path / "photos/train")
    write_photos(tmp_path / "photos/val", count=1, seed=1)
    assert "would meet that limit" in cli("baseline", "base.json", *ON_PHOTOS, "benchmark.seeds=3")
    gate = [*ON_PHOTOS, "benchmark=full_accuracy", "benchmark.file=base.json"]
    output = cli(*gate, "optimizer.lr=0.1", "benchmark.metrics=accuracy", status=3)
    assert "a model that has learnt nothing would pass" in output
    (row,) = [line for line in output.splitlines() if line.rstrip().endswith("too noisy")]
    assert "accuracy" in row
    assert "identical to the baseline's" in cli(*gate)


@pytest.mark.parametrize(
    ("limit", "expected", "better", "untrained", "is_beyond"),
    [
        (0.05, 0.45, "higher", 0.1, True),
        (0.15, 0.45, "higher", 0.1, False),
        (0.45, 0.7, "higher", 0.5, True),
        (0.89, 0.98, "higher", 0.9, True),
        (0.85, 0.9, "higher", 0.899, False),  # fine-tuning, which has little to gain
        (2.4, 1.8, "lower", 2.3, True),
        (2.0, 1.8, "lower", 2.3, False),
    ],
)
def test_a_limit_must_lie_before_an_untrained_model(limit, expected, better, untrained, is_beyond):
    assert is_beyond_reach(limit, expected, better, untrained) == is_beyond


def test_pairs_without_keypoints_count_in_recall():
    pair = {"image0": np.zeros((64, 64)), "image1": np.zeros((64, 64)), "homography": np.eye(3)}
    points = np.array([[5.0, 5], [50, 9], [9, 50], [40, 40]])
    perfect = measure_pair(
        Scorer(), pair, PairMatches((points, points), np.indices((4, 2))[0], np.ones(4))
    )
    blank = measure_pair(
        Scorer(), pair, PairMatches((points[:0],) * 2, np.zeros((0, 2), int), np.ones(0))
    )
    metrics = summarize_pairs([perfect, blank, blank, blank])
    assert [metrics[name] for name in ("precision", "recall", "f1")] == pytest.approx([0.25] * 3)
    assert report_scores([perfect.score, blank.score, blank.score], Scorer())["failed_pairs"] == 2


def test_a_baseline_that_the_correction_of_recall_changes_is_refused(cli, tmp_path):
    words = [*TINY_SPARSE, "model=nearest_neighbour", "task.contrast_threshold=9", "train.epochs=0"]
    cli("baseline", "base.json", *words, "benchmark.seeds=1")
    baseline = json.loads((file := tmp_path / "base.json").read_text())
    del baseline["protocol"]["val"]["corrections"]
    file.write_text(json.dumps(baseline))
    output = cli(*words, "benchmark=full_accuracy", "benchmark.file=base.json", status=2)
    assert "pairs_without_true_matches_count_in_recall: False -> True" in output


def test_a_report_calls_no_lone_row_best_and_no_other_weights_a_repeat(cli, tmp_path, unbroken):
    other = shutil.copytree(unbroken, tmp_path / "other")
    assert "repeats" in cli("report", unbroken, other)
    (other / "result.json").write_text(json.dumps(result_of(other) | {"weights_sha256": "0" * 64}))
    output = cli("report", unbroken, other)
    assert "repeats" not in output
    assert "has other weights" in output
    assert "not compared" in output.splitlines()[-2]


def test_a_report_has_the_jobs_that_never_began(cli, tmp_path):
    cli("-m", *BRIEF, "seed=0,1", "hydra.sweep.dir=sweep")
    shutil.rmtree(tmp_path / "sweep/1")
    cli("report", "sweep", "--out", "report.md")
    *_, row, _, note = (tmp_path / "report.md").read_text().splitlines()
    assert (row[:5], note) == ("| 1 |", "- sweep/1: not begun")
    assert row.endswith("| 1 | sweep/0 and 1 more |")


def test_a_search_names_no_best_among_other_validation_data(cli):
    search = [
        "-m",
        "hydra/sweeper=optuna",
        "hydra.sweeper.n_trials=3",
        "dataset.eval_samples=range(5,900)",
    ]
    output = cli(*BRIEF, *search, status=2)
    assert "neither is better" in output
    assert "Best:" not in output
