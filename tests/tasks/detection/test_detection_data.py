"""The four annotation formats."""

import json

import pytest
import torch
from PIL import Image

from expframe import InputError
from expframe.tasks.detection.box_csv import BoxCsv
from expframe.tasks.detection.coco import Coco
from expframe.tasks.detection.task import Detection
from expframe.tasks.detection.voc import Voc
from expframe.tasks.detection.yolo import Yolo

READERS = [Coco, Voc, Yolo, BoxCsv]
WIDTH, HEIGHT = 80, 40
CATEGORIES = {"cat": 7, "no": 90}
SOUND = {
    "a": [("no", 10, 5, 30, 20), ("cat", 0, 0, 80, 40)],
    "b ü": [],
    "c": [("cat", 5, 5, 15, 10)],
}


def write_all_formats(root, objects=SOUND, newline="\n", encoding="utf-8"):
    def write(name, text):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text, encoding, newline=newline)

    (root / "images").mkdir(parents=True)
    table, images, annotations = ["filename,width,height,class,xmin,ymin,xmax,ymax"], [], []
    for number, (stem, boxes) in enumerate(objects.items()):
        Image.new("RGB", (WIDTH, HEIGHT), (number, 0, 0)).save(root / f"images/{stem}.png")
        images.append({"id": 2**40 - number, "file_name": f"{stem}.png"})
        elements, lines = [], []
        for name, left, top, right, bottom in boxes:
            width, height = right - left, bottom - top
            ids = {"id": len(annotations), "image_id": 2**40 - number}
            annotations.append(
                ids | {"category_id": CATEGORIES[name], "bbox": [left, top, width, height]}
            )
            corners = zip(("xmin", "ymin", "xmax", "ymax"), (left, top, right, bottom), strict=True)
            box = "".join(f"<{tag}>{value}</{tag}>" for tag, value in corners)
            elements.append(f"<object><name>{name}</name><bndbox>{box}</bndbox></object>")
            centre = f"{(left + right) / 2 / WIDTH} {(top + bottom) / 2 / HEIGHT}"
            lines.append(
                f"{list(CATEGORIES).index(name)} {centre} {width / WIDTH} {height / HEIGHT}"
            )
            table.append(f"{stem}.png,{WIDTH},{HEIGHT},{name},{left},{top},{right},{bottom}")
        table += [] if boxes else [f"{stem}.png"]
        write(f"Annotations/{stem}.xml", "\n".join(["<annotation>", *elements, "</annotation>"]))
        if boxes:
            write(f"labels/{stem}.txt", "\n".join(lines) + "\n\n")
    categories = [{"id": number, "name": name} for name, number in CATEGORIES.items()]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    write("Annotations/instances_train.json", json.dumps(coco, indent=1))
    write("data.yaml", "path: /elsewhere\ntrain: images\nnames: [cat, no]\n")
    write("train_labels.csv", "\n".join(table))
    return root


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("saved", [("\n", "utf-8"), ("\r\n", "utf-8-sig"), ("\r\n", "utf-16")])
def test_the_same_boxes_give_the_same_samples(tmp_path, reader, saved):
    data = reader(write_all_formats(tmp_path, SOUND, *saved))
    assert (data.classes, len(data), list(data.aspect_ratios)) == (["cat", "no"], 3, [2, 2, 2])
    for number, boxes in enumerate(SOUND.values()):
        sample = data[number]
        assert sample["image"].getpixel((0, 0)) == (number, 0, 0)
        assert [data.classes[label] for label in sample["labels"]] == [box[0] for box in boxes]
        assert sample["boxes"].tolist() == [pytest.approx(box[1:]) for box in boxes]


@pytest.mark.parametrize("reader", READERS)
def test_bad_boxes_are_all_listed_and_counted(tmp_path, reader):
    bad = {"a": [("cat", 5, 5, 5, 9), ("cat", 30, 5, 10, 9), ("no", 1, 1, 9, 9)]}
    bad["b"] = [("cat", 90, 5, 95, 9), ("cat", 70, 5, 95, 9)]
    write_all_formats(tmp_path, bad)
    with pytest.raises(InputError) as refusal:
        reader(tmp_path, bad_boxes="refuse")
    for told in ("a.png): without area", "a.png): inverted", "b.png): outside", "b.png): partly"):
        assert told in str(refusal.value)
    with pytest.raises(
        InputError, match=r"(?s)inverted.*outside the image.*bad_boxes=drop"
    ) as stop:
        reader(tmp_path)
    assert "without area" not in str(stop.value)
    data = reader(tmp_path, bad_boxes="drop")
    assert [count for reason, count in data.dropped.items() if "boxes" in reason] == [1, 1, 1]
    boxes = Detection(data.classes).collate([data[0], data[1]])["boxes"]
    assert [own.tolist() for own in boxes] == [[[1, 1, 9, 9]], [[70, 5, 80, 9]]]


@pytest.mark.parametrize(
    ("reader", "file", "old", "new", "told"),
    [
        (
            Coco,
            "Annotations/instances_train.json",
            '"category_id": 7',
            '"category_id": 8',
            "8 is not",
        ),
        (Coco, "Annotations/instances_train.json", '"bbox"', '"box"', "a bbox of four numbers"),
        (
            Coco,
            "Annotations/instances_train.json",
            '"c.png',
            '"d.png',
            "Labels that reach no image: 1",
        ),
        (Voc, "Annotations/a.xml", "</annotation>", "", "a.xml is cut off"),
        (Voc, "Annotations/a.xml", ">30<", ">wide<", "a.xml, object 1: 'wide'"),
        (Yolo, "labels/c.txt", "0 0.125", "2 0.125", "c.txt, line 1: the class 2"),
        (Yolo, "labels/c.txt", "0 0.125", "0 10", "in pixels"),
        (BoxCsv, "train_labels.csv", "xmax", "w", "no column xmax"),
        (BoxCsv, "train_labels.csv", "c.png,80,40", "c.png,40,80", "resized or turned"),
    ],
)
def test_a_mistake_is_named(tmp_path, reader, file, old, new, told):
    path = write_all_formats(tmp_path) / file
    path.write_text(path.read_text().replace(old, new))
    with pytest.raises(InputError, match=told):
        list(reader(tmp_path))


def test_a_list_for_validation_takes_its_images_out_of_training(tmp_path):
    (held := write_all_formats(tmp_path) / "held.txt").write_text("images\\c.png\n")
    train, val = (Voc(tmp_path, split, val_file=held) for split in ("train", "val"))
    assert [[sample["image_id"] for sample in data] for data in (train, val)] == [
        ["a", "b ü"],
        ["c"],
    ]
    assert train.dropped == val.dropped == {}


def test_a_spreadsheets_table_is_read_and_two_spellings_of_a_class_are_refused(tmp_path):
    table = write_all_formats(tmp_path) / "train_labels.csv"
    text = table.read_text().replace(",", ";").replace("cat;5;", "Cat;5,5;")
    table.write_text("sep=;\n" + text)
    with pytest.raises(InputError, match="'cat' and 'Cat' differ only in case"):
        BoxCsv(tmp_path)
    assert BoxCsv(tmp_path, class_case="keep").classes == ["Cat", "cat", "no"]
    merged = BoxCsv(tmp_path, class_case="merge")
    assert (merged.classes, merged[2]["boxes"].tolist()) == (["cat", "no"], [[5.5, 5, 15, 10]])


def test_corners_as_shares_are_not_read_as_pixels(tmp_path):
    with pytest.raises(InputError, match="shares of the image"):
        BoxCsv(write_all_formats(tmp_path, {"a": [("cat", 0.1, 0.2, 0.6, 1)]}))


def test_a_subset_of_coco_finds_its_images(real_data, tmp_path):
    root = real_data / "detection/tiny_coco"
    (file := tmp_path / "mine.json").symlink_to(root / "annotations/instances_val2017.json")
    assert "val2017" in Coco(root, "val", val_file=file).describe(0)


def test_xml_reads_no_other_file(tmp_path):
    (secret := tmp_path / "secret").write_text("dog")
    path = write_all_formats(tmp_path) / "Annotations/c.xml"
    entity = f'<!DOCTYPE a [<!ENTITY e SYSTEM "file://{secret}">]>'
    path.write_text(entity + path.read_text().replace("cat", "&e;"))
    with pytest.raises(InputError, match="undefined entity"):
        Voc(tmp_path)


@pytest.mark.parametrize(
    ("reader", "name", "split", "images", "boxes", "crowds"),
    [
        (Voc, "bccd", "train", 205, 2804, 0),
        (Voc, "bccd", "val", 87, 1137, 0),
        (Coco, "tiny_coco", "train", 50, 470, 5),
        (Yolo, "coco_yolo_mini", "train", 17, 103, 0),
        (Yolo, "coco_yolo_mini", "val", 8, 32, 0),
        (BoxCsv, "raccoon", "val", 37, 39, 0),
    ],
)
def test_published_sets_load_as_they_are(real_data, reader, name, split, images, boxes, crowds):
    data = reader(real_data / "detection" / name, split)
    crowd, learnt = [], 0
    for sample in data:
        crowd += sample["crowd"].tolist()
        learnt += len(Detection(data.classes).collate([sample])["boxes"][0])
    assert (len(data), len(crowd), sum(crowd), learnt) == (images, boxes, crowds, boxes - crowds)


def test_the_raccoons_xml_and_tables_agree(real_data):
    root = real_data / "detection/raccoon"
    from_xml = {sample["image_id"] + ".jpg": sample["boxes"] for sample in Voc(root)}
    from_tables = [sample for split in ("train", "test") for sample in BoxCsv(root, split)]
    assert len(from_xml) == len(from_tables) == 169
    assert all(torch.equal(s["boxes"], from_xml[s["image_id"]]) for s in from_tables)


def test_xml_is_read_in_the_encoding_that_it_declares(tmp_path):
    path = write_all_formats(tmp_path) / "Annotations/c.xml"
    body = path.read_text().rpartition("?>")[2].replace("cat", "bébé")
    path.write_text(f'<?xml version="1.0" encoding="ISO-8859-1"?>{body}', "latin-1")
    assert "bébé" in Voc(tmp_path).classes


def test_a_table_with_several_titles_for_a_column_is_read_by_filename_and_class(tmp_path):
    rows = ["path,label,filename,class,x1,y1,x2,y2", "gone/a.png,7,a.png,cat,1,2,30,20"]
    (write_all_formats(tmp_path) / "train_labels.csv").write_text("\n".join(rows))
    data = BoxCsv(tmp_path)
    assert (data.classes, data[0]["boxes"].tolist()) == (["cat"], [[1, 2, 30, 20]])
