"""The published lists and protocols, on matches whose errors are known."""

import io
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image
from scenes import CAMERA, FRAMES, write_pose_pairs, write_sequences

from expframe import InputError
from expframe.data.transforms import Resize
from expframe.matching.benchmarks import HPatches540, MegaDepth1500, ScanNet1500, Yfcc4000
from expframe.matching.geometry import MatchedPoints
from expframe.matching.metrics import report_scores, summarize_scores
from expframe.matching.pairs import HPatches, PosePairs
from expframe.matching.pose_lists import read_megadepth_pairs, read_scannet_pairs
from expframe.matching.protocols import PROTOCOLS
from expframe.matching.scoring import Scorer


def matches_for(sample, count=40, noise=0.0, seed=0):
    """Of random points in front of both cameras, by the listed pose and intrinsics."""
    rng, pose = np.random.default_rng(seed), sample["pose"]
    pixels = np.c_[rng.random((2000, 2)) * sample["image0"].size, np.ones(2000)]
    distances = np.linalg.norm(pose[:3, 3]) * np.exp(rng.uniform(-1, 2, (2000, 1)))
    moved = (pixels @ np.linalg.inv(sample["K0"]).T * distances) @ pose[:3, :3].T + pose[:3, 3]
    kept = np.flatnonzero(moved[:, 2] > 0.3 * np.linalg.norm(moved, axis=1))[:count]
    pixels, seen = pixels[kept], moved[kept] @ sample["K1"].T
    ends = seen[:, :2] / seen[:, 2:] + rng.normal(0, noise, (count, 2))
    return MatchedPoints(pixels[:, :2], ends, np.ones(count))


def scored(samples, match=matches_for, **options):
    scorer = Scorer(**options)
    scores = [scorer.score(match(sample), sample) for sample in samples]
    return summarize_scores(scores), report_scores(scores, scorer)


def with_blank_images(root, pairs, size_of):
    """Each file has bytes of its own after the picture."""
    blanks = {}
    for pair in pairs:
        for side, name in enumerate(pair.row.cells):
            if (size := size_of(pair.truth[f"K{side}"])) not in blanks:
                Image.new("1", size).save(content := io.BytesIO(), "PNG")
                blanks[size] = content.getvalue()
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            (root / name).write_bytes(blanks[size] + name.encode())


@pytest.fixture
def lists(real_data, monkeypatch):
    monkeypatch.setattr("expframe.matching.pairs.read_image", Image.open)  # no pixel is needed
    return real_data / "matching/published_lists"


@pytest.mark.long
@pytest.mark.parametrize("name", ["megadepth1500", "scannet1500"])
def test_the_published_lists_are_whole_and_true_matches_give_their_poses(name, lists, tmp_path):
    if name == "megadepth1500":
        listing, reader = lists / "megadepth_test_1500_scene_info", MegaDepth1500
        pairs = read_megadepth_pairs(sorted(listing.glob("*.npz")), tmp_path)
        with_blank_images(tmp_path, pairs, lambda k: tuple(map(round, 2 * k[:2, 2])))
    else:
        listing, reader = lists / "scannet_test_1500", ScanNet1500
        pairs = read_scannet_pairs(listing / "test.npz", tmp_path)
        with_blank_images(tmp_path / "scans_test", pairs, lambda k: (1296, 968))
    (tmp_path / listing.name).symlink_to(listing)
    dataset = reader(tmp_path)
    images = {file for n in range(len(dataset)) for file in dataset.files_of(n)}
    assert len(dataset) == 1500
    if name == "megadepth1500":
        assert len(images) == 806
    else:  # as SuperGlue's list has it, for the colour files' own size
        assert dataset[0]["K0"][0] == pytest.approx([1165.72, 0, 649.095])
    for protocol in (protocol for protocol in PROTOCOLS if protocol.startswith(name[:-4])):
        metrics, report = scored(map(dataset.__getitem__, range(1500)), protocol=protocol)
        print(protocol, len(images), metrics)
        assert (report["benchmark"], report["protocol"]["name"]) == (name, protocol)
        assert metrics["pose_auc5"] > 0.99
        assert metrics["precision"] > 0.999


def words(*arrays):
    return " ".join(str(number) for array in arrays for number in np.ravel(array))


@pytest.mark.parametrize("form", ["32 fields", "36 fields", "views"])
def test_glue_factorys_lists_equal_superglues(form, tmp_path):
    expected = PosePairs(write_pose_pairs(tmp_path / "plain"))
    (root := tmp_path / "download/megadepth1500").mkdir(parents=True)
    (root / "images").symlink_to(tmp_path / "plain")
    names = [f"scene/{n}.png scene/{n + 2}.png" for n in range(4)]
    if form == "views":
        views = (words(frame.pose[:3, :3], frame.pose[:3, 3]) for frame in FRAMES)
        lines = [
            f"scene/{n}.png {v} PINHOLE 160 120 150 150 79.5 59.5" for n, v in enumerate(views)
        ]
        (root / "views.txt").write_text("\n".join(lines))
        (root / "pairs.txt").write_text("\n".join(names))
    else:
        poses = [sample["pose"] for sample in expected]
        poses = [[p] if form == "36 fields" else [p[:3, :3], p[:3, 3]] for p in poses]
        lines = [f"{n} {words(CAMERA, CAMERA, *p)}" for n, p in zip(names, poses, strict=True)]
        (root / "pairs_calibrated.txt").write_text("\n".join(lines))
    for found, plain in zip(MegaDepth1500(root.parent), expected, strict=True):
        assert found["image1"].tobytes() == plain["image1"].tobytes()
        for key in ("K0", "K1", "pose"):
            np.testing.assert_allclose(found[key], plain[key], atol=1e-12)


@pytest.mark.long
def test_only_a_whole_list_has_the_benchmarks_name(tmp_path):
    file = (write_pose_pairs(tmp_path) / "pairs_with_gt.txt").rename(
        tmp_path / "yfcc_test_pairs_with_gt.txt"
    )
    file.write_text(file.read_text().replace(".png 0 0", ".png 1 2"))
    part = list(Yfcc4000(tmp_path))
    assert part[0]["image0"].size == (120, 160)
    metrics, report = scored(part)
    assert metrics["pose_auc5"] > 0.99
    assert (report["benchmark"], report["protocol"]["name"]) == (
        "4 pairs of yfcc",
        "yfcc_superglue",
    )
    none = MatchedPoints(np.zeros((0, 2)), np.zeros((0, 2)), np.zeros(0))
    whole = [part[0] | {"pair_id": n} for n in range(4000)]
    assert scored(whole, lambda _: none)[1]["benchmark"] == "yfcc4000"
    assert scored([*whole[1:], whole[1]], lambda _: none)[1]["benchmark"] == "4000 pairs of yfcc"


def moved_by(offsets):
    """Matches of which equal shares are so many of the images' own pixels off."""

    def match(sample):
        points = np.random.default_rng(0).random((20 * len(offsets), 2)) * sample["image0"].size
        ends = points + sample["homography"][:2, 2] + np.outer(offsets * 20, [0, 1])
        return MatchedPoints(points, ends, np.array([float(not n) for n in offsets * 20]))

    return match


def test_hpatches_has_accuracy_by_threshold_and_by_half_in_resized_pixels(tmp_path):
    """The images are enlarged four times."""
    pairs = HPatches540(write_sequences(tmp_path, ["v_wall", "i_wall", "v_talent"]))
    assert (len(pairs), pairs.dropped) == (4, {"sequences of large images": 1})
    offsets = {"viewpoint": [0, 0, 0.6, 2.1], "illumination": [0]}
    metrics, report = scored(pairs, lambda sample: moved_by(offsets[sample["half"]])(sample))
    assert report["matching_accuracy"]["viewpoint"] == [0.5] * 2 + [0.75] * 6 + [1] * 2
    found = [metrics[f"{half}mma1"] for half in ("", "viewpoint_", "illumination_")]
    assert found == [0.75, 0.5, 1]
    assert metrics["viewpoint_homography_auc1"] > 0.99


@pytest.mark.parametrize("estimator", ["opencv", "poselib", "dlt"])
def test_each_estimator_finds_a_homography_among_wrong_matches(estimator, tmp_path):
    """The DLT does so only because the wrong ones have no confidence."""
    pairs = HPatches(write_sequences(tmp_path))
    metrics, report = scored(pairs, moved_by([0, 0, 30]), estimator=estimator)
    assert metrics["homography_auc1"] > 0.99
    assert report["protocol"].get("estimator", "opencv") == estimator


def test_poselib_is_more_exact_than_opencv_also_on_turned_images(tmp_path):
    file = write_pose_pairs(tmp_path) / "pairs_with_gt.txt"
    file.write_text(file.read_text().replace(".png 0 0", ".png 1 0"))
    pairs, noisy = list(PosePairs(tmp_path)), lambda sample: matches_for(sample, 200, noise=0.3)
    aucs = [scored(pairs, noisy, estimator=name)[0]["pose_auc5"] for name in ("opencv", "poselib")]
    assert 0.5 < aucs[0] < aucs[1]


def test_thresholds_are_scored_from_one_set_of_matches_and_orders_are_averaged(tmp_path):
    pairs, noisy = list(PosePairs(write_pose_pairs(tmp_path))), lambda s: matches_for(s, 60, 0.3)
    alone = {n: scored(pairs, noisy, pose_ransac_pixels=n)[0]["pose_auc5"] for n in (0.5, 9)}
    metrics, report = scored(pairs, noisy, pose_ransac_pixels=(9, 0.5))
    assert {float(n): row["pose_auc5"] for n, row in report["by_ransac_pixels"].items()} == alone
    assert (metrics["pose_auc5"], report["best_ransac_pixels"]) == (alone[0.5], 0.5)

    def spread(orders):
        shuffles = (np.random.default_rng(seed).permutation(60) for seed in range(6))
        runs = (scored(pairs, lambda s, o=order: noisy(s)[o], orders=orders) for order in shuffles)
        return np.std([metrics["pose_auc5"] for metrics, _ in runs])

    assert spread(orders=16) < spread(orders=1) / 2


@pytest.mark.parametrize(
    ("protocol", "size", "right_up_to", "ransac_pixels"),
    [
        ("megadepth_gluefactory", (1600, 1201), 5e-4, 0.5 / 1.6),
        ("megadepth_loftr", (840, 624), (1e-4 / 2) ** 0.5, 0.5),
        ("scannet_superglue", (640, 480), (5e-4 / 2) ** 0.5, 1 / 0.64),
        ("scannet_loftr", (640, 480), (5e-4 / 2) ** 0.5, 0.5 / 0.64),
        ("yfcc_superglue", (1600, 1202), (5e-4 / 2) ** 0.5, 1 / 1.6),
    ],
)
def test_a_protocol_has_its_authors_size_and_limits(
    protocol, size, right_up_to, ransac_pixels, monkeypatch
):
    """The camera moves sideways, so a match's distance from its line is its vertical offset."""
    pose, image, camera = np.eye(4), Image.new("RGB", (1000, 751)), np.diag([900.0, 900, 1])
    pose[0, 3], thresholds = 1, []
    sample = {"image0": image, "image1": image, "K0": camera, "K1": camera, "pose": pose}
    sample["benchmark"], points = None, np.random.default_rng(0).random((8, 2)) * 700
    offsets = np.outer([0.99] * 6 + [1.01] * 2, [0, 900 * right_up_to])
    monkeypatch.setattr(cv2, "findEssentialMat", lambda *a: (thresholds.append(a[-1]), None))
    matches = MatchedPoints(points, points + offsets, np.ones(8))
    assert scored([sample], lambda _: matches, protocol=protocol)[0]["precision"] == 0.75
    assert thresholds == [pytest.approx(ransac_pixels / 900, rel=2e-3)]
    assert Scorer(protocol=protocol).resized(sample)["image1"].size == size


@pytest.mark.parametrize(
    ("options", "benchmark", "message"),
    [
        ({"protocol": "lofter"}, None, "there is no 'lofter'"),
        ({"protocol": "loftr"}, None, "these pairs take no 'loftr'"),
        ({"protocol": "scannet_loftr"}, "megadepth1500", "megadepth1500 has no"),
        ({"protocol": "hpatches_gluefactory"}, None, "not for a pose"),
        ({"estimator": "dlt"}, None, "finds no pose"),
    ],
)
def test_a_protocol_that_does_not_fit_is_refused(options, benchmark, message, tmp_path):
    sample = PosePairs(write_pose_pairs(tmp_path))[0] | {"benchmark": benchmark}
    with pytest.raises(InputError, match=message):
        scored([sample], **options)


def test_a_scene_file_runs_no_code(tmp_path):
    (folder := tmp_path / "megadepth_test_1500_scene_info").mkdir()
    (folder / "0015.npz").write_bytes(b"cos\nmkdir\n(V" + os.fsencode(tmp_path) + b"/planted\ntR.")
    with pytest.raises(InputError, match=r"would call os\.mkdir"):
        MegaDepth1500(tmp_path)
    assert not Path(tmp_path, "planted").exists()


def test_megadepths_list_does_not_pass_for_scannets(tmp_path):
    (write_pose_pairs(tmp_path) / "pairs_with_gt.txt").rename(tmp_path / "pairs_calibrated.txt")
    with pytest.raises(InputError, match="not the list of scannet1500"):
        ScanNet1500(tmp_path)


@pytest.mark.parametrize("entry", [{"benchmark": "yfcc4000"}, {"features0": {}}, {"matches": ()}])
def test_a_resize_before_a_protocol_or_after_stored_keypoints_is_refused(entry, tmp_path):
    sample = Resize(64)(PosePairs(write_pose_pairs(tmp_path))[0] | entry)
    with pytest.raises(InputError, match=r"transforms\.eval=\[\]"):
        Scorer().protocol_of(sample)
