"""Posed images: the readers, the pairs, and the labels and flow that depth and pose give."""

import pickle
import random
import re
import shutil
from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image
from scenes import (
    CAMERA,
    FRAMES,
    SIZE,
    grid_of,
    write_colmap,
    write_megadepth,
    write_rgbd,
    write_scannet,
)

from expframe import InputError
from expframe.data.pixels import size_of
from expframe.data.posed.colmap import Colmap
from expframe.data.posed.frames import RgbdFrames, ScanNet
from expframe.data.posed.megadepth import MegaDepth
from expframe.data.posed.reprojection import DepthMap, Reprojection, overlaps
from expframe.data.transforms import RandomCrop, RandomFlip, Resize, apply_geometry
from expframe.tasks import DenseMatching, SparseMatching

FORMATS = {
    "rgbd": (write_rgbd, RgbdFrames),
    "scannet": (write_scannet, ScanNet),
    "megadepth": (write_megadepth, MegaDepth),
    "colmap": (write_colmap, Colmap),
    "colmap as text": (partial(write_colmap, binary=False), Colmap),
}
ANY = (0, 1)
SEEN = {n: FRAMES[n].render() for n in (1, 4)}


def pair_after(steps, seed):
    """Frames 1 and 4 after the transforms, and the maps from the new pixels to the old."""
    sample = {"pose": FRAMES[4].pose @ np.linalg.inv(FRAMES[1].pose)}
    for side, (image, depth) in enumerate(SEEN.values()):
        sample |= {f"image{side}": image, f"K{side}": CAMERA}
        sample[f"depth{side}"] = DepthMap(depth, CAMERA)
    random.seed(seed)
    return apply_geometry(steps, sample, for_training=True) if steps else sample


def truth_for(pixels, sample):
    """By casting rays: where they land, whether they are seen, and whether no edge is near."""
    cameras = []
    for side in (0, 1):  # from the pixels' own way, and not from the moved intrinsics
        centred = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])
        moved = sample.get(f"from_frame{side}", np.eye(3))
        cameras.append(np.linalg.inv(centred) @ moved @ centred @ CAMERA)
    points, _ = FRAMES[1].cast(pixels, cameras[0])
    landed, is_clear = FRAMES[4].project(points, cameras[1])[0], np.ones(len(pixels), bool)
    is_seen = np.linalg.norm(FRAMES[4].cast(landed, cameras[1])[0] - points, axis=1) < 1e-6
    margins = np.minimum(landed + 0.5, np.array(size_of(sample["image1"])) - 0.5 - landed).min(1)
    for frame in (FRAMES[1], FRAMES[4]):
        own = frame.project(points)[0]
        around = [frame.cast(own + step)[1] for step in ((1, 1), (1, -1), (-1, 1), (-1, -1))]
        is_clear &= np.all(around, axis=0) == np.any(around, axis=0)
    return landed, is_seen & (margins > 0), is_clear & (abs(margins) > 1e-3), is_seen


STEPS = st.lists(
    st.one_of(
        st.builds(Resize, st.tuples(st.integers(100, 200), st.integers(100, 260))),
        st.builds(RandomFlip),
    ),
    max_size=2,
).flatmap(lambda steps: st.sampled_from([steps, [*steps, RandomCrop((90, 100))]]))


@settings(max_examples=15)
@given(STEPS, st.integers(0, 99))
def test_flow_is_exact_with_its_occlusions_after_any_geometry(steps, seed):
    batch = DenseMatching().collate([sample := pair_after(steps, seed)])
    grid = grid_of(size_of(sample["image0"]))
    landed, is_visible, is_clear, is_unhidden = truth_for(grid, sample)
    flow, valid = batch["flow"][0].flatten(1).T.numpy(), batch["valid"][0].flatten().numpy()
    assert is_clear.mean() > 0.9
    assert (~is_unhidden).any()
    np.testing.assert_array_equal(valid[is_clear], is_visible[is_clear])
    np.testing.assert_allclose((grid + flow)[valid & is_clear], landed[valid & is_clear], atol=1e-3)


def labels_of(sample, points0, points1):
    for side, points in enumerate((points0, points1)):
        ones, size = np.ones((len(points), 4)), size_of(sample[f"image{side}"])
        found = {"keypoints": points, "descriptors": ones, "scores": ones[:, 0], "size": size}
        sample[f"features{side}"] = found
    first, second = SparseMatching().collate([sample])["labels"][0].numpy()
    return first[: len(points0)], second[: len(points1)]


@settings(max_examples=15)
@given(STEPS, st.integers(0, 99))
def test_labels_are_exact_and_a_hidden_point_matches_nothing(steps, seed):
    sample = pair_after(steps, seed)
    grid = grid_of(size_of(sample["image0"]))
    points = grid[(grid % 11 == 3).all(axis=1)] + 0.3
    landed, is_visible, is_clear, is_unhidden = truth_for(points, sample)
    points, landed, is_visible = points[is_clear], landed[is_clear], is_visible[is_clear]
    # A keypoint on the board lies just where each hidden point of the wall would be.
    is_inside = ((landed >= 0) & (landed < np.array(size_of(sample["image1"])) - 1)).all(axis=1)
    has_keypoint = is_visible | (is_inside & ~is_unhidden[is_clear])
    first, second = labels_of(sample, points, landed[has_keypoint])
    expected = np.where(is_visible, np.cumsum(has_keypoint) - 1, -1)
    np.testing.assert_array_equal(first.clip(min=-1), expected)
    np.testing.assert_array_equal(second[expected[is_visible]], np.flatnonzero(is_visible))


def test_a_keypoint_is_unmatchable_only_where_nothing_could_be_its_partner():
    sample = pair_after([], 0)
    points = np.array([[150.0, 10], [150, 40], [150, 70], [150, 90], [150, 110]])
    landed = truth_for(points, sample)[0]
    holed = sample["depth0"].values.copy()
    holed[85:] = 0
    sample["depth0"] = DepthMap(holed, CAMERA)
    others = landed[:4] + np.array([[0, 0], [0, 4], [0, 7], [0, 0]])
    # A match, a near miss, a far one, a hole with a candidate on its line, and a hole without.
    assert labels_of(sample, points, others)[0].tolist() == [0, -2, -1, -2, -1]


@pytest.mark.parametrize("name", FORMATS)
def test_every_format_gives_the_scenes_own_geometry(name, tmp_path):
    write, reader = FORMATS[name]
    (write(tmp_path) / "val.txt").write_text("b\n")
    train, val = (reader(tmp_path, split, overlap=ANY) for split in ("train", "val"))
    assert len(train) == len(val) == 6
    assert len({*train.holdout_groups, *val.holdout_groups}) == 2
    sample = val[1]
    poses = (frame.pose @ np.linalg.inv(FRAMES[1].pose) for frame in FRAMES)
    (partner,) = [f for f, p in zip(FRAMES, poses, strict=True) if np.allclose(p, sample["pose"])]
    zoom, pixels = sample["image0"].width / SIZE[0], np.array([[140.0, 12], [120, 100]])
    expected = partner.project(FRAMES[1].cast(pixels)[0])[0]
    landed, _ = Reprojection.of(sample)((pixels + 0.5) * zoom - 0.5)
    np.testing.assert_allclose((landed + 0.5) / zoom - 0.5, expected, atol=0.02)
    single = reader(tmp_path, "val", for_task="depth")[1]
    np.testing.assert_allclose(single["depth"], SEEN[1][1], atol=6e-4)


def test_training_draws_partners_anew_and_evenly_from_the_bins(tmp_path):
    """Frame 0's partners overlap it by 0.85, 0.7, 0.55, 0.4 and 0.25."""
    (write_megadepth(tmp_path) / "val.txt").write_text("b\n")
    poses = [frame.pose @ np.linalg.inv(FRAMES[0].pose) for frame in FRAMES]

    def partners(split):
        dataset, found = MegaDepth(tmp_path, split, overlap=(0.3, 0.45, 0.8)), []
        for seed in range(120):
            random.seed(seed)
            pose = dataset[0]["pose"]
            found.append([np.allclose(pose, other) for other in poses].index(True))
        return np.bincount(found, minlength=6)

    assert partners("train") == pytest.approx([0, 0, 30, 30, 60, 0], rel=0.35)
    assert partners("val").max() == 120


def test_colmaps_overlap_is_the_share_of_common_points(tmp_path):
    neighbours = Colmap(write_colmap(tmp_path, ["a"]), overlap=(0.6, 0.8), val_frames=3)
    assert np.allclose(neighbours[0]["pose"], FRAMES[1].pose @ np.linalg.inv(FRAMES[0].pose))
    assert len(Colmap(tmp_path, overlap=(0.8, 1))) == 0


def test_a_list_names_pairs_and_lost_frames_are_counted(tmp_path):
    write_scannet(tmp_path)
    (tmp_path / "scans/a/pose/8.txt").write_text("-inf -inf -inf -inf\n" * 4)
    names = [f"a/color/{first}.jpg a/color/{second}.jpg\n" for first, second in [(0, 20), (4, 8)]]
    (tmp_path / "val.txt").write_text("".join(names))
    val, train = ScanNet(tmp_path, "val"), ScanNet(tmp_path, overlap=ANY)
    assert np.allclose(val[0]["pose"], FRAMES[5].pose @ np.linalg.inv(FRAMES[0].pose))
    lost = {"frames whose pose is not finite": 1}
    assert val.dropped == lost | {"pairs with a frame that was dropped": 1}
    assert train.dropped == lost | {"frames of a scored split": 3}
    assert {file.stem for file in train.shared_files if "/a/" in str(file)} == {"12", "16"}


def test_the_end_of_a_scene_validates_in_the_order_of_time(tmp_path):
    val = ScanNet(write_scannet(tmp_path, ["a"]), "val", val_frames=2, for_task="depth")
    assert [val.files_of(n)[0].stem for n in range(len(val))] == ["16", "20"]


def test_no_reading_is_no_depth(tmp_path):
    file = write_rgbd(tmp_path, ["a"]) / "a/frame-000000.depth.png"
    (depth := Image.open(file)).paste(65535, (0, 0, 9, 9))
    depth.save(file)
    assert torch.count_nonzero(RgbdFrames(tmp_path, for_task="depth")[0]["depth"][:9, :9]) == 0


class Exploit:
    def __reduce__(self):
        return open, ("planted", "w")


@pytest.mark.parametrize(
    ("name", "spoil", "message"),
    [
        ("rgbd", lambda r: (r / "a/frame-000002.pose.txt").unlink(), "labels are missing: 1"),
        ("rgbd", lambda r: (r / "a/frame-000002.color.png").unlink(), "reach no image: 1"),
        ("rgbd", lambda r: (r / "camera-intrinsics.txt").unlink(), "dataset.intrinsics="),
        ("rgbd", lambda r: (r / "a/frame-000002.pose.txt").write_text("1 2"), "is no matrix"),
        ("rgbd", lambda r: np.savetxt(r / "a/frame-000002.pose.txt", FRAMES[2].pose.T), "no pose"),
        ("rgbd", lambda r: np.savetxt(r / "camera-intrinsics.txt", CAMERA.T), "row by row"),
        (
            "rgbd",
            lambda r: np.savetxt(r / "camera-intrinsics.txt", CAMERA * [[4], [4], [1]]),
            "resized",
        ),
        ("rgbd", lambda r: (r / "train.txt").write_text("c\n"), "no such scene"),
        (
            "rgbd",
            lambda r: Image.new("RGB", (99, 99)).save(r / "a/frame-000002.color.png"),
            "99x99",
        ),
        ("megadepth", lambda r: shutil.rmtree(r / "phoenix/a"), "labels are missing: 6"),
        ("megadepth", lambda r: np.savez(r / "scene_info/a.npz", poses=[Exploit()]), "would call"),
        (
            "megadepth",
            lambda r: (r / "scene_info/a.npz").write_bytes(pickle.dumps(Exploit())),
            "would call",
        ),
        (
            "colmap",
            lambda r: (r / "a/sparse/0/images.bin").write_bytes(b"\7" * 99),
            "Export it again",
        ),
        (
            "colmap as text",
            partial(write_colmap, binary=False, model="OPENCV", distortion=[0.1, 0, 0, 0]),
            "undistorter",
        ),
    ],
)
def test_flawed_scenes_are_refused(name, spoil, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write, reader = FORMATS[name]
    spoil(write(tmp_path, ["a"]))
    with pytest.raises(InputError, match=message):
        reader(tmp_path, overlap=ANY)
    assert not (tmp_path / "planted").exists()


@pytest.mark.long
def test_the_overlap_of_neighbours_in_a_real_kitchen(real_data):
    kitchen = RgbdFrames(real_data / "matching/redkitchen")
    views = list(kitchen._read_scene([kitchen.root]).views.values())
    maps, poses = [view.depth_map() for view in views], [view.pose for view in views]
    shares = [overlaps(maps[n : n + 2], poses[n : n + 2])[0, 1] for n in range(49)]
    figures = np.mean(shares), shares[0], min(shares)
    print("mean, first and least overlap:", *figures)
    assert figures == pytest.approx((0.753, 0.898, 0.519), abs=0.005)


def test_only_whole_scenes_are_thinned_and_a_rooms_scans_stay_together(tmp_path):
    write_scannet(tmp_path, ["scene0000_00", "scene0000_01"])
    views = partial(ScanNet, tmp_path, every=2, for_task="depth")
    assert views().holdout_groups == ["scans/scene0000"] * 6
    assert len(views("val", val_frames=2)) == 4
    (tmp_path / "val.txt").write_text("scene0000_00/color/0.jpg\nscene0000_00/color/4.jpg\n")
    assert len(views("val")) == 2


def test_the_test_sequences_of_seven_scenes_are_not_trained_on(tmp_path):
    write_rgbd(tmp_path, ["chess/seq-01", "chess/seq-02"])
    (tmp_path / "chess/TestSplit.txt").write_bytes(b"sequence2\r\n")
    scenes = [{*RgbdFrames(tmp_path, split).holdout_groups} for split in ("train", "test")]
    assert scenes == [{"chess/seq-01"}, {"chess/seq-02"}]


def test_colmaps_undistorted_copy_is_the_scene_and_poses_alone_give_no_pairs(tmp_path):
    write_colmap(tmp_path, ["ws"], binary=False, model="OPENCV", distortion=[0.1, 0, 0, 0])
    model = write_colmap(tmp_path, ["ws/dense"], binary=False) / "ws/dense/sparse/0/images.txt"
    assert {*Colmap(tmp_path).holdout_groups} == {"ws/dense"}
    model.write_text(re.sub(r"(?m)^1\.5 2\.5 .*", "", model.read_text()))
    assert len(Colmap(tmp_path, overlap=ANY)) == 6
    shutil.rmtree(tmp_path / "ws/dense/stereo")
    with pytest.raises(InputError, match="list the pairs"):
        Colmap(tmp_path)


def test_colour_through_a_wider_lens_than_the_depths_is_still_exact(tmp_path):
    write_rgbd(tmp_path, ["a"], floats=True)
    (tmp_path / "val.txt").write_text("a/frame-000001.color.png a/frame-000004.color.png")
    sample = RgbdFrames(tmp_path, "val", color_intrinsics=(135, 135, 79.5, 59.5))[0]
    wider, pixels = CAMERA - np.diag([15, 15, 0]), np.array([[140.0, 12], [120, 100]])
    expected = FRAMES[4].project(FRAMES[1].cast(pixels, wider)[0], wider)[0]
    np.testing.assert_allclose(Reprojection.of(sample)(pixels)[0], expected, atol=1e-3)
