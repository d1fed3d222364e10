"""Depth files, and the lists that name them."""

import numpy as np
import pytest
from PIL import Image

from expframe import InputError
from expframe.tasks.depth.kitti import KittiDepth
from expframe.tasks.depth.nyu import Nyu
from expframe.tasks.depth.pairs import DepthPairs

DRIVE = "2011_09_26/2011_09_26_drive_0001_sync"
KITTI = [
    (90839, 5.3320, 84.8945),
    (96131, 5.2031, 83.2305),
    (85098, 5.1289, 80.8086),
    (85989, 5.3320, 84.8945),
    (81723, 3.2812, 81.1992),
    (79826, 5.6016, 82.0547),
    (78780, 5.5586, 81.3008),
]


def summary(sample):
    measured = sample["depth"][sample["depth"] > 0]
    return pytest.approx((len(measured), float(measured.min()), float(measured.max())), abs=1e-4)


def listed(tmp_path, text):
    (file := tmp_path / "train.txt").write_text(text)
    return file


@pytest.mark.parametrize(
    ("pair", "options", "expected"),
    [
        ("npy/rgb.png npy/depth.npy", {}, (50176, 0.7201, 5.8750)),
        (
            "nyu_sync/rgb_00000.jpg nyu_sync/sync_depth_00000.png",
            {"scale": "by_type"},
            (225121, 1.39, 6.625),
        ),
        ("tum/rgb.png tum/depth.png", {"scale": 5000}, (204859, 0.9694, 8.5638)),
        ("pfm/im0.png pfm/disp0.pfm", {"max_depth": 20}, (164541, 8.1196, 17.4158)),
        (
            "pfm/im0.png pfm/disp0.pfm",
            {"focal_baseline": 711.499 * 0.0599432},
            (164541, 2.4489, 5.2527),
        ),
    ],
)
def test_each_format_has_its_count_and_range(real_data, tmp_path, pair, options, expected):
    (sample,) = DepthPairs(
        real_data / "depth/formats", train_file=listed(tmp_path, pair), **options
    )
    assert summary(sample) == expected
    if "pfm" in pair:  # stored from the bottom up
        assert (sample["depth"][:217] > 0).sum() == 84346


def test_a_pfms_scale_only_gives_its_byte_order(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "i.png")
    (tmp_path / "d.pfm").write_bytes(b"Pf\n2 2\n-0.003922\n" + np.float32([1, 2, 3, 4]).tobytes())
    (sample,) = DepthPairs(listed(tmp_path, "i.png d.pfm").parent)
    assert sample["depth"].tolist() == [[3, 4], [1, 2]]


def test_a_drive_that_is_listed_for_validation_is_not_trained_on(real_data, tmp_path):
    data = KittiDepth(real_data / "depth/kitti_depth", val_file=listed(tmp_path, f"{DRIVE} 5 l"))
    assert [summary(sample) for sample in data] == KITTI[4:]


def test_nyus_hdf5(real_data):
    (sample,) = Nyu(real_data / "depth/formats/h5")
    assert (summary(sample), sample["image"].size) == ((307200, 1.7985, 3.6156), (640, 480))


def test_kitti_by_its_tree_and_by_a_list(real_data):
    root = real_data / "depth/kitti_depth"
    as_pairs = DepthPairs(root, train_file=root / "pairs.txt", scale=256, max_depth=80)
    for data in (KittiDepth(root), KittiDepth(root, "val", all_splits="pairs.txt"), as_pairs):
        assert [summary(sample) for sample in data] == KITTI
    with pytest.raises(InputError, match=r"m with 256 \(KITTI"):
        DepthPairs(root, train_file=root / "pairs.txt")


@pytest.mark.parametrize(
    ("text", "frames"),
    [
        (f"{DRIVE}/\r\n", [0, 1, 2, 3]),
        (f"{DRIVE} 50 l\n{DRIVE} 0000000005 r", [1, 3]),
        (f"{DRIVE}/image_02/data/0000000100.png None 721.5".replace("/", "\\"), [2]),
    ],
)
def test_kittis_lists_of_drives_and_frames(real_data, tmp_path, text, frames):
    data = KittiDepth(real_data / "depth/kitti_depth", train_file=listed(tmp_path, text))
    assert [summary(sample) for sample in data] == [KITTI[n] for n in frames]


def test_kittis_frames_pair_by_name_and_those_without_depth_are_counted(tmp_path):
    drive = tmp_path / DRIVE
    for folder, numbers in {
        "image_02/data": range(4),
        "proj_depth/groundtruth/image_02": [2],
    }.items():
        (drive / folder).mkdir(parents=True)
        for n in numbers:
            pixels = (
                np.full((4, 8), 2560, np.uint16)
                if "proj" in folder
                else np.full((4, 8), n, np.uint8)
            )
            Image.fromarray(pixels).save(drive / folder / f"{n:010d}.png")
    data = KittiDepth(tmp_path, train_file=listed(tmp_path, f"{DRIVE} 0 l\n{DRIVE} 2 l"))
    assert [sample["image"].getpixel((0, 0)) for sample in data] == [(2, 2, 2)]
    assert data.dropped == {"images without a depth file": 1, "frames of no split": 2}


@pytest.mark.parametrize(
    "text",
    [
        "my room.png my room depth.png",
        '"my room.png" "my room depth.png" 518.8',
        "\ufeffrgb;depth\r\n.\\my room.png;/my room depth.png\r\n\r\n",
        "# made by hand\nmy room.png\tmy room depth.png\t",
    ],
)
def test_lists_as_people_write_them(tmp_path, text):
    Image.new("RGB", (8, 4)).save(tmp_path / "my room.png")
    Image.fromarray(np.full((4, 8), 2500, np.uint16)).save(tmp_path / "my room depth.png")
    (sample,) = DepthPairs(listed(tmp_path, text).parent, scale=1000)
    assert summary(sample) == (32, 2.5, 2.5)


@pytest.mark.parametrize(
    ("name", "values", "told"),
    [
        ("d.png", np.full((4, 8), 200, np.uint8), "8-bit"),
        ("d.npy", np.full((4, 8), 200, np.uint8), "8 bits"),
        ("d.npy", np.full((4, 8), 2500.0), "reads as 2500 m. Set dataset.scale"),
        ("d.png", np.full((4, 8), 3, np.uint16), "reads as 0.003 m"),
        ("d.npy", np.ones((8, 4)), "same view"),
        ("d.npy", np.array([{}]), "Cannot read"),
    ],
)
def test_wrong_depth_is_caught_before_training(tmp_path, name, values, told):
    Image.new("RGB", (8, 4)).save(tmp_path / "i.png")
    np.save(tmp_path / name, values) if "npy" in name else Image.fromarray(values).save(
        tmp_path / name
    )
    with pytest.raises(InputError, match=told):
        DepthPairs(listed(tmp_path, f"i.png {name}").parent, scale="by_type")
