"""A small, clean data set in each format. A maker returns the overrides that read it."""

import json
import zlib

import cv2
import numpy as np
import torch
from PIL import Image

from expframe.tasks.dense_matching.flow_files import write_flo

WIDTH, HEIGHT = 48, 32
BOX = (4, 8, 28, 24)

# CIFAR-10, with four images a batch.
NAMES = [f"class{n}" for n in range(10)]
BATCHES = [*(f"data_batch_{n}" for n in range(1, 6)), "test_batch"]
RECORDS = np.random.default_rng(0).integers(0, 256, (6, 4, 3073), np.uint8)
RECORDS[..., 0] %= 10


def write_binary(root):
    (folder := root / "cifar-10-batches-bin").mkdir(parents=True)
    (folder / "batches.meta.txt").write_text("\n".join(NAMES) + "\n\n")
    for name, records in zip(BATCHES, RECORDS, strict=True):
        records.tofile(folder / f"{name}.bin")
    return folder


def _picture(path, number):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(number).integers(0, 256, (HEIGHT, WIDTH, 3), np.uint8)
    Image.fromarray(pixels).save(path, "PNG")


def _write(path, lines):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"{line}\n" for line in lines), encoding="utf-8")


def _pictures(folder, names):
    for number, name in enumerate(names):
        _picture(folder / name, number)


def image_folder(root, names):
    for label in ("cat", "dog"):
        _pictures(root / "val" / label, names)
    return ["dataset=image_folder"]


def image_list(root, names):
    _pictures(root / "images", names)
    _write(root / "val.txt", [f"images/{name} {n % 2}" for n, name in enumerate(names)])
    return ["dataset=image_folder", f"dataset.val_file={root}/val.txt"]


def image_table(root, names):
    _pictures(root / "images", names)
    _write(root / "val.csv", ["path,label", *(f"images/{n},c{k % 2}" for k, n in enumerate(names))])
    return ["dataset=image_folder", f"dataset.val_file={root}/val.csv"]


def coco(root, names):
    _pictures(root / "val/images", names)
    content = {
        "categories": [{"id": 3, "name": "cell"}],
        "images": [{"id": n, "file_name": f"images/{name}"} for n, name in enumerate(names)],
        "annotations": [{"image_id": 1, "category_id": 3, "bbox": [4, 8, 24, 16]}],
    }
    _write(root / "val.json", [json.dumps(content, indent=1, ensure_ascii=False)])
    return ["model=ssd", "dataset=coco"]


def voc(root, names):
    _pictures(root / "JPEGImages", names)
    corners = "".join(
        f"<{k}>{v}</{k}>" for k, v in zip(("xmin", "ymin", "xmax", "ymax"), BOX, strict=True)
    )
    for name in names:
        lines = [
            '<?xml version="1.0"?>',
            "<annotation>",
            f"<object><name>cell</name><bndbox>{corners}</bndbox></object>",
            "</annotation>",
        ]
        _write((root / "Annotations" / name).with_suffix(".xml"), lines)
    _write(root / "ImageSets/Main/val.txt", [name.rpartition(".")[0] for name in names])
    return ["model=ssd", "dataset=voc"]


def labelme(root, names):
    _pictures(root / "val", names)
    content = {
        "shapes": [{"label": "cell", "shape_type": "rectangle", "points": [BOX[2:], BOX[:2]]}]
    }
    for name in names:
        _write((root / "val" / name).with_suffix(".json"), [json.dumps(content, indent=1)])
    return ["model=ssd", "dataset=labelme"]


def yolo(root, names):
    _pictures(root / "images/val", names)
    for name in names:
        _write((root / "labels/val" / name).with_suffix(".txt"), ["0 0.5 0.5 0.25 0.5"] * 2)
    _write(root / "data.yaml", ["val: images/val", "names:", "  0: cell"])
    return ["model=ssd", "dataset=yolo"]


def box_csv(root, names):
    _pictures(root / "images", names)
    rows = [f"images/{name},cell,{','.join(map(str, BOX))}" for name in names]
    _write(root / "val.csv", ["filename,class,xmin,ymin,xmax,ymax", *rows])
    return ["model=ssd", "dataset=box_csv"]


def depth_pairs(root, names):
    _pictures(root / "images", names)
    (root / "depth").mkdir()
    for n, name in enumerate(names):
        Image.fromarray(np.full((HEIGHT, WIDTH), 1500 + n, np.uint16)).save(
            root / "depth" / name, "PNG"
        )
    _write(root / "val.txt", [f"images/{name} depth/{name}" for name in names])
    return ["model=fpn_aspp_resnet50", "dataset=depth_pairs", "dataset.scale=1000"]


def flow_pairs(root, names):
    _pictures(root / "images", names)
    write_flo(root / "flow.flo", torch.ones(2, HEIGHT, WIDTH))
    _write(root / "val.txt", [f"images/{names[0]} images/{name} flow.flo" for name in names])
    return ["model=dis", "dataset=flow_pairs"]


def homographies(root, names):
    folder, suffix = (root / names[0]).with_suffix(""), names[0][-4:]
    _pictures(folder, [f"1{suffix}", f"2{suffix}"])
    _write(folder / "H_1_2.txt", ["1.5 0 3", "0 1 2.5", "0 0 1"])
    return ["model=nearest_neighbour", "dataset=hpatches"]


def pose_pairs(root, names):
    _pictures(root / "images", names)
    camera, pose = "40.5 0 24 0 40.5 16 0 0 1", "1 0 0 0.5 0 1 0 0 0 0 1 0 0 0 0 1"
    first, second = (f'"images/{name}"' if " " in name else f"images/{name}" for name in names[:2])
    _write(root / "pairs_with_gt.txt", [f"{first} {second} 0 0 {camera} {camera} {pose}"] * 2)
    return ["model=nearest_neighbour", "dataset=pose_pairs"]


MAKERS = [
    *(image_folder, image_list, image_table, coco, voc, labelme, yolo, box_csv),
    *(depth_pairs, flow_pairs, homographies, pose_pairs),
]


def put(root, files):
    """Writes bytes, text, JSON, an array, or for None a picture in a colour of its own."""
    for name, content in files.items():
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            Image.new("RGB", (WIDTH, HEIGHT), zlib.crc32(name.encode()) >> 8).save(path, "PNG")
        elif isinstance(content, bytes):
            path.write_bytes(content)
        elif not isinstance(content, np.ndarray):
            path.write_text(content if isinstance(content, str) else json.dumps(content))
        elif path.suffix == ".npy":
            np.save(path, content)
        else:
            cv2.imwrite(str(path), content)
    return root


def depth_map(value, dtype=np.uint16):
    return np.full((HEIGHT, WIDTH), value, dtype)


def voc_xml(boxes, database="", more=""):
    """From (class, left, top, right, bottom)."""
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    box = f"<object><name>{{}}</name><bndbox>{corners}</bndbox>{more}</object>"
    source = f"<source><database>{database}</database></source>"
    return f"<annotation>{source}{''.join(box.format(*b) for b in boxes)}</annotation>"
