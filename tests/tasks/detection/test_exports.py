"""One small set, in the layouts that the labelling tools document for their exports."""

from pathlib import Path

import pytest
from file_makers import HEIGHT, WIDTH, put, voc_xml

import expframe
from expframe import InputError
from expframe.config.catalog import Catalog
from expframe.tasks.detection.coco import Coco
from expframe.tasks.detection.labelme import Labelme
from expframe.tasks.detection.voc import Voc
from expframe.tasks.detection.yolo import Yolo
from expframe.workflows.recognize import fitting_datasets

CLASSES = ["bolt", "nut"]
BOXES = {
    "a": [("bolt", 4, 8, 28, 24), ("nut", 0, 0, 12, 16)],
    "b": [("nut", 6, 2, 48, 32)],
    "c": [("bolt", 12, 4, 18, 28)],
    "d": [("nut", 24, 16, 36, 20), ("bolt", 2, 2, 8, 8)],
}
TRAIN, VAL, ALL = "ab", "cd", "abcd"
ROTATION = (
    "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
)


def before_turning(name, left, top, right, bottom):
    x, y, width, height = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    return name, x - height / 2, y - width / 2, x + height / 2, y + width / 2


def coco(stems, file_name, first_id=1, parent=None, is_turned=False):
    categories = [
        {"id": n, "name": c, "supercategory": parent} for n, c in enumerate(CLASSES, first_id)
    ]
    images, annotations = [], []
    for n, stem in enumerate(stems):
        images.append(
            {"id": n, "file_name": file_name.format(stem), "width": WIDTH, "height": HEIGHT}
        )
        for box in BOXES[stem]:
            name, left, top, right, bottom = before_turning(*box) if is_turned else box
            ids = {"image_id": n, "category_id": CLASSES.index(name) + first_id}
            shape = {"bbox": [left, top, right - left, bottom - top]}
            annotations.append(ids | shape | {"attributes": {"rotation": 90.0 * is_turned}})
    parents = [{"id": 0, "name": parent, "supercategory": "none"}] if parent else []
    return {"categories": parents + categories, "images": images, "annotations": annotations}


def yolo(stem, shape="box", track=""):
    lines = []
    for name, *pixels in BOXES[stem]:
        x0, y0, x1, y1 = (p / side for p, side in zip(pixels, [WIDTH, HEIGHT] * 2, strict=True))
        x, y = (x0 + x1) / 2, (y0 + y1) / 2
        values = {
            "box": [x, y, x1 - x0, y1 - y0],
            "corners": [x, y0, x1, y, x, y1, x0, y],
            "polygon": [x0, y0, x, y0, x1, y, x, y1, x0, y],
            "pose": [x, y, x1 - x0, y1 - y0, x, y, 2, 0, 0, 0],
        }[shape]
        lines.append(" ".join(map(str, [CLASSES.index(name), *values, track])))
    return "\n".join(lines)


def each(stems, image, label=None, content=None):
    files = {image.format(stem): None for stem in stems}
    return files | {label.format(stem): content(stem) for stem in stems if label}


def lines(pattern, stems):
    return "".join(f"{pattern.format(stem)}\n" for stem in stems)


def roboflow(files_of):
    files = {"README.roboflow.txt": "Bolts - v1\n"}
    for split, stems in (("train", TRAIN), ("valid", VAL)):
        files |= {f"{split}/{name}": c for name, c in files_of(stems, "{}_jpg.rf.9f0c").items()}
    return files


def roboflow_yolo(shape, up="../"):
    files = roboflow(
        lambda s, n: each(s, f"images/{n}.jpg", f"labels/{n}.txt", lambda x: yolo(x, shape))
    )
    splits = f"train: {up}train/images\nval: {up}valid/images\ntest: ../test/images\n"
    return files | {"data.yaml": f"{splits}nc: 2\nnames: {CLASSES}"}


def roboflow_xml(stem):
    return voc_xml([(b[0], *(v + 1 for v in b[1:])) for b in BOXES[stem]], "roboflow.com")


def roboflow_csv(stems, name):
    rows = [[f"{name.format(s)}.jpg", WIDTH, HEIGHT, *box] for s in stems for box in BOXES[s]]
    rows = [
        "filename,width,height,class,xmin,ymin,xmax,ymax",
        *(",".join(map(str, r)) for r in rows),
    ]
    return each(stems, f"{name}.jpg") | {"_annotations.csv": "\n".join(rows)}


def cvat_ultralytics(shape, more=""):
    files = each(ALL, "images/train/{}.png", "labels/train/{}.txt", lambda s: yolo(s, shape, 7))
    config = f"names:\n  0: bolt\n  1: nut\npath: .\ntrain: train.txt\n{more}"
    return files | {"data.yaml": config, "train.txt": lines("data/images/train/{}.png", ALL)}


def label_studio_yolo(shape):
    files = each(ALL, "images/{}.jpg", "labels/{}.txt", lambda stem: yolo(stem, shape))
    return files | {"classes.txt": "bolt\nnut\n", "notes.json": {"categories": []}}


def labelme(stem, kind):
    shapes = []
    for name, left, top, right, bottom in BOXES[stem]:
        points = [[right, top], [left, bottom], *[[left, top]] * (kind == "polygon")]
        shapes.append({"label": name, "points": points, "group_id": None, "shape_type": kind})
    return {
        "shapes": shapes,
        "imagePath": f"{stem}.jpg",
        "imageWidth": WIDTH,
        "imageHeight": HEIGHT,
    }


def plain_xml(stem):
    return voc_xml(BOXES[stem], "MyDatabase")


NAMES = "bolt\nnut\n"
# By the `dataset=` that reads them. Those marked "whole" have no split.
EXPORTS = {
    "coco: Roboflow": roboflow(
        lambda s, n: (
            each(s, f"{n}.jpg") | {"_annotations.coco.json": coco(s, f"{n}.jpg", 1, "bolt")}
        )
    ),
    "voc: Roboflow": roboflow(lambda s, n: each(s, f"{n}.jpg", f"{n}.xml", roboflow_xml)),
    "box_csv: Roboflow": roboflow(roboflow_csv),
    "yolo: Roboflow Darknet": roboflow(
        lambda s, n: each(s, f"{n}.jpg", f"{n}.txt", yolo) | {"_darknet.labels": NAMES}
    ),
    **{f"yolo: Roboflow {shape}": roboflow_yolo(shape) for shape in ("box", "corners", "polygon")},
    "yolo: Roboflow's client": roboflow_yolo("box", "/content/bolts-1/"),
    "coco: CVAT subsets": each(TRAIN, "images/Train/{}.png")
    | each(VAL, "images/Validation/{}.png")
    | {"annotations/instances_Train.json": coco(TRAIN, "{}.png", is_turned=True)}
    | {"annotations/instances_Validation.json": coco(VAL, "{}.png", is_turned=True)},
    "coco: CVAT whole": each(ALL, "images/default/{}.png")
    | {"annotations/instances_default.json": coco(ALL, "{}.png")},
    "voc: CVAT whole": {"ImageSets/Main/default.txt": lines("{}", ALL), "labelmap.txt": "bolt:::"}
    | each(
        ALL,
        "JPEGImages/{}.png",
        "Annotations/{}.xml",
        lambda stem: voc_xml([before_turning(*box) for box in BOXES[stem]], "Unknown", ROTATION),
    ),
    "yolo: CVAT 1.1 whole": each(ALL, "obj_train_data/{}.PNG", "obj_train_data/{}.txt", yolo)
    | {"obj.names": NAMES, "obj.data": "classes = 2"}
    | {"train.txt": lines("data/obj_train_data/{}.PNG", ALL)},
    **{f"yolo: CVAT {s} whole": cvat_ultralytics(s) for s in ("box", "corners", "polygon")},
    "yolo: CVAT pose whole": cvat_ultralytics("pose", "kpt_shape: [2, 3]"),
    "coco: Label Studio whole": each(ALL, "images/{}.jpg")
    | {"result.json": coco(ALL, "images/{}.jpg", first_id=0)},
    "voc: Label Studio whole": each(ALL, "images/{}.jpg", "Annotations/{}.xml", plain_xml),
    **{f"yolo: Label Studio {s} whole": label_studio_yolo(s) for s in ("box", "corners")},
    "coco: FiftyOne whole": each(ALL, "data/{}.jpg") | {"labels.json": coco(ALL, "{}.jpg")},
    "voc: FiftyOne whole": each(ALL, "data/{}.jpg", "labels/{}.xml", plain_xml),
    "yolo: FiftyOne v4 whole": each(ALL, "data/{}.jpg", "data/{}.txt", yolo)
    | {"obj.names": NAMES, "images.txt": lines("data/{}.jpg", ALL)},
    "yolo: FiftyOne v5": each(TRAIN, "images/train/{}.jpg", "labels/train/{}.txt", yolo)
    | each(VAL, "images/val/{}.jpg", "labels/val/{}.txt", yolo)
    | {
        "dataset.yaml": f"names: {CLASSES}\npath: /gone\ntrain: ./images/train/\nval: ./images/val/"
    },
    **{
        f"labelme: {kind} whole": each(ALL, "{}.jpg", "{}.json", lambda s, k=kind: labelme(s, k))
        for kind in ("rectangle", "polygon")
    },
}


def boxes_in(data):
    found = {}
    for index, sample in enumerate(data):
        boxes = zip(
            sample["labels"].tolist(), sample["boxes"].round(decimals=6).tolist(), strict=True
        )
        found[Path(data.describe(index)).name[0]] = [(data.classes[n], *box) for n, box in boxes]
    return found


@pytest.fixture(scope="module")
def catalog():
    return Catalog()


@pytest.mark.parametrize("export", EXPORTS)
def test_every_export_is_recognised_and_gives_the_same_samples(tmp_path, catalog, export):
    root, choice = put(tmp_path, EXPORTS[export]), export.partition(":")[0]
    assert [(fit.choice, fit.problem) for fit in fitting_datasets(catalog, root)] == [(choice, "")]
    holdout = ["data.holdout=0.5"] if "whole" in export else []
    config = expframe.compose("model=ssd", f"dataset={choice}", f"dataset.root={root}", *holdout)
    for split, stems in (("train", TRAIN), ("val", VAL)):
        (source,) = expframe.build_dataset(config, split).sources
        assert (len(source), source.dataset.classes) == (2, CLASSES)
        assert boxes_in(source.dataset) == {
            stem: BOXES[stem] for stem in (ALL if holdout else stems)
        }


def test_check_names_the_data_set_that_fits_a_root(cli, tmp_path):
    put(tmp_path / "set", EXPORTS["voc: Roboflow"])
    assert "dataset=voc fits, with 2 samples" in cli("check", "dataset.root=set")


def test_an_export_inside_an_older_one_reads_its_own_images(tmp_path):
    put(tmp_path, roboflow_yolo("box") | each("c", "train/images/{}.jpg"))
    data = Yolo(put(tmp_path / "new", roboflow_yolo("box")))
    assert [Path(data.describe(n)).is_relative_to(tmp_path / "new") for n in (0, -1)] == [True] * 2


def test_a_model_that_has_the_parent_category_keeps_it(tmp_path):
    root, old = put(tmp_path, EXPORTS["coco: Roboflow"]), ["bolt (0)", "bolt (1)", "nut"]
    assert Coco(root)[0]["category_ids"] == [1, 2]
    assert Coco(root, classes=old)[0]["labels"].tolist() == [1, 2]


def test_the_published_coco_with_only_its_validation_images(tmp_path):
    val = coco(VAL, "{}.jpg")
    val["categories"].append({"id": 9, "name": "person", "supercategory": "person"})
    val["annotations"].append({"image_id": 0, "category_id": 1, "bbox": [3, 3, 5, 0]})
    files = {"instances_val2017": val, "instances_train2017": coco(TRAIN, "{}.jpg")}
    files |= {"captions_val2017": {}, "person_keypoints_val2017": {}}
    put(
        tmp_path,
        each(VAL, "val2017/{}.jpg") | {f"annotations/{n}.json": c for n, c in files.items()},
    )
    data = Coco(tmp_path, "val")
    assert (len(data), data.classes[2:], data.dropped) == (2, ["person"], {"boxes without area": 1})
    with pytest.raises(InputError, match="Labels that reach no image: 2"):
        Coco(tmp_path)


def test_the_published_voc_counts_from_one(tmp_path):
    head = "<part><name>head</name><bndbox><xmin>1</xmin></bndbox></part>"
    xml = voc_xml([("person", 1, 1, WIDTH, 9.5)], "The VOC2007 Database", head)
    files = each(ALL, "JPEGImages/{}.jpg", "Annotations/{}.xml", lambda _: xml)
    files |= each("a", "SegmentationClass/{}.png") | {"ImageSets/Main/cat_val.txt": "b -1"}
    lists = {"train": "a", "val": "b", "trainval": "a\nb", "test": "c\nz"}  # z is not published
    root = put(
        tmp_path / "VOC2012", files | {f"ImageSets/Main/{n}.txt": t for n, t in lists.items()}
    )
    data = Voc(root, "val")
    assert boxes_in(data) == {"b": [("person", 0, 0, WIDTH, 9.5)]}
    assert data.dropped_examples == {
        "files that no list names": ["Annotations/d.xml", "JPEGImages/d.jpg"]
    }
    assert Voc(root, one_based=False)[0]["boxes"].tolist() == [[1, 1, WIDTH, 9.5]]
    with pytest.raises(InputError, match="VOC2012 has splits of its own"):
        Voc(tmp_path)


def test_labelmes_circles_groups_and_points(tmp_path):
    shapes = [
        {"shape_type": "circle", "points": [[10, 10], [13, 14]]},
        {"shape_type": "polygon", "points": [[1, 1], [4, 1], [1, 4]], "group_id": 0},
        {"shape_type": "polygon", "points": [[20, 9], [24, 9], [20, 12]], "group_id": 0},
        {"shape_type": "point", "points": [[3, 3]]},
    ]
    content = {"shapes": [{"label": "nut\xa0", **shape} for shape in shapes]}
    data = Labelme(put(tmp_path, {"a.jpg": None, "a.json": content}))
    assert boxes_in(data) == {"a": [("nut", 5, 5, 15, 15), ("nut", 1, 1, 24, 12)]}
    assert data.dropped == {"shapes that are no boxes": 1}
