"""Features, geometry, metrics and data sets of sparse matching."""

import json
import math
import shutil

import cv2
import h5py
import numpy as np
import pytest
import torch
from harness import TINY_SPARSE, result_of
from PIL import Image

from expframe import InputError
from expframe.data.cache import Cache
from expframe.matching.metrics import exact_auc
from expframe.matching.pairs import HPatches, PosePairs
from expframe.matching.stored import stored_features
from expframe.tasks.sparse_matching.features import build_extractor
from expframe.tasks.sparse_matching.homographies import Homographies, ShapePairs
from expframe.tasks.sparse_matching.nearest_neighbour import NearestNeighbour
from expframe.tasks.sparse_matching.offline_pairs import OfflinePairs
from expframe.tasks.sparse_matching.task import SparseMatching

# In per cent, over RANSAC's orders, from an independent script on OpenCV.
RATIO_TEST = {
    "hpatches dataset.root=oxford_affine": {
        "homography_auc1": (21.2, 24.4),
        "homography_auc3": (42.4, 45.1),
        "homography_auc5": (55.1, 58.0),
        "homography_auc10": (73.0, 74.1),
        "precision": (82.4, 82.4),
    },
    "pose_pairs dataset.root=strecha": {
        "pose_auc5": (86.5, 88.4),
        "pose_auc10": (93.1, 94.2),
        "pose_auc20": (96.0, 97.1),
    },
}


def score(task, samples):
    model = NearestNeighbour()
    records = [task.measure(task.predict(model, task.collate([s]))[0], s) for s in samples]
    return task.summarize(records)


@pytest.mark.slow
@pytest.mark.parametrize("words", RATIO_TEST)
def test_the_ratio_test_scores_as_published(cli, tmp_path, real_data, words):
    data = f"dataset={words}".replace("root=", f"root={real_data}/matching/").split(" ", 1)
    brief = ["train.threads=1", "log.pictures=1", "hydra.run.dir=run"]
    cli("model=nearest_neighbour", "model.ratio=0.8", *data, *brief)
    metrics = result_of(tmp_path / "run")["metrics"]
    for name, (low, high) in RATIO_TEST[words].items():
        assert low - 2 <= 100 * metrics[name] <= high + 2, name


def test_the_exact_auc_counts_failures():
    assert exact_auc([1, 3, math.inf, 20], 5) == pytest.approx((0.125 + 0.75 + 1) / 5)
    assert exact_auc([math.inf], 5) == 0


def test_a_pair_without_matches_is_a_failure_and_is_counted():
    good = ShapePairs("val", size=160, keypoints=300)[0]
    blank = good | {"image1": Image.new("L", (160, 160))}
    alone, both = (score(SparseMatching(), samples) for samples in ([good], [good, blank]))
    assert min(alone["precision"], alone["homography_auc10"]) > 0.6
    assert both["precision"] == alone["precision"] / 2
    assert both["homography_auc10"] == pytest.approx(alone["homography_auc10"] / 2)


@pytest.mark.parametrize(
    "options", [{}, {"features": "sift"}, {"features": "orb"}, {"max_side": 240}]
)
def test_warped_photos_match_under_their_homography(real_data, options):
    photos = Homographies(real_data / "matching/bsds500", "val", (320, 480), difficulty=0.4)
    assert score(SparseMatching(**options), [photos[0], photos[1]])["precision"] > 0.75


def test_labels_agree_with_the_homography():
    batch = SparseMatching().collate([sample := ShapePairs("val", size=128, keypoints=200)[0]])
    (first, second), (forward, backward) = batch["keypoints"][0].numpy(), batch["labels"][0]
    moved = cv2.perspectiveTransform(first[None], sample["homography"])[0]
    distances = np.linalg.norm(moved[:, None] - second[batch["mask"][0, 1]], axis=2)
    (matched,) = torch.nonzero(forward >= 0, as_tuple=True)
    assert len(matched) > 20
    assert torch.equal(backward[forward[matched]], matched)
    assert distances[matched, forward[matched]].max() < 3 <= distances[forward == -1].min()


def test_the_cache_goes_by_content_and_settings_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setattr("expframe.tasks.sparse_matching.features.cache", cache := Cache())
    cache.open(tmp_path, budget=1e7)
    sample, extract = ShapePairs("val")[0], build_extractor("rootsift", None, 0.04, None)
    fresh = extract(sample["image0"], 50, use_cache=False)
    assert not list(tmp_path.iterdir())
    extract(sample["image0"], 50, use_cache=True)
    (file,) = tmp_path.glob("*/*")
    np.testing.assert_equal(extract(sample["image0"].copy(), 50, use_cache=True), fresh)
    file.write_bytes(file.read_bytes()[:-200])
    np.testing.assert_equal(extract(sample["image0"], 50, use_cache=True), fresh)
    extract(sample["image1"], 50, use_cache=True)
    extract(sample["image0"], 51, use_cache=True)
    build_extractor("rootsift", None, 0.05, None)(sample["image0"], 50, use_cache=True)
    assert len(list(tmp_path.glob("*/*"))) == 4


@pytest.fixture
def sequence(tmp_path):
    sample = ShapePairs("val", size=128)[0]
    (folder := tmp_path / "sequences/v_shapes").mkdir(parents=True)
    for number in (1, 2):
        sample[f"image{number - 1}"].save(folder / f"{number}.png")
    (folder / "2.txt").write_text("no image")
    np.savetxt(folder / "H_1_2", -sample["homography"])
    return folder


def test_own_features_are_read_while_a_writer_holds_the_lock(sequence, tmp_path):
    task, (sample,) = SparseMatching(), HPatches(sequence.parent)
    with h5py.File(file := tmp_path / "features.h5", "w") as stored:
        for side in (0, 1):
            own = task.extractor(sample[f"image{side}"], 2048, use_cache=False)
            for key in ("keypoints", "scores", "descriptors"):
                stored[f"v_shapes/{side + 1}.png/{key}"] = (
                    own[key].T if key == "descriptors" else own[key]
                )
    with file.open() as held:
        pytest.importorskip("fcntl").flock(held, 2)
        given = list(HPatches(sequence.parent, features_file=file))
    assert score(SparseMatching(features="orb"), given) == score(task, [sample])


@pytest.mark.parametrize("is_transposed", [False, True])
def test_a_square_of_descriptors_is_read_the_right_way_round(is_transposed):
    rows = torch.nn.functional.normalize(torch.randn(128, 128)).numpy()
    group = {"keypoints": np.zeros((128, 2)), "descriptors": rows.T if is_transposed else rows}
    np.testing.assert_array_equal(stored_features(group, (9, 9), "")["descriptors"], rows)


@pytest.mark.parametrize(
    "text",
    ["1 0 0 0 1 0 0 0", "1 2 3 4 5 6 7 8 9.000001", "0 0 0 0 0 0 0 0 1", "a b c d e f g h i", ""],
)
def test_a_broken_homography_is_named(sequence, text):
    (sequence / "H_1_2").write_text(text)
    with pytest.raises(InputError, match="H_1_2 is not a homography"):
        HPatches(sequence.parent)


def test_quarter_turns_in_a_pose_list_keep_the_geometry(real_data, tmp_path):
    root = real_data / "matching/strecha"
    fields = (root / "pairs_with_gt.txt").read_text().split("\n")[0].split()
    (file := tmp_path / "pairs.txt").write_text(" ".join([*fields[:2], "1", "2", *fields[4:]]))
    (sample,) = PosePairs(root, pairs_file=file)
    assert sample["image0"].size == (683, 1024)
    assert score(SparseMatching(keypoints=500), [sample])["pose_auc20"] > 0.9
    file.write_text(" ".join(fields[:-1]))
    with pytest.raises(InputError, match="line 1 has 37 fields"):
        PosePairs(root, pairs_file=file)


def write_offline_pairs(root):
    """Two pairs of views of a cloud. The second image lists its points backwards."""
    rng, camera = np.random.default_rng(0), np.array([[500.0, 0, 320], [0, 500, 240], [0, 0, 1]])
    turn, shift = cv2.Rodrigues(np.array([0, 0.2, 0.05]))[0], np.array([[-1.0], [0], [0.1]])
    cloud, descriptors = rng.uniform([-2, -1, 4], [2, 1, 8], (40, 3)), rng.normal(size=(40, 128))
    (root / "desc/seq").mkdir(parents=True)
    views = {
        "a.jpg": (cloud, descriptors),
        "b.jpg": ((cloud @ turn.T + shift.T)[::-1], descriptors[::-1]),
    }
    for name, (points, own) in views.items():
        with h5py.File(root / f"desc/seq/{name}_root_1000.hdf5", "w") as file:
            file["keypoints"], file["descriptors"] = points @ camera.T / points[:, 2:], own
    info = {
        "dR": turn,
        "dt": shift,
        "K1": camera,
        "K2": camera,
        "size1": [640, 480],
        "size2": [640, 480],
    }
    info |= {"corr": [[n, 39 - n] for n in range(2, 40)], "incorr1": [0], "incorr2": [39]}
    info |= {
        f"img_path{n}": [f"data/seq/images/{name}".encode()] for n, name in enumerate(views, 1)
    }
    for split in ("train", "valid", "seq"):
        (root / "dataset" / split).mkdir(parents=True)
        (root / "dataset" / split / "pair_num.txt").write_text("total 2\nseq 2\n")
    with h5py.File(root / "dataset/seq/info.h5py", "w") as file:
        for key, value in info.items():
            file[f"{key}/0"] = file[f"{key}/1"] = np.array(value)
    return root / "dataset"


def test_the_gl3d_recipe_trains_on_its_own_layout(cli, tmp_path):
    root = write_offline_pairs(tmp_path)
    labels = OfflinePairs(root, keypoints=30)[1]["labels0"]
    assert labels.tolist() == [-1, *[-2] * 9, *range(29, 9, -1)]
    figures = score(SparseMatching(), OfflinePairs(root, "val"))
    assert [figures[n] for n in ("precision", "recall", "pose_auc5")] == pytest.approx(
        [1, 1, 1], 0.01
    )
    words = ["experiment=sgm_gl3d", f"dataset.root={root}", "train.max_steps=2", "train.threads=1"]
    words += ["data.overfit=true"]  # both splits list the one sequence
    cli(*words, "model.layers=2", "model.reseed_before=[1]", "device=cpu", "hydra.run.dir=run")
    assert min(result_of(tmp_path / "run")["history"][0]["terms"].values()) > 0
    (root / "train/pair_num.txt").write_text("total 3\nseq 2\n")
    assert "has the total 3" in cli(*words, status=2)


def test_eval_on_other_data_and_predict(cli, tmp_path, sequence):
    cli(*TINY_SPARSE, "model=lightglue", "hydra.run.dir=run")
    cli(
        "eval", "run", "dataset=hpatches", f"dataset.root={sequence.parent}", "hydra.run.dir=scored"
    )
    assert result_of(tmp_path / "scored")["eval_samples"] == 1
    shutil.copy(sequence / "1.png", tmp_path / "same.png")
    cli("predict", "run", sequence / "1.png", "same.png", "--out", "out")
    (row,) = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    assert len(row["matches"]) > 20
    assert all(first == second for first, second in row["matches"])
    assert (tmp_path / "out/1-same.prediction.png").exists()
    assert "in pairs" in cli("predict", "run", "same.png", "--out", "out", status=2)
