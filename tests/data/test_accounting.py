"""Every file is used, counted or refused, whatever happens to the label files."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from file_makers import HEIGHT, WIDTH, depth_map, put, voc_xml
from hypothesis import given, settings
from hypothesis import strategies as st
from tasks.sparse_matching.test_sparse_data import write_offline_pairs

from expframe import InputError
from expframe.matching.pairs import HPatches, PosePairs
from expframe.tasks.classification.image_folder import ImageFolder
from expframe.tasks.dense_matching.benchmarks import FlowPairs, HPatchesFlow, KittiFlow, Middlebury
from expframe.tasks.depth.kitti import KittiDepth
from expframe.tasks.depth.nyu import Nyu
from expframe.tasks.depth.pairs import DepthPairs
from expframe.tasks.detection.box_csv import BoxCsv
from expframe.tasks.detection.coco import Coco
from expframe.tasks.detection.labelme import Labelme
from expframe.tasks.detection.voc import Voc
from expframe.tasks.detection.yolo import Yolo
from expframe.tasks.sparse_matching.offline_pairs import OfflinePairs

BOTH, VAL = ("train", "val"), ("val",)
DRIVES = {"train": "2011_09_26_drive_0001_sync", "val": "2011_09_26_drive_0002_sync"}
POSE = "0 0 " + "40 0 24 0 40 16 0 0 1 " * 2 + "1 0 0 1 0 1 0 0 0 0 1 0 0 0 0 1"


def each(name, content=lambda k: None, splits=BOTH):
    """Three files a split, with the same names in both. `k` tells them apart."""
    places = [(split, n) for split in splits for n in (1, 2, 3)]
    return {name.format(s=s, n=n, d=DRIVES[s]): content(k) for k, (s, n) in enumerate(places, 2)}


def lists(name, line, header=""):
    return {
        name.format(s=s): header + "\n".join(line.format(s=s, n=n) for n in (1, 2, 3)) for s in BOTH
    }


def coco(k):
    images = [{"id": n, "file_name": f"{n}.png"} for n in (1, 2, 3)]
    box = {"image_id": 1, "category_id": 1, "bbox": [1, 1, k, 9]}
    return {"categories": [{"id": 1, "name": "a"}], "images": images, "annotations": [box]}


def xml(k):
    return voc_xml([("a", 1, 1, k, 9)])


def depth(k):
    return depth_map(1000 + k)


def flow(k):
    return np.full((HEIGHT, WIDTH, 2), k, np.float32)


def kitti_flow(k):
    return np.full((HEIGHT, WIDTH, 3), 2**15 + k, np.uint16)


def flo(k):
    return b"PIEH" + np.int32([WIDTH, HEIGHT]).tobytes() + flow(k).tobytes()


def image_list(root, split):
    return ImageFolder(root, split, **{f"{s}_file": root / f"{s}.txt" for s in BOTH})


def depth_pairs(root, split):
    return DepthPairs(root, split, scale=1000)


IMAGES = each("images/{s}/{n}.png")
SEQUENCES = each("{s}_v/{n}.png"), each("{s}_v/H_1_{n}", lambda k: f"1 0 {k} 0 1 0 0 0 1")
# The reader, its splits, the files that stay, and the label files.
SETS = {
    "image list": (image_list, BOTH, IMAGES, lists("{s}.txt", "images/{s}/{n}.png {n}")),
    "coco": (Coco, BOTH, IMAGES, each("annotations/instances_{s}.json", coco)),
    "box_csv": (
        BoxCsv,
        BOTH,
        IMAGES,
        lists("{s}.csv", "{n}.png,a,1,1,9{n}e-1,9", "file,class,x1,y1,x2,y2\n"),
    ),
    "voc beside": (Voc, BOTH, each("{s}/{n}.png"), each("{s}/{n}.xml", xml)),
    "voc listed": (
        *(Voc, BOTH, each("JPEGImages/{s}{n}.png")),
        each("Annotations/{s}{n}.xml", xml) | lists("ImageSets/Main/{s}.txt", "{s}{n}"),
    ),
    "labelme": (
        *(Labelme, BOTH, each("{s}/{n}.png")),
        each("{s}/{n}.json", lambda k: {"shapes": [{"label": "a", "points": [[1, 1], [k, 9]]}]}),
    ),
    "yolo": (
        Yolo,
        BOTH,
        IMAGES | {"classes.txt": "a"},
        each("labels/{s}/{n}.txt", "0 .5 .5 .{} .2".format),
    ),
    "depth listed": (
        *(depth_pairs, BOTH, IMAGES),
        each("maps/{s}/{n}.png", depth) | lists("{s}.txt", "images/{s}/{n}.png maps/{s}/{n}.png"),
    ),
    "rgb-d": (depth_pairs, BOTH, each("{s}/rgb/{n}.png"), each("{s}/depth/{n}.png", depth)),
    "kitti_depth": (
        *(KittiDepth, BOTH, each("raw/{d}/image_02/data/{n}.png")),
        each("{s}/{d}/proj_depth/groundtruth/image_02/{n}.png", depth),
    ),
    "flow_pairs": (
        *(FlowPairs, BOTH, IMAGES),
        each("{s}/{n}.npy", flow) | lists("{s}.txt", "images/{s}/{n}.png " * 2 + "{s}/{n}.npy"),
    ),
    "kitti_flow": (
        *(KittiFlow, VAL, each("image_2/{n}_10.png") | each("image_2/{n}_11.png")),
        each("flow_occ/{n}_10.png", kitti_flow),
    ),
    "middlebury": (
        *(Middlebury, VAL, each("other-data/{n}/frame10.png") | each("other-data/{n}/frame11.png")),
        each("other-gt-flow/{n}/flow10.flo", flo),
    ),
    "hpatches": (
        HPatches,
        VAL,
        SEQUENCES[0],
        {n: c for n, c in SEQUENCES[1].items() if n[-1] != "1"},
    ),
    "pose_pairs": (
        PosePairs,
        VAL,
        IMAGES,
        {"pairs_with_gt.txt": f"images/val/1.png images/val/2.png {POSE}"},
    ),
    "offline_pairs": (
        OfflinePairs,
        BOTH,
        None,
        ["train/pair_num.txt", "valid/pair_num.txt", "seq/info.h5py"],
    ),
}
SETS["hpatches_flow"] = (HPatchesFlow, *SETS["hpatches"][1:])
MAY_LACK_LABELS = {"yolo", "kitti_depth", "voc beside", "labelme", "rgb-d"}


def write(name, folder):
    _, _, others, labels = SETS[name]
    return put(folder, others | labels) if others else write_offline_pairs(folder)


def read(name, root):
    """Each split's samples, and the number of images that lack a label file."""
    reader, splits, *_ = SETS[name]
    sets = [reader(root, split) for split in splits]
    samples = [
        [
            {
                k: np.asarray(v).tobytes()
                for k, v in s.items()
                if "feat" not in k and k != "category_ids"
            }
            for s in data
        ]
        for data in sets
    ]
    return samples, sum(n for d in sets for reason, n in d.dropped.items() if "without a" in reason)


CHANGES = {
    "move up": lambda file, root: file.parent.parent / file.name,
    "move away": lambda file, root: root / "old" / file.name,
    "move up and rename": lambda file, root: file.parent.parent / f"x{file.name}",
    "nest": lambda file, root: file.parent / "more" / file.name,
    "rename": lambda file, root: file.with_stem(f"{file.stem} (1)"),
    "back up": lambda file, root: file.with_name(f"{file.name}.bak"),
    "shout": lambda file, root: file.with_name(file.name.upper()),
    "delete": lambda file, root: None,
}


@pytest.mark.parametrize("name", SETS)
def test_a_changed_label_file_gives_the_same_samples_or_a_refusal(tmp_path, name):
    root = write(name, tmp_path / "set")
    clean, labels = read(name, root), list(SETS[name][3])
    assert all(clean[0]) and clean[1] == 0

    @settings(max_examples=30)
    @given(
        st.dictionaries(
            st.sampled_from(labels), st.sampled_from(list(CHANGES)), min_size=1, max_size=2
        )
    )
    def change(changes):
        moves, deleted = {}, 0
        for n, (label, how) in enumerate(changes.items()):
            target = CHANGES[how](root / label, root)
            if not target or target.exists() or not target.is_relative_to(root):
                target, deleted = tmp_path / f"deleted{n}", deleted + 1
            target.parent.mkdir(exist_ok=True)
            moves[(root / label).rename(target)] = root / label
        try:
            samples, unlabelled = read(name, root)
        except InputError:
            return
        finally:
            for target, source in moves.items():
                target.rename(source)
        assert unlabelled == deleted
        assert name in MAY_LACK_LABELS if deleted else samples == clean[0]

    change()


def test_accepted_flaws_are_counted_with_their_names(tmp_path):
    root = write("yolo", tmp_path)
    (root / "labels/val/1.txt").rename(root / "labels/val/one.txt")
    with pytest.raises(InputError, match=r"(?s)val/one.txt.*dataset.accept=\[stray_labels\]"):
        Yolo(root, "val")
    assert Yolo(root, "val", accept=["stray_labels"]).dropped_examples == {
        "images without a label file": ["images/val/1.png"],
        "labels that reach no image": ["labels/val/one.txt"],
    }


def test_only_a_training_image_may_lose_its_label_file(tmp_path):
    root = write("rgb-d", tmp_path)
    for split in BOTH:
        (root / split / "depth/2.png").unlink()
    assert depth_pairs(root, "train").dropped == {"images without a label file": 1}
    with pytest.raises(InputError, match=r"(?s)labels are missing: 1.*val/rgb/2.png"):
        depth_pairs(root, "val")


def test_kittis_published_oddities_are_counted(tmp_path):
    root, maps = write("kitti_depth", tmp_path), "proj_depth/groundtruth/image_02"
    (root / "val" / DRIVES["val"] / maps / "1.png").unlink()
    put(root, {f"val/2011_09_28_drive_0003_sync/{maps}/5.png": depth(0)})
    put(root, {"raw/2011_09_29_drive_0004_sync/image_02/data/0.png": None})
    data = KittiDepth(root, "val")
    reasons = [
        "images without a depth file",
        "drives that were not downloaded",
        "drives of no split",
    ]
    assert (len(data), data.dropped) == (2, dict.fromkeys(reasons, 1))
    eigen = put(root, {"eigen.txt": f"{DRIVES['val']} 1 l\n{DRIVES['val']} 2 l"}) / "eigen.txt"
    assert len(KittiDepth(root, "val", val_file=eigen)) == 1
    shutil.rmtree(root / "val")
    with pytest.raises(InputError, match="labels are missing: 2"):
        KittiDepth(root, "val", val_file=eigen)


def test_nyus_scenes_and_hpatches_sequences_load_as_published(tmp_path):
    h5py = pytest.importorskip("h5py")
    for name in ("train/kitchen_0001/00001.h5", "val/official/00001.h5"):
        (tmp_path / name).parent.mkdir(parents=True)
        with h5py.File(tmp_path / name, "w") as file:
            file["rgb"], file["depth"] = np.zeros((3, HEIGHT, WIDTH), np.uint8), depth_map(2, "f4")
    assert [len(Nyu(tmp_path, split)) for split in BOTH] == [1, 1]
    files = {
        f"{s}/{n}.ppm": depth_map(9, "u1")[n:, :, None].repeat(3, 2)
        for s in ("i_a", "v_b")
        for n in (1, 2)
    }
    files |= {
        "i_a/H_1_2": "1 0 0\n0 1 0\n0 0 1\n",
        "v_b/H_1_2": "-.4 .1 -900\n0 -.6 40\n-4e-4 0 -.58\n\n",
    }
    data = HPatches(put(tmp_path / "release", files | {"README.md": "x"}))
    assert [Path(data.describe(n)).parent.name for n in (0, 1)] == ["i_a", "v_b"]
    assert data.dropped == {"files that are no part of a sequence": 1}
