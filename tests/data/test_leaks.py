"""No sample is both trained on and scored, and nothing is chosen on a test split."""

import shutil

import h5py
import numpy as np
import pytest
from harness import result_of
from projects import ON_PHOTOS, write_photos, write_project

import expframe
from expframe.data.content import Content

SMALL = ["model=mlp", "transforms=none", "transforms.size=8", "train.batch_size=8"]
SMALL += ["train.threads=1", "log.pictures=0", "train.epochs=1", "hydra.run.dir=run"]


def on(dataset):
    return [*SMALL, f"dataset._target_=leaky.{dataset}"]


def test_eval_scores_the_samples_that_were_held_out(cli, tmp_path):
    write_photos(photos := tmp_path / "photos", count=40, signal=0)
    cli(
        *ON_PHOTOS,
        "data.holdout=0.25",
        "train.epochs=6",
        "transforms.train=${transforms.eval}",
        "hydra.run.dir=run",
    )
    write_photos(tmp_path / "more", count=1, seed=9)
    shutil.copy(tmp_path / "more/cat/cat0.bmp", photos / "cat/a_new_photo.bmp")
    cli("eval", "run", "hydra.run.dir=again")
    for key in ("metrics", "eval_samples"):
        assert result_of(tmp_path / "again")[key] == result_of(tmp_path / "run")[key]
    assert "Another holdout" in cli("eval", "run", "data.holdout_seed=3", status=2)
    shutil.rmtree(photos / "dog")
    write_photos(photos, count=40, seed=5, classes=["dog"])
    assert "held out have changed or gone" in cli("eval", "run", status=2)


def test_copies_are_left_out_of_training_and_many_are_refused(cli, tmp_path):
    write_project(tmp_path)
    train, val = tmp_path / "photos/train", tmp_path / "photos/val"
    shutil.copy(val / "cat/cat3.bmp", train / "dog/renamed.bmp")
    assert "train 16, val 16" in cli(*ON_PHOTOS, "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["dropped"] == {"train": {"copies of scored samples": 1}}

    # As when an added photo shifts which is "every tenth".
    shutil.copy(train / "cat/cat0.bmp", val / "cat/was_trained.bmp")
    output = cli("eval", "run", status=2)
    assert "was trained on 1 of the 17 samples of val" in output
    assert "was_trained.bmp" in output
    cli("eval", "run", "+dataset.split=train")

    shutil.copytree(val, train, dirs_exist_ok=True)
    assert "data.overfit=true" in cli(*ON_PHOTOS, status=2)
    assert "train 18, val 17" in cli(*ON_PHOTOS, "data.overfit=true")


@pytest.mark.parametrize("name", ["middlebury", "kitti_flow"])
def test_a_benchmark_with_one_labelled_split_does_not_validate_on_it(cli, real_data, name):
    root = real_data / "matching" / name.replace("bury", "bury_flow")
    words = ["experiment=demo_dense", f"dataset={name}", f"dataset.root={root}"]
    assert "are in the training split too" in cli(*words, status=2)


def test_a_constructors_random_split_cuts_in_one_place(cli, tmp_path):
    cli(*on("SplitsItself"), "train.epochs=5")
    cli(*on("SplitsItself"), "train.epochs=0", "seed=3", "init.weights=run", "hydra.run.dir=again")
    accuracies = [result_of(tmp_path / run)["metrics"]["accuracy"] for run in ("run", "again")]
    assert accuracies[0] == accuracies[1] < 0.7


def test_splits_that_are_drawn_alike_are_refused(cli):
    assert "are those of the training split" in cli(*on("DrawsItself"), status=2)


def test_data_in_another_order_on_each_rank_is_refused(cli):
    assert "Ranks 0 and 1 have other samples" in cli(*on("OrderedByRank"), "ranks=2", status=2)


@pytest.mark.parametrize(
    ("words", "culprit"),
    [
        (on("OwnNoise"), "dataset (OwnNoise)"),
        (
            [
                *on("SplitsItself"),
                "transforms.train=[{_target_:leaky.RareFlip},{_target_:torch.nn.Identity}]",
            ],
            "transforms.train.0 (leaky.RareFlip)",
        ),
    ],
)
def test_what_does_not_repeat_is_named_and_the_run_is_not_exact(cli, tmp_path, words, culprit):
    assert f"{culprit} gives two results" in cli(*words)
    assert result_of(tmp_path / "run")["exact"] is False


def test_a_data_set_that_names_no_files_is_known_by_those_in_its_root(cli, tmp_path):
    (root := tmp_path / "arrays").mkdir()
    for seed, split in enumerate(["train", "val"]):
        np.save(root / split, np.random.default_rng(seed).random((8, 3, 8, 8), np.float32))
    cli(*on("Arrays"), "+dataset.root=arrays")
    root = root.rename(tmp_path / "moved")
    (root / "notes.md").write_text("No data.")
    assert "is complete" in cli(*on("Arrays"), "+dataset.root=moved")
    np.save(root / "val", 1 - np.load(root / "val.npy"))
    output = cli(*on("Arrays"), "+dataset.root=moved", status=2)
    assert "the data (val)" in output
    assert "the data (train)" not in output


def test_files_behind_a_link_count_as_a_data_sets_content(tmp_path):
    write_photos(tmp_path / "elsewhere")
    (root := tmp_path / "root").mkdir()
    (root / "linked").symlink_to(tmp_path / "elsewhere")
    (root / "circle").symlink_to(root)
    before = Content([0], paths=[str(root)]).keys
    write_photos(tmp_path / "elsewhere", seed=1)
    assert Content([0], paths=[str(root)]).keys != before


@pytest.mark.long
def test_the_copy_that_was_held_out_is_the_one_that_is_scored_again(cli, tmp_path):
    write_photos(photos := tmp_path / "photos")
    shutil.copy(photos / "cat/cat0.bmp", photos / "dog/dog0.bmp")
    for seed in range(100):
        words = [*ON_PHOTOS, f"dataset.root={photos}", "data.holdout=0.25"]
        words.append(f"data.holdout_seed={seed}")
        val = expframe.build_dataset(expframe.compose(*words), "val")
        names = [val.describe(n) for n in range(len(val))]
        if [name[-8:] for name in names if name.endswith("0.bmp")] == ["dog0.bmp"]:
            break
    cli(*words, "hydra.run.dir=run")
    cli("eval", "run", "hydra.run.dir=again")
    assert (
        result_of(tmp_path / "again")["data"]["val"] == result_of(tmp_path / "run")["data"]["val"]
    )


def test_nyu_is_held_out_by_scene(tmp_path):
    for number, folder in enumerate(
        ["den_0001a", "den_0001b", "hall_0002", "shop_0003", "spa_0004"]
    ):
        (tmp_path / folder).mkdir()
        for frame in range(3):
            with h5py.File(tmp_path / folder / f"{frame}.h5", "w") as file:
                file["rgb"] = np.full((3, 8, 8), 3 * number + frame, np.uint8)
                file["depth"] = np.full((8, 8), 2.0)
    words = [
        "model=fpn_aspp_resnet50",
        "dataset=nyu",
        f"dataset.root={tmp_path}",
        "data.holdout=0.5",
    ]
    for seed in range(4):
        config = expframe.compose(*words, f"data.holdout_seed={seed}")
        sides = (expframe.build_dataset(config, split) for split in ("train", "val"))
        train, val = ({d.describe(n).split("/")[-2][:3] for n in range(len(d))} for d in sides)
        assert (len(train), len(val), train & val) == (2, 2, set())


def test_kitti_is_held_out_by_drive(real_data):
    words = ["experiment=kitti_overfit", f"dataset.root={real_data}/depth/kitti_depth"]
    config = expframe.compose(*words, "data.holdout=0.5")
    sides = (expframe.build_dataset(config, split) for split in ("train", "val"))
    train, val = ({d.describe(n).split("/")[-4] for n in range(len(d))} for d in sides)
    assert train and val and not train & val


@pytest.fixture
def cifar(cifar_root):
    words = ["model=mlp", "model.hidden=[4]", "dataset=cifar10", f"dataset.root={cifar_root}"]
    return [*words, "train.max_steps=2", "train.threads=1", "log.pictures=0"]


@pytest.mark.parametrize(
    "chooser",
    [
        ["eval.weights=best"],
        ["train.patience=2"],
        ["schedule=plateau"],
        ["-m", "hydra/sweeper=optuna", "optimizer.lr=interval(0.001,0.1)"],
    ],
    ids=lambda words: words[-1],
)
def test_nothing_is_chosen_on_the_published_test_set(cli, cifar, chooser):
    assert "Train with data.holdout=0.1" in cli(*cifar, *chooser, status=2)


def test_a_holdout_may_choose_and_a_test_set_may_not_afterwards(cli, cifar, tmp_path):
    cli(*cifar, "data.holdout=0.02", "eval.weights=best", "hydra.run.dir=held")
    assert result_of(tmp_path / "held")["scored_weights"] == "best"
    cli(*cifar, "hydra.run.dir=run")
    assert "published test set" in cli("eval", "run", "eval.weights=best", status=2)


@pytest.mark.long
def test_quantisation_takes_the_last_weights_where_the_test_set_validates(cli, cifar, tmp_path):
    cli(*cifar, "quantize=ptq", "quantize.calibration_batches=2", "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["stages"]["float"]["scored_weights"] == "last"
