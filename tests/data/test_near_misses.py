"""Data that is one step from an ordinary layout: it is read rightly, or refused with a remedy."""

import importlib.util
import io
import os
from pathlib import Path

import numpy as np
import pillow_heif
import pytest
from file_makers import HEIGHT, WIDTH, depth_map, put, voc_xml
from PIL import Image

from expframe import InputError
from expframe.data.io.decoding import open_image
from expframe.data.posed.cameras import size_defect
from expframe.tasks.classification.image_folder import ImageFolder
from expframe.tasks.dense_matching.warps import Warps
from expframe.tasks.depth.kitti import KittiDepth
from expframe.tasks.depth.pairs import DepthPairs
from expframe.tasks.detection.coco import Coco
from expframe.tasks.detection.labelme import Labelme
from expframe.tasks.detection.voc import Voc
from expframe.tasks.detection.yolo import Yolo
from expframe.tasks.sparse_matching.homographies import Homographies

ROW = "0 .5 .5 .2 .2"


def names_in(data):
    return [Path(data.describe(index)).name for index in range(len(data))]


def coco(*names, **more):
    return {
        "categories": [{"id": 1, "name": "nut"}],
        "images": [{"id": n, "file_name": name} for n, name in enumerate(names)],
        "annotations": [{"image_id": 0, "category_id": 1, "bbox": [1, 1, 9, 4], **more}],
    }


@pytest.mark.parametrize(
    ("listed", "present"),
    [
        ("eval", "train"),
        ("valset", "trainset"),
        ("ValImages", "TrainImages"),
        ("/content/training/val", "train"),
    ],
)
def test_a_missing_folder_is_not_replaced_by_the_training_images(tmp_path, listed, present):
    root = put(tmp_path, {f"{present}/7.png": None, "list.txt": f"{listed}/7.png a"})
    with pytest.raises(InputError, match=f"there is no .*{listed}/7.png"):
        ImageFolder(root, "val", val_file=root / "list.txt", classes=["a", "b"])


@pytest.mark.parametrize(("train", "val"), [("train2017", "val2017"), ("Training", "val_set")])
@pytest.mark.parametrize(
    ("reader", "label", "content", "keys"),
    [
        (Yolo, "labels/{}.txt", ROW, {}),
        (Voc, "labels/{}.xml", voc_xml([("nut", 1, 1, 9, 9)]), {}),
        (DepthPairs, "depth/{}.png", depth_map(2000), {"scale": 1000}),
    ],
    ids=["yolo", "voc", "rgb-d"],
)
def test_splits_under_longer_names_stay_apart(tmp_path, train, val, reader, label, content, keys):
    for name in (f"{train}/a", f"{val}/b"):
        put(tmp_path, {f"images/{name}.png": None, label.format(name): content})
    put(tmp_path, {f"labels/{train}/classes.txt": "nut"})  # where labelImg saves it
    found = [names_in(reader(tmp_path, split, **keys)) for split in ("train", "val")]
    assert found == [["a.png"], ["b.png"]]


def test_a_file_that_is_named_for_validation_is_not_trained_on(tmp_path):
    put(tmp_path, {"a.png": None, "b.png": None, "coco_val.json": coco("b.png")})
    with pytest.raises(InputError, match=r"dataset.train_file"):
        Coco(tmp_path)
    assert names_in(Coco(put(tmp_path, {"coco_train.json": coco("a.png")}))) == ["a.png"]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        ("id,name,label\n0,1.png,cat\n1,0.png,dog", "dataset.columns={path:2}"),
        ("row,photo,kind\n5,1.png,cat\n6,0.png,dog", "dataset.columns={path:1,label:3}"),
        ("0.png 1 14\n1.png 2 15", "dataset.columns={path:1,label:3}"),
        ("0.png,1\n1.png,1.0", "dataset.class_case=merge"),
    ],
)
def test_a_table_whose_columns_are_in_doubt_names_the_key(tmp_path, text, told):
    put(tmp_path, {"0.png": None, "1.png": None, "list.csv": text})
    with pytest.raises(InputError, match=told):
        ImageFolder(tmp_path, train_file=tmp_path / "list.csv")


def test_a_link_to_a_lost_yolo_label_is_no_background(tmp_path):
    put(tmp_path, {"a.png": None, "b.png": None, "a.txt": ROW, "classes.txt": "nut"})
    (tmp_path / "b.txt").symlink_to("gone.txt")
    with pytest.raises(InputError, match=r"Cannot read \S*b.txt"):
        Yolo(tmp_path)


def test_an_image_that_coco_lists_twice_with_other_boxes_is_refused(tmp_path):
    put(tmp_path, {"a.png": None, "merged.json": coco("a.png", "a.png")})
    with pytest.raises(InputError, match=r"images 0 and 1 are both \S*a.png.*two_labels"):
        Coco(tmp_path)
    assert len(Coco(tmp_path, accept=["two_labels"])) == 2


def test_a_labellers_own_attribute_turns_no_box(tmp_path):
    put(tmp_path, {"a.png": None, "all.json": coco("a.png", attributes={"rotation": "left"})})
    assert Coco(tmp_path)[0]["boxes"].tolist() == [[1, 1, 10, 5]]


def test_labelmes_ignored_regions_are_no_class(tmp_path):
    shapes = [{"label": name, "points": [[1, 1], [9, 9]]} for name in ("nut", "__ignore__")]
    data = Labelme(put(tmp_path, {"a.png": None, "a.json": {"shapes": shapes}}))
    assert (data.classes, data.dropped) == (["nut"], {"shapes that are no boxes": 1})


def test_kittis_unrectified_drives_are_no_lost_depth(tmp_path):
    drive = "2011_09_26_drive_0001"
    frames = ["sync/image_02/data/0", "sync/image_02/data/5", "extract/image_02/data/0"]
    put(tmp_path, {f"raw/{drive}_{frame}.png": None for frame in frames})
    put(tmp_path, {f"train/{drive}_sync/proj_depth/groundtruth/image_02/5.png": depth_map(2000)})
    assert names_in(KittiDepth(tmp_path)) == ["5.png"]


@pytest.mark.parametrize(("size", "is_refused"), [((640, 480), True), ((1296, 968), False)])
def test_a_camera_does_not_fit_its_halved_image(size, is_refused):
    camera = np.array([[1165.5, 0, 649.1], [0, 1165.5, 484.8], [0, 0, 1]])
    assert ("principal point" in size_defect(size, camera)) == is_refused


def test_heic_is_known_by_its_content_and_needs_its_extra(tmp_path, monkeypatch):
    pillow_heif.from_pillow(Image.new("RGB", (WIDTH, HEIGHT))).save(heic := io.BytesIO())
    generic = heic.getvalue().replace(b"ftypheic", b"ftypmif1")
    put(tmp_path, {"generic.heic": generic, "converted.heif": None})
    assert [open_image(file).size for file in tmp_path.iterdir()] == [(WIDTH, HEIGHT)] * 2
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InputError, match=r"extra 'formats'.*pillow_heif"):
        open_image(tmp_path / "generic.heic")


@pytest.mark.parametrize("reader", [Warps, Homographies])
def test_what_is_no_photo_is_counted(tmp_path, reader):
    data = reader(put(tmp_path, {"train/a.png": None, "train/b.cr2": b"raw"}))
    assert data.dropped == {"files that are no images": 1}
    assert data.dropped_examples == {"files that are no images": ["train/b.cr2"]}


def test_a_folder_that_may_not_be_read_is_not_passed_over(tmp_path, monkeypatch):
    put(tmp_path, dict.fromkeys(["cat/a.png", "dog/a.png", "fox/a.png"]))
    scandir = os.scandir

    def scan_all_but_fox(folder):  # permissions would not stop a test that runs as root
        if Path(folder).name == "fox":
            raise PermissionError(13, "Permission denied", folder)
        return scandir(folder)

    with monkeypatch.context() as patch, pytest.raises(InputError, match=r"the folder \S*fox"):
        patch.setattr(os, "scandir", scan_all_but_fox)
        ImageFolder(tmp_path)
