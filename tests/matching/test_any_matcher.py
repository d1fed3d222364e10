"""Every kind of matcher on every kind of pairs, through the command line, and the table of them."""

import json
import shutil

import h5py
import numpy as np
import pytest
from harness import TINY_DENSE, TINY_DEPTH, TINY_SPARSE, Command, outcome_of, result_of
from scenes import FRAMES, grid_of, write_pose_pairs, write_rgbd, write_sequences

DETECTOR_FREE = ["task=sparse_matching", "task.features=none", "train.epochs=0"]
DETECTOR_FREE += ["model._target_=detector_free.Tracker"]


@pytest.mark.long
@pytest.mark.parametrize(
    "model", [["model=nearest_neighbour"], ["model=dis"], DETECTOR_FREE], ids=str
)
def test_any_matcher_sees_the_protocols_size_and_is_scored_in_it(model, cli, tmp_path):
    """Points that were mapped back by a wrong scale, or from a wrong side, would not fit."""
    root = write_sequences(tmp_path / "sequences", pairs=1)
    cli(
        *model, "dataset=hpatches540", f"dataset.root={root}", "hydra.run.dir=run", "log.pictures=1"
    )
    result = result_of(tmp_path / "run")
    assert result["monitor"] == "homography_auc3"
    assert min(result["metrics"][name] for name in ("mma1", "homography_auc3")) > 0.85
    assert result["reports"]["val"]["protocol"]["resizing"] == "shorter side 480"
    assert result["reports"]["val"]["benchmark"] == "2 pairs of hpatches"


def write_hloc(folder, wrong_every):
    """Every frame has the same points of the wall as its keypoints, in an order of its own."""
    folder.mkdir()
    points = FRAMES[2].cast(grid_of((6, 5)) * (13, 20) + (45, 20))[0]
    orders = [np.random.default_rng(n).permutation(30) for n in range(6)]
    with h5py.File(folder / "features.h5", "w") as file:
        for n, frame in enumerate(FRAMES):
            file[f"scene/{n}.png/keypoints"] = frame.project(points[orders[n]])[0].clip(
                0, (159, 119)
            )
            file[f"scene/{n}.png/descriptors"] = np.eye(32)[orders[n]].T
    with h5py.File(folder / "matches.h5", "w") as file:
        for first, second, mark in [(0, 2, "/"), (3, 1, "/"), (2, 4, "_"), (3, 5, "/")]:
            partners = np.argsort(orders[second])[orders[first]]
            partners[::wrong_every] = np.roll(partners[::wrong_every], 1)
            file[f"scene-{first}.png{mark}scene-{second}.png/matches0"] = partners.astype(np.int16)
    return [f"dataset.{kind}_file={folder}/{kind}.h5" for kind in ("features", "matches")]


def test_hlocs_matches_and_other_features_are_compared_on_the_same_pairs(cli, tmp_path):
    pairs = ["dataset=pose_pairs", f"dataset.root={write_pose_pairs(tmp_path / 'pairs')}"]
    files = write_hloc(tmp_path / "hloc", wrong_every=5)
    cli("eval", "given_matches", *pairs, *files, "hydra.run.dir=runs/hloc")
    metrics = result_of(tmp_path / "runs/hloc")["metrics"]
    assert metrics["precision"] == pytest.approx(0.8, abs=0.08)
    assert metrics["pose_auc20"] > 0.9
    cli("model=nearest_neighbour", *pairs, files[0], "hydra.run.dir=runs/given")
    cli("model=nearest_neighbour", *pairs, "hydra.run.dir=runs/sift")
    output = cli("report", "runs")
    assert "the difference in pose_auc5" in output
    assert "not compared" not in output
    assert output.count("noise unknown") == 2
    assert "is for model=given_matches" in cli("model=nearest_neighbour", *pairs, *files, status=2)


@pytest.mark.long
@pytest.mark.parametrize("tiny", [TINY_SPARSE, TINY_DENSE, TINY_DEPTH], ids=lambda words: words[0])
def test_posed_images_train_each_task_to_one_hash_on_one_and_two_ranks(tiny, cli, tmp_path):
    (write_rgbd(tmp_path / "frames") / "val.txt").write_text("b\n")
    words = [word for word in tiny if not word.startswith("dataset.")]
    words += ["dataset=rgbd", "dataset.root=frames", "train.shards=2", "train.epochs=2"]
    cli(*words, "hydra.run.dir=one")
    cli(*words, "ranks=2", "train.workers=1", "hydra.run.dir=two")
    assert outcome_of(tmp_path / "one") == outcome_of(tmp_path / "two")
    assert result_of(tmp_path / "one")["monitor"] in ("f1", "aepe", "abs_rel")


@pytest.fixture(scope="module")
def evaluated(tmp_path_factory):
    """Two seeds of a trained matcher and two untrained ones, on two benchmarks."""
    folder = tmp_path_factory.mktemp("evaluated")
    roots = {"EXPFRAME_ROOT_HPATCHES": str(write_sequences(folder / "shifts"))}
    roots["EXPFRAME_ROOT_POSE_PAIRS"] = str(write_pose_pairs(folder / "wall"))
    Command(["-m", *TINY_SPARSE, "seed=0,1", "hydra.sweep.dir=sgm"], folder).wait()
    runs = ["sgm/0", "sgm/1", "nearest_neighbour", "dis"]
    words = [
        "eval",
        *runs,
        "dataset=hpatches,pose_pairs",
        "log.pictures=0",
        "hydra.sweep.dir=scores",
    ]
    Command(words, folder, roots).wait()
    return folder


def cells_of(markdown):
    rows = [line.split("|")[1:-1] for line in markdown.splitlines() if line.startswith("|")]
    return {cells[0].strip(): [cell.strip() for cell in cells[1:]] for cells in rows}


@pytest.mark.long
def test_several_runs_on_several_benchmarks_make_a_papers_table(evaluated, cli, tmp_path):
    scores = shutil.copytree(evaluated / "scores", tmp_path / "scores")
    figures = {"homography_auc3": [0.7, 0.9, 0.5, 0.8004], "pose_auc5": [0.2, 0.2, 0.41, 0.3]}
    for job in range(8):
        result, (name, values) = result_of(scores / str(job)), [*figures.items()][job % 2]
        result["metrics"][name] = values[job // 2]
        (scores / f"{job}/result.json").write_text(json.dumps(result))
    choice = ["--metrics", "AUC@3px=homography_auc3,pose_auc5", "--benchmarks", "Wall=wall,shifts"]
    rows = [
        "--row",
        "Ratio & co=nearest_neighbour",
        "--row",
        f"SGM={evaluated}/sgm",
        "--row",
        "dis",
    ]
    cli("report", scores, *choice, *rows, "--out", "table.md")
    assert cells_of((tmp_path / "table.md").read_text()) == {
        "Method": ["Wall pose_auc5", r"shifts AUC\@3px"],
        "---": ["--:", "--:"],
        r"Ratio \& co": ["**41.0**", "50.0"],
        "SGM": ["20.0 ± 0.0", "**80.0 ± 14.1**"],
        "dis": ["30.0", "**80.0**"],
    }
    for _ in range(2):  # its own file is replaced
        cli("report", scores, *choice, *rows, "--out", "table.tex")
    latex = (tmp_path / "table.tex").read_text()
    assert r"Ratio \& co & \textbf{41.0} & 50.0 \\" in latex
    assert r"\cmidrule(lr){2-2} \cmidrule(lr){3-3}" in latex
    assert len(cells_of(cli("report", scores, "--metrics", "precision"))) == 2 + 3

    assert "two figures" in cli("report", scores, "--row", "All=scores", status=2)
    assert "pose_auc5" in cli("report", scores, "--metrics", "pose_auc6", status=2)
    cli("report", evaluated / "sgm", scores, "--out", "all.csv")
    assert len((tmp_path / "all.csv").read_text().splitlines()) == 1 + 3

    again = shutil.copytree(scores / "1", tmp_path / "again")
    (result := result_of(again))["metrics"]["pose_auc5"] = 0.9
    (again / "result.json").write_text(json.dumps(result))
    assert "two figures" in cli("report", scores, again, "--metrics", "pose_auc5", status=2)


@pytest.mark.long
def test_two_methods_on_two_benchmarks_do_not_share_a_row(cli, tmp_path):
    poses = ["dataset=pose_pairs", f"dataset.root={write_pose_pairs(tmp_path / 'wall')}"]
    shifts = ["dataset=hpatches", f"dataset.root={write_sequences(tmp_path / 'shifts')}"]
    cli("eval", "nearest_neighbour", *poses, "hydra.run.dir=runs/a")
    cli("eval", "nearest_neighbour", *shifts, "model.ratio=0.5", "hydra.run.dir=runs/b")
    _, _, *rows = cells_of(cli("report", "runs", "--metrics", "precision")).items()
    found = {name: cells.index("-") for name, cells in rows}
    assert found == {"nearest_neighbour model.ratio=0.8": 1, "nearest_neighbour model.ratio=0.5": 0}
