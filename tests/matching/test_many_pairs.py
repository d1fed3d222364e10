"""`predict` for a folder or a list of pairs, in hloc's layout."""

import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from harness import Command, result_of

from expframe import InputError
from expframe.matching.inputs import image_pairs
from expframe.tasks.sparse_matching.homographies import ShapePairs

BRIEF = ["train.threads=1", "device=cpu", "log.pictures=0"]


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    """One sequence of three views, in the layout of HPatches."""
    (folder := tmp_path_factory.mktemp("photos") / "v_shapes").mkdir()
    sample = ShapePairs("val", size=128)[0]
    second = sample["image1"]
    for number, image in enumerate([sample["image0"], second, second.crop((0, 0, 120, 100))], 1):
        image.save(folder / f"{number}.png")
        np.savetxt(folder / f"H_1_{max(2, number)}", sample["homography"])
    return folder.parent


@pytest.fixture(scope="module")
def ratio_test(photos, tmp_path_factory):
    words = ["model=nearest_neighbour", "dataset=hpatches", f"dataset.root={photos}", *BRIEF]
    Command([*words, "hydra.run.dir=run"], folder := tmp_path_factory.mktemp("run")).wait()
    return folder / "run"


def assert_scored_alike(cli, tmp_path, run, *data):
    files = ["dataset.features_file=out/features.h5", "dataset.matches_file=out/matches.h5"]
    cli("model=given_matches", *data, *files, *BRIEF, "hydra.run.dir=given")
    own, given = (result_of(folder)["metrics"] for folder in (run, tmp_path / "given"))
    assert given["precision"] > 0.05
    assert given == pytest.approx({name: own[name] for name in given}, abs=1e-6)


def test_a_folder_gives_all_pairs_and_the_runs_own_figures(cli, tmp_path, photos, ratio_test):
    cli("predict", ratio_test, photos, "--out", "out")
    assert_scored_alike(cli, tmp_path, ratio_test, "dataset=hpatches", f"dataset.root={photos}")
    pairs = [line.split() for line in (tmp_path / "out/pairs.txt").read_text().splitlines()]
    assert pairs == [[f"v_shapes/{n}.png" for n in pair] for pair in ("12", "13", "23")]
    with h5py.File(tmp_path / "out/features.h5") as f, h5py.File(tmp_path / "out/matches.h5") as m:
        assert f["v_shapes/3.png/image_size"][:].tolist() == [120, 100]
        for first, second in pairs:  # each image's keypoints are there once, so tracks can form
            partners = m[f"{first.replace('/', '-')}/{second.replace('/', '-')}/matches0"]
            assert len(partners) == len(f[first]["keypoints"])


@pytest.mark.long
def test_a_dense_matchers_list_gives_the_runs_own_figures(cli, tmp_path, photos):
    data = ["dataset=hpatches", f"dataset.root={photos}"]
    cli("model=dis", *data, *BRIEF, "hydra.run.dir=run")
    (tmp_path / "pairs.csv").write_text("a,b\n" + "v_shapes/1.png,v_shapes/{}.png\n" * 2)
    (tmp_path / "pairs.csv").write_text((tmp_path / "pairs.csv").read_text().format(2, 3))
    cli("predict", "run", photos, "pairs.csv", "--out", "out")
    assert_scored_alike(cli, tmp_path, tmp_path / "run", *data)


def test_points_are_in_the_files_pixels_after_a_resize(cli, tmp_path, photos, ratio_test):
    resize = "transforms.eval=[{_target_:expframe.data.transforms.Resize,size:[192,256]}]"
    cli("predict", ratio_test, *sorted(photos.glob("*/[12].png")), resize, "--out", "out")
    (row,) = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    first, second = (np.array(row[f"keypoints{n}"])[np.array(row["matches"])[:, n]] for n in (0, 1))
    moved = np.c_[first, np.ones(len(first))] @ np.loadtxt(photos / "v_shapes/H_1_2").T
    assert np.median(np.linalg.norm(moved[:, :2] / moved[:, 2:] - second, axis=1)) < 1.5


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v_shapes/1.png v_shapes/9.png", r"line 1: there is no .*9\.png"),
        ("v_shapes/1.png", "line 1: write 'first second'"),
        ("# nothing", "names no pair"),
    ],
)
def test_a_bad_list_is_named_before_any_work(tmp_path, photos, text, message):
    (file := tmp_path / "pairs.txt").write_text(text)
    with pytest.raises(InputError, match=message):
        image_pairs([photos, file])


def test_a_folder_of_too_many_pairs_is_refused(tmp_path):
    for number in range(501):
        Path(tmp_path, f"{number}.jpg").touch()
    with pytest.raises(InputError, match="501 images"):
        image_pairs([tmp_path])
