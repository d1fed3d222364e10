"""Images of more than eight bits, or of more than three channels."""

import json
import signal

import cv2
import numpy as np
import pytest
import tifffile
from harness import TINY_DENSE, TINY_DEPTH, TINY_DETECTION, outcome_of, result_of, strike
from PIL import Image

import expframe
from expframe.config.resolve import resolve
from expframe.data import image_tensor, open_image, read_image
from expframe.workflows.datasets import build_splits

FOLDER = ["model=mlp", "dataset=image_folder", "dataset.root=data", "train.threads=1"]
FOLDER += ["train.batch_size=4", "train.epochs=3", "log.pictures=1"]


def thermal(rng, is_warm):
    counts = rng.integers(7690, 7711, (32, 32)).astype(np.uint16)
    counts[8:24, 8:24] += 120 * is_warm
    return counts


def five_bands(rng, is_warm):
    bands = rng.integers(90, 110, (32, 32, 5), np.uint8)
    bands[..., 4] += 100 * is_warm
    return bands


def write_classes(root, make):
    rng = np.random.default_rng(0)
    for split in ("train", "val"):
        for is_warm, name in enumerate(("empty", "warm")):
            (folder := root / split / name).mkdir(parents=True)
            for number in range(8):
                tifffile.imwrite(folder / f"{number}.tif", make(rng, is_warm))


@pytest.mark.parametrize(
    ("make", "images"), [(thermal, {"range": [7690, 7830]}), (five_bands, {"channels": 5})]
)
@pytest.mark.long
def test_the_classes_are_told_apart_with_no_key_set(cli, tmp_path, make, images):
    write_classes(tmp_path / "data", make)
    assert "trained on too" not in cli("check", *FOLDER)
    cli(*FOLDER, "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    assert (result["metrics"]["accuracy"], result["images"]) == (1.0, images)

    # An image alone must be scaled by the run's range, and not by its own.
    cli("predict", "run", "data/val/empty/0.tif", "data/val/warm/0.tif", "--out", "out")
    rows = json.loads((tmp_path / "out/predictions.json").read_text())["predictions"]
    assert [row["class"] for row in rows] == ["empty", "warm"]
    killed = [*FOLDER, *strike(6, "kill_run"), "train.workers=2", "hydra.run.dir=killed"]
    cli(*killed, status=-signal.SIGKILL)
    cli("resume", "killed")
    assert outcome_of(tmp_path / "killed") == outcome_of(tmp_path / "run")


def test_an_image_with_other_channels_is_named(cli, tmp_path):
    write_classes(tmp_path / "data", five_bands)
    Image.new("RGB", (32, 32)).save(tmp_path / "data/train/warm/photo.png")
    assert "photo.png has 3 channels, and the model is for 5" in cli(*FOLDER, status=2)


def first_image(root, *words, name="train"):
    config = expframe.compose(*FOLDER, f"dataset.root={root}", "transforms=none", *words)
    return expframe.build_dataset(config, name)[0]["image"]


@pytest.mark.parametrize("dtype", [np.int32, np.int16, np.float32, np.float64])
def test_one_value_reads_alike_in_all_images(tmp_path, dtype):
    for split, top in (("train", 1000), ("val", 250)):
        for name in "ab":
            (tmp_path / split / name).mkdir(parents=True)
            tifffile.imwrite(
                tmp_path / split / name / "0.tif", np.array([[0, 200, top]] * 4, dtype)
            )
    for split in ("train", "val"):
        assert image_tensor(first_image(tmp_path, name=split))[0, 0, 1] == pytest.approx(0.2)
    stated = first_image(tmp_path, "transforms.range=[100,500]")
    assert image_tensor(stated)[0, 0].tolist() == [-0.25, 0.25, 2]
    assert stated.getpixel((1, 0)) == (64, 64, 64)  # what a plain transform gets


VALUES = np.random.default_rng(0).integers(0, 2**16, (10, 12, 6), np.uint16)
PLANES, GREY = VALUES.transpose(2, 0, 1), {"photometric": "minisblack"}
FORMS = {
    "samples": (6, lambda f: tifffile.imwrite(f, VALUES, planarconfig="contig", **GREY)),
    "planes": (6, lambda f: tifffile.imwrite(f, PLANES, planarconfig="separate", **GREY)),
    "pages": (6, lambda f: tifffile.imwrite(f, PLANES, metadata=None, **GREY)),
    "imagej": (6, lambda f: tifffile.imwrite(f, PLANES, imagej=True)),
    "lzw": (6, lambda f: tifffile.imwrite(f, VALUES, compression="lzw", byteorder=">")),
    "two bands": (2, lambda f: tifffile.imwrite(f, VALUES[..., :2], planarconfig="contig", **GREY)),
    "infrared": (
        4,
        lambda f: tifffile.imwrite(f, VALUES[..., :4], photometric="rgb", extrasamples=[0]),
    ),
    "alpha": (
        3,
        lambda f: tifffile.imwrite(f, VALUES[..., :4], photometric="rgb", extrasamples=[2]),
    ),
    "opencv alpha": (3, lambda f: cv2.imwrite(f, VALUES[..., [2, 1, 0, 3]])),
    "png": (3, lambda f: f.write_bytes(cv2.imencode(".png", VALUES[..., 2::-1])[1])),
    "ppm": (3, lambda f: f.write_bytes(cv2.imencode(".ppm", VALUES[..., 2::-1])[1])),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_bit_of_every_channel_arrives(tmp_path, form):
    channels, write = FORMS[form]
    write(tmp_path / "a.tif")
    assert open_image(tmp_path / "a.tif").size == (12, 10)
    levels = (image_tensor(read_image(tmp_path / "a.tif")).double() * 65535).round()
    assert np.array_equal(levels, PLANES[:channels])


@pytest.mark.long
@pytest.mark.parametrize(
    "recipe",
    [
        [*TINY_DETECTION, "transforms=ssd", "transforms.size=64", "dataset._target_=bands.Boxes"],
        [*TINY_DEPTH, "transforms=depth", "transforms.size=64", "dataset._target_=bands.Depths"],
        [*TINY_DENSE, "dataset._target_=bands.Flows"],
    ],
    ids=["detection", "depth", "dense"],
)
def test_the_other_tasks_take_five_deep_channels(cli, tmp_path, recipe):
    cli(*recipe, "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["images"]["channels"] == 5
    cli("eval", "run", "hydra.run.dir=scored")
    assert result_of(tmp_path / "scored")["metrics"] == result_of(tmp_path / "run")["metrics"]


BYTES = (VALUES >> 8).astype(np.uint8)
EIGHT_BIT_FORMS = {
    "three pages": lambda f: tifffile.imwrite(f, BYTES.transpose(2, 0, 1)[:3], imagej=True),
    "three bands": lambda f: tifffile.imwrite(f, BYTES[..., :3], planarconfig="contig", **GREY),
    "two photos": lambda f: tifffile.imwrite(f, np.stack([BYTES[..., :3], BYTES[..., 3:]])),
    "opencv alpha": lambda f: cv2.imwrite(f, BYTES[..., [2, 1, 0, 3]]),
    "text": lambda f: f.write_text("P3 12 10 255 " + " ".join(map(str, BYTES[..., :3].flat))),
    "12 bits": lambda f: f.write_bytes(
        b"P6 12 10 4080 " + (BYTES[..., :3] * np.uint16(16)).astype(">u2").tobytes()
    ),
}


@pytest.mark.parametrize("form", EIGHT_BIT_FORMS)
def test_three_channels_read_alike_however_they_are_stored(tmp_path, form):
    EIGHT_BIT_FORMS[form](tmp_path / "a.tif")
    assert np.array_equal(read_image(tmp_path / "a.tif"), BYTES[..., :3])


def test_32_bits_without_a_range_are_refused(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.full((4, 4), 200, np.int32))
    with pytest.raises(expframe.InputError, match=r"a\.tif holds int32 .* transforms\.range"):
        image_tensor(read_image(tmp_path / "a.tif"))


class Sensor:
    """Opens its file on first use, as data sets for loader workers often do."""

    classes, file = ("a", "b"), None

    def __init__(self, split, **unused): ...

    def __len__(self):
        return 4

    def __getitem__(self, index):
        self.file = self.file or "open"
        return {"image": Image.fromarray(np.float32([[20, 30, 40]] * 3)), "label": 0}


def test_a_data_sets_own_deep_images_get_one_range_and_it_stays_unopened():
    flip = "transforms.train=[{_target_:expframe.data.transforms.RandomFlip,horizontal:0}]"
    config = expframe.compose(f"dataset._target_={__name__}.Sensor", flip, "transforms.eval=[]")
    splits = build_splits(resolve(config, 1), None)
    assert splits.train.sources[0].dataset.file is None
    for split in (splits.train, splits.val):
        assert image_tensor(split[0]["image"])[0, 0].tolist() == [0, 0.5, 1]
