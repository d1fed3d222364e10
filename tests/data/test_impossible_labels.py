"""Units, labels that cannot be true, and the formats that need an extra."""

import json

import h5py
import numpy as np
import OpenEXR
import pillow_heif
import pytest
import torch
from file_makers import HEIGHT, WIDTH, depth_map, put, voc_xml
from PIL import Image

from expframe import InputError
from expframe.data import read_image
from expframe.data.pixels import pixels_of
from expframe.matching.pairs import PosePairs
from expframe.tasks.dense_matching.benchmarks import FlowPairs
from expframe.tasks.depth.pairs import DepthPairs
from expframe.tasks.depth.task import Depth
from expframe.tasks.detection.voc import Voc


def rgbd(root, *maps, **keys):
    files = {f"rgb/{n}.png": None for n in range(len(maps))}
    files |= {f"depth/{n}.{'npy' if m.dtype.kind == 'f' else 'png'}": m for n, m in enumerate(maps)}
    return DepthPairs(put(root, files), **keys)


@pytest.mark.parametrize(
    ("dtype", "hole"), [("u2", 65535), ("f2", 65504), ("f4", np.finfo("f4").max), ("f4", 1e10)]
)
def test_no_reading_is_missing(tmp_path, dtype, hole):
    (values := depth_map(2000, dtype))[:8] = hole
    (sample,) = rgbd(tmp_path, values, scale=1000)
    assert (sample["depth"][:8].unique().tolist(), sample["depth"][8:].unique().tolist()) == (
        [0],
        [2],
    )


@pytest.mark.parametrize(
    ("maps", "told", "flaw"),
    [
        ([2, 3, 2500], r"depth/2.npy has a median of 2.5e\+03 m", "mixed_units"),
        ([0.2, 2, 3], "depth/0.npy has a median of 0.2 m", "mixed_units"),
        ([4, 6, 8, 12], "25% of the depths .* over 10 m", "far_depth"),
        ([-2, np.nan], "There is no label", "no_labels"),
    ],
)
def test_unlikely_depth_stops_the_run_unless_it_is_meant(tmp_path, maps, told, flaw):
    maps = [depth_map(value, "f4") for value in maps]
    with pytest.raises(InputError, match=rf"{told}.*accept=\[{flaw}\]"):
        rgbd(tmp_path, *maps)
    assert len(list(rgbd(tmp_path, *maps, accept=[flaw]))) == len(maps)


def test_whole_numbers_need_their_unit(tmp_path):
    with pytest.raises(InputError, match=r"(?s)dataset.scale.*5.12 m with 1000.*20 m with 256"):
        rgbd(tmp_path, depth_map(5120))


@pytest.mark.parametrize(
    ("dtype", "scale", "metres", "suffix"),
    [("u2", 5000, 2.5, "png"), ("u2", 5000, 14, "npy"), ("f4", None, 2.5, "npy")],
)
def test_predictions_read_back_as_the_data_set_does(tmp_path, dtype, scale, metres, suffix):
    data = rgbd(tmp_path, depth_map(2 * (scale or 1), dtype), scale=scale)
    prediction = {"depth": torch.full((4, 6), float(metres)), "frame": (WIDTH, HEIGHT)}
    Depth(**Depth.read_facts(data)).write_predictions({"0.png": prediction}, tmp_path)
    assert json.loads((tmp_path / "predictions.json").read_text())["units_per_metre"] == (
        scale or 1
    )
    put(tmp_path, {"train.txt": f"rgb/0.png 0.depth.{suffix}"})
    (sample,) = DepthPairs(tmp_path, scale=scale, max_depth=20)
    assert sample["depth"].numpy() == pytest.approx(metres)


@pytest.mark.parametrize(
    ("shape", "value", "told"),
    [
        ((HEIGHT, WIDTH), 9999, "flow of 9999 pixels"),
        ((HEIGHT, WIDTH), np.nan, "There is no label"),
        ((WIDTH, HEIGHT), 1, "is 32x48, and its first image"),
    ],
)
def test_impossible_flow_is_found_before_training(tmp_path, shape, value, told):
    files = {"a.png": None, "f.npy": np.full((*shape, 2), value, "f4")}
    with pytest.raises(InputError, match=told):
        FlowPairs(put(tmp_path, files | {"train.txt": "a.png a.png f.npy"}))


@pytest.mark.parametrize(
    ("centre", "diagonal", "keypoint", "told"),
    [
        (96, 1, 5, r"principal point, \(96, 16\), is outside"),
        (24, -1, 5, "mirrored"),
        (24, 1.01, 5, "not orthonormal"),
        (24, 1, 96, r"keypoint, \(96, 96\), is outside"),
    ],
)
def test_impossible_geometry_is_refused(tmp_path, centre, diagonal, keypoint, told):
    cameras, pose = f"40 0 {centre} 0 40 16 0 0 1 " * 2, f"{diagonal} 0 0 1 0 1 0 0 0 0 1 0 0 0 0 1"
    put(tmp_path, {"a.png": None, "pairs_with_gt.txt": f"a.png a.png 0 0 {cameras}{pose}"})
    with h5py.File(features := tmp_path / "features.h5", "w") as file:
        file["a.png/keypoints"], file["a.png/descriptors"] = (
            np.full((3, 2), keypoint),
            np.ones((3, 8)),
        )
    with pytest.raises(InputError, match=told):
        list(PosePairs(tmp_path, features_file=features))


def test_a_training_split_needs_a_box(tmp_path):
    files = {"train/a.png": None, "train/a.xml": voc_xml([])}
    with pytest.raises(InputError, match="no box to train on"):
        Voc(put(tmp_path, files), classes=["cat"])


def test_a_renderers_exr_gives_its_colour_and_its_depth(tmp_path):
    colour = np.float32([0.25, 0.5, 1]) * np.ones((HEIGHT, WIDTH, 1), "f4")
    OpenEXR.File({}, {"RGB": colour, "Z": depth_map(2.5, "f4")}).write(
        str(file := tmp_path / "a.exr")
    )
    (sample,) = DepthPairs(put(tmp_path, {"train.txt": "a.exr a.exr"}))
    assert sample["depth"].unique().tolist() == [2.5]
    np.testing.assert_array_equal(pixels_of(sample["image"]), colour)
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match=r"a.exr is cut off"):
        DepthPairs(tmp_path)


@pytest.mark.parametrize("name", ["a.HEIC", "a.jpg"])
def test_a_phones_heic_is_read_upright(tmp_path, name):
    pixels = np.kron([[0, 255]], np.ones((32, 32))).astype(np.uint8)
    (tags := Image.Exif())[0x0112] = 6
    pillow_heif.from_pillow(Image.fromarray(pixels)).save(tmp_path / name, exif=tags.tobytes())
    assert (
        np.abs(np.asarray(read_image(tmp_path / name), int)[..., 0] - np.rot90(pixels, -1)).max()
        < 20
    )


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_a_mistyped_tag_beside_the_orientation_does_no_harm(tmp_path, name):
    tags = Image.Exif()
    tags[0x0112], tags[0x0131] = 6, "abc"
    as_resolution = tags.tobytes().replace(b"\x01\x31\x00\x02", b"\x01\x1a\x00\x02")  # is no text
    assert as_resolution != tags.tobytes()
    pixels = np.arange(18, dtype=np.uint8).reshape(2, 3, 3)
    Image.fromarray(pixels).save(tmp_path / name, exif=as_resolution, lossless=True)
    np.testing.assert_array_equal(read_image(tmp_path / name), np.rot90(pixels, -1))
