"""Tar, Parquet and Arrow shards give what the same samples give as files."""

import gzip
import json
import re
import shutil
import tarfile
from io import BytesIO

import datasets
import numpy as np
import pytest
import torch
from harness import TINY, TINY_DEPTH, TINY_DETECTION, outcome_of, result_of
from PIL import Image
from shard_files import ON_SHARDS, noise, png, write_noise, write_shards

from expframe import InputError
from expframe.tasks.classification.shards import Shards
from expframe.tasks.depth.pairs import DepthPairs
from expframe.tasks.depth.shards import Shards as DepthShards
from expframe.tasks.detection.coco import Coco
from expframe.tasks.detection.shards import Shards as BoxShards

NAMES = ["owl", "cat", "dog"]


def content_of(dataset):
    samples = (dataset[n] for n in range(len(dataset)))
    return [(png(np.array(s["image"])), dataset.classes[s["label"]]) for s in samples]


def as_table(samples, names=NAMES):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=names)}
    rows = [{"img": {"bytes": s["png"], "path": None}, "label": s["cls"]} for s in samples]
    return datasets.Dataset.from_list(rows, datasets.Features(features))


def test_tars_parquet_and_files_train_to_one_hash(cli, tmp_path):
    for split, samples in {"train": noise(40, 0), "val": noise(9, 1)}.items():
        samples.sort(key=lambda sample: sample["cls"])
        write_shards(tmp_path / "webdataset" / split, samples, 3)
        as_table(samples).to_parquet(tmp_path / f"huggingface/data/{split}-00000-of-00001.parquet")
        for number, sample in enumerate(samples):
            (folder := tmp_path / f"image_folder/{split}/{sample['cls']}").mkdir(0o700, True, True)
            (folder / f"{number:03}.png").write_bytes(sample["png"])
    kinds = ["image_folder", "webdataset", "huggingface"]
    for kind in kinds:
        cli(*ON_SHARDS, f"dataset={kind}", f"dataset.root={kind}", f"hydra.run.dir=runs/{kind}")
    files, *others = (outcome_of(tmp_path / "runs" / kind) for kind in kinds)
    assert others == [files, files]

    # Samples are known by their images' bytes in every format.
    leak = ["dataset=webdataset", "dataset.root=webdataset", "dataset.val_shards=train/000.tar"]
    assert "was trained on 14 of the 14" in cli("eval", "runs/image_folder", *leak, status=2)
    cli("analyze", "runs/webdataset")
    assert "val/002.tar/000008" in (tmp_path / "runs/webdataset/analysis.html").read_text()
    assert "dataset=huggingface fits" in cli("check", "dataset.root=huggingface")


def repack(source, target, change=lambda name: [name], **options):
    with tarfile.open(source) as old, tarfile.open(target, "w", **options) as new:
        for entry in old:
            content = old.extractfile(entry).read()
            for name in change(entry.name):
                new.addfile(entry.replace(name=name), BytesIO(content))


@pytest.mark.parametrize("form", ["gzip", "macos", "folders", "upper_case", "long_names", "flat"])
def test_tars_as_people_pack_them(tmp_path, form):
    write_shards(tmp_path / "clean/train", samples := noise(6, 0), 1)
    clean, target = tmp_path / "clean/train/000.tar", tmp_path / "other/train/000.tar"
    target.parent.mkdir(parents=True)
    changes = {
        "macos": lambda name: [f"./._{name}", f"./{name}"],
        "folders": lambda name: [f"v1.0/é x/{name}"],
        "upper_case": lambda name: [name.upper()],
        "long_names": lambda name: ["x" * 200 + name],
    }
    if form == "gzip":
        target.with_suffix(".tgz").write_bytes(gzip.compress(clean.read_bytes()))
    elif form == "flat":
        shutil.copy(clean, tmp_path / "other/imagenet1k-train-0000.tar")
        shutil.copy(clean, tmp_path / "other/imagenet1k-validation-00.tar")
    else:
        repack(clean, target, changes[form], format=tarfile.GNU_FORMAT)
    found = Shards(str(tmp_path / "other"))
    assert content_of(found) == [(s["png"], str(s["cls"])) for s in samples]
    assert found.fingerprint == Shards(str(tmp_path / "clean")).fingerprint


def test_tables_as_datasets_saves_them(tmp_path):
    samples = noise(7, 0)
    both = datasets.DatasetDict(train=as_table(samples), validation=as_table(samples[:1]))
    both.save_to_disk(tmp_path, num_shards={"train": 2, "validation": 1})
    datasets.load_from_disk(tmp_path).map(lambda row: {"more": 1})  # leaves cache-*.arrow
    train, val = (Shards(str(tmp_path), split, format="tables") for split in ("train", "val"))
    assert content_of(train) == [(s["png"], NAMES[s["cls"]]) for s in samples]
    assert train.classes == val.classes == NAMES
    others = Shards(str(tmp_path), format="tables", classes=sorted(NAMES))
    assert content_of(others) == content_of(train)


def test_classes_as_names_numbers_and_json(tmp_path):
    samples = noise(24, 0, classes=12)
    write_shards(tmp_path / "numbers/train", samples, 2)
    write_shards(tmp_path / "numbers/val", samples[:1], 1)
    assert Shards(str(tmp_path / "numbers"), "val").labels.tolist() == [samples[0]["cls"]]
    named = Shards(str(tmp_path / "numbers"), classes=list("zyxwvutsrqpo"))
    assert named.labels.tolist() == [sample["cls"] for sample in samples]

    samples = [{"jpg": s["png"], "json": {"about": {"kind": NAMES[s["cls"]]}}} for s in noise(6, 0)]
    write_shards(tmp_path / "json", samples, 1)
    with pytest.raises(InputError, match=r"000000 has no field .* dataset.label_field.*jpg, json"):
        Shards(str(tmp_path / "json"))
    found = Shards(str(tmp_path / "json"), label_field="json.about.kind")
    assert [name for _, name in content_of(found)] == [s["json"]["about"]["kind"] for s in samples]


def cut_between_samples(content):
    with tarfile.open(fileobj=BytesIO(content)) as archive:
        return content[: archive.getmembers()[4].offset]


def break_a_header(content):
    return (start := cut_between_samples(content)) + b"x" * 512 + content[len(start) + 512 :]


DAMAGES = [cut_between_samples, break_a_header, lambda c: c[:1700], lambda c: c * 2, lambda c: b""]


@pytest.mark.parametrize("damage", DAMAGES)
def test_a_damaged_tar_is_named(tmp_path, damage):
    shard = write_noise(tmp_path) / "train/003.tar"
    shard.write_bytes(damage(shard.read_bytes()))
    with pytest.raises(InputError, match=r"The shard \S+/train/003.tar is damaged"):
        Shards(str(tmp_path))


def test_a_damaged_table_and_one_without_labels_are_named(tmp_path):
    as_table(noise(6, 0)).to_parquet(file := tmp_path / "train.parquet")
    file.write_bytes(file.read_bytes()[:-100])
    with pytest.raises(InputError, match=r"train.parquet is damaged"):
        Shards(str(tmp_path), format="tables")
    as_table([s | {"cls": -1} for s in noise(6, 0)]).to_parquet(file)
    with pytest.raises(InputError, match=r"train.parquet/0 has -1 in 'label', which is no class"):
        Shards(str(tmp_path), format="tables")


def test_a_shard_that_changes_is_noticed_and_a_bad_copy_is_made_again(tmp_path, monkeypatch):
    monkeypatch.setenv("EXPFRAME_SHARD_CACHE", str(tmp_path / "cache"))
    write_shards(tmp_path / "data", noise(4, 0), 1, "{}.tar.gz")
    before = content_of(dataset := Shards(str(tmp_path / "data")))
    (copy,) = tmp_path.glob("cache/shards/*.shard")
    copy.write_bytes(bytes(copy.stat().st_size))
    assert content_of(dataset) == before
    write_shards(tmp_path / "data", noise(4, 1), 1, "{}.tar.gz")
    copy.unlink()
    with pytest.raises(InputError, match=r"0.tar.gz has changed"):
        dataset[0]
    assert Shards(str(tmp_path / "data")).fingerprint != dataset.fingerprint


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["a/train-0.tar", "b/train-0.tar"], "a train split in each of a/, b/"),
        (["train/0.tar", "extra/0.tar"], "split of extra/0.tar is not clear"),
        (["train-0-of-3.tar", "train-2-of-3.tar"], r"2 shards train-\*, whose names speak of 3"),
        (["train-0-of-1.tar", "train-0-of-2.tar", "train-1-of-2.tar"], "speak of 1 and 2"),
        (["val/0.tar"], "no shards for 'train'"),
        (["train/0.zip"], "holds no shards"),
    ],
)
def test_an_unclear_layout_is_refused(tmp_path, names, message):
    for name in names:
        write_shards((tmp_path / name).parent, noise(3, 0), 1, name.rpartition("/")[2])
    with pytest.raises(InputError, match=message):
        Shards(str(tmp_path))


def test_patterns_choose_shards(tmp_path):
    root = str(write_noise(tmp_path))
    assert len(Shards(root, train_shards="train/{002..005}.tar")) == 48
    assert len(Shards(root, train_shards="*/00[01].tar")) == 48
    assert len(Shards(root, train_shards="train/**/*.tar")) == 120
    assert len(Shards(f"{root}/train", val_shards="00[01].tar")) == 96
    with pytest.raises(InputError, match="do not pair"):
        Shards(root, train_shards="train/{0..3.tar")
    with pytest.raises(InputError, match=r"There is no \S+/train/010.tar"):
        Shards(root, train_shards="train/{009..010}.tar")


@pytest.mark.parametrize("form", ["tar", "tables"])
def test_boxes_are_those_of_cocos_file(real_data, tmp_path, form):
    files = Coco(real_data / "detection/tiny_coco")
    content = json.loads(files._require_list("train").read_text())
    names = {category["id"]: category["name"] for category in content["categories"]}
    rows = []
    for number, image in enumerate(content["images"]):
        own = [a for a in content["annotations"] if a["image_id"] == image["id"]]
        keys = ("bbox", "area", "iscrowd")
        own = [{k: a[k] for k in keys} | {"category": names[a["category_id"]]} for a in own]
        rows.append({"image": files.files_of(number)[0].read_bytes(), "objects": own})
    if form == "tar":
        write_shards(tmp_path, [{"jpg": r["image"], "json": r["objects"]} for r in rows], 2)
    else:
        objects = {"bbox": datasets.List(datasets.Value("float64"), 4)}
        objects |= {"area": datasets.Value("float64"), "iscrowd": datasets.Value("int8")}
        objects |= {"category": datasets.ClassLabel(names=files.classes)}
        features = datasets.Features(image=datasets.Image(), objects=datasets.Sequence(objects))
        columns = [{key: [o[key] for o in row["objects"]] for key in objects} for row in rows]
        rows = [row | {"objects": own} for row, own in zip(rows, columns, strict=True)]
        datasets.Dataset.from_list(rows, features).to_parquet(tmp_path / "train.parquet")
    with pytest.raises(InputError, match=r"\+dataset.box_format=xywh"):
        BoxShards(str(tmp_path), format=form)
    with pytest.raises(InputError, match=r"boxes inverted, as in .* Check dataset.box_format"):
        BoxShards(str(tmp_path), format=form, box_format="xyxy")
    shards = BoxShards(str(tmp_path), format=form, box_format="xywh", classes=files.classes)
    for number in range(len(files)):
        found, expected = shards[number], files[number]
        assert np.array_equal(found["image"], expected["image"])
        for key in ("boxes", "labels", "crowd", "areas"):
            assert torch.equal(found[key], expected[key])


def test_boxes_as_people_write_them(tmp_path):
    objects = [
        [{"bbox": [1, 1, 2, 3], "category_id": 1}, {"bbox": [0, 0, 4, 4], "category_id": 2}],
        [{"bbox": [0, 0, 0, 0], "category_id": 1, "iscrowd": "0"}],
        None,
    ]
    objects[0][1] |= {"iscrowd": 1, "area": 9}
    samples = zip(noise(3, 0), objects, strict=True)
    write_shards(tmp_path, [s | {"json": {"objects": own}} for s, own in samples], 1)
    with pytest.raises(InputError, match=r"from 1, .* \+dataset.first_class"):
        BoxShards(str(tmp_path), box_format="xywh", classes=NAMES)
    shards = BoxShards(str(tmp_path), box_format="xywh", classes=NAMES, first_class=1)
    found = {key: shards[0][key].tolist() for key in ("labels", "crowd", "areas")}
    assert found == {"labels": [0, 1], "crowd": [False, True], "areas": [6, 9]}
    assert len(shards[1]["boxes"]) == len(shards[2]["boxes"]) == 0
    assert shards.dropped == {"boxes without area": 1}


def test_depth_maps_are_those_of_the_files(real_data, tmp_path):
    files = DepthPairs(real_data / "depth/nyu_small", "val", scale=1000)
    pairs = [[file.read_bytes() for file in files.files_of(n)] for n in range(4)]
    write_shards(tmp_path / "png", [{"jpg": a, "depth.png": b} for a, b in pairs], 2)
    metres = [{"png": a, "npy": files[n]["depth"].numpy()} for n, (a, _) in enumerate(pairs)]
    write_shards(tmp_path / "npy", metres, 2)
    rows = [{"image": s["png"], "depth_map": Image.fromarray(s["npy"])} for s in metres]
    features = datasets.Features(image=datasets.Image(), depth_map=datasets.Image())
    datasets.Dataset.from_list(rows, features).to_parquet(tmp_path / "table/train.parquet")
    with pytest.raises(InputError, match="whole numbers, whose unit is not known"):
        DepthShards(str(tmp_path / "png"))
    for shards in (
        DepthShards(str(tmp_path / "png"), scale=1000),
        DepthShards(str(tmp_path / "npy")),
        DepthShards(str(tmp_path / "table"), format="tables"),
    ):
        for number in range(4):
            assert torch.equal(shards[number]["depth"], files[number]["depth"])
            assert np.array_equal(shards[number]["image"], files[number]["image"])


def test_detection_and_depth_train_on_shards(cli, tmp_path):
    objects = [{"boxes": [[1, 1, 6, 7]], "labels": ["owl"]}, {"boxes": [], "labels": []}]
    depth = np.linspace(1, 5, 64, dtype=np.float32).reshape(8, 8)
    for seed, split in enumerate(["train", "val"]):
        samples = enumerate(noise(8, seed))
        samples = [s | {"json": objects[n % 2], "depth.npy": depth} for n, s in samples]
        write_shards(tmp_path / "data" / split, samples, 2, "{}.tar.gz")
    data = ["dataset=webdataset", "dataset.root=data", "sampler=shard_window"]
    for recipe, more in ((TINY_DETECTION, ["+dataset.box_format=xyxy"]), (TINY_DEPTH, [])):
        recipe = [word for word in recipe if not word.startswith("dataset.")]
        cli(*recipe, *data, *more, f"hydra.run.dir={len(more)}")
        assert result_of(tmp_path / str(len(more)))["eval_samples"] == 8


def test_a_stream_is_refused_in_a_few_lines(cli, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import torch\nclass Stream(torch.utils.data.IterableDataset):\n"
        "    def __iter__(self):\n        yield torch.zeros(3, 8, 8), 0\n"
    )
    output = cli("model=mlp", "dataset=custom", "dataset._target_=mine.Stream", status=2)
    assert "dataset=webdataset" in output and "dataset=huggingface" in output
    assert len(output.splitlines()) <= 5


def test_what_cannot_be_read_from_a_url_says_so(cli):
    files = ["model=mlp", "dataset=image_folder", "dataset.root=s3://bucket"]
    assert "pack them as shards" in cli(*files, status=2)
    assert "hidden77" not in cli("check", "dataset.root=http://me:hidden77@127.0.0.1/a", status=2)
    assert "fsspec cannot open" in cli(*ON_SHARDS, "dataset.root=nothing://here", status=2)


@pytest.mark.long
def test_the_imagenet_recipe_takes_a_step(cli, tmp_path):
    write_noise(tmp_path / "data", train=8, shards=2)
    small = ["train.batch_size=4", "train.shards=2", "train.max_steps=1", "transforms.size=32"]
    small += ["train.precision=fp32"]
    cli(
        "experiment=imagenet_resnet50", "dataset.root=data", *small, *TINY[-3:], "hydra.run.dir=run"
    )
    assert result_of(tmp_path / "run")["parameters"] == 25_557_032 - 997 * 2049


def test_check_reads_many_samples_on_all_cores(cli, tmp_path):
    samples = noise(700, 0)
    samples[300]["png"] = samples[300]["png"][:60]
    samples[650] = samples[3] | {"cls": (samples[3]["cls"] + 1) % 3}
    write_shards(tmp_path / "data/train", samples, 7, "{}.tar.gz")
    write_shards(tmp_path / "data/val", noise(5, 1), 1)
    output = cli("check", *ON_SHARDS, "dataset.root=data", status=2)
    assert "train: 700, of which 1 cannot be used" in output
    assert "train/3.tar.gz/000300.png" in output
    assert re.search(r"1 images have two labels:\s+\S+/000003 \(\d\) = \S+/000650 \(\d\)", output)
