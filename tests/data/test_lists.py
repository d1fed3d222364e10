"""How a list is cut into cells, and how its names find their files."""

import pytest
from file_makers import put

from expframe import InputError
from expframe.tasks.classification.image_folder import ImageFolder


@pytest.fixture
def read(tmp_path):
    def read(text, images, split="train", **keys):
        root = put(tmp_path / "set", {"list.txt": text} | dict.fromkeys(images.split("|")))
        data = ImageFolder(root, split, **{f"{split}_file": root / "list.txt"}, **keys)
        names = (data.describe(n).removeprefix(f"{root}/") for n in range(len(data)))
        return "|".join(f"{n}={data.classes[k]}" for n, k in zip(names, data.labels, strict=True))

    return read


@pytest.mark.parametrize(
    ("text", "keys"),
    [
        ("a.png cat\nb.png dog", {}),
        ("a,cat\nb,dog", {}),
        ("image_id,label\na,cat\nb,dog\nTotal,2", {}),
        ("id,breed\na,cat\nb,dog", {}),
        ("My pets\na.png,cat\nb.png,dog", {}),
        ("Export of 3 May;;\n\nlabel;note;file\ncat;x, y;a.png\ndog;;b.png", {}),
        ("a.png,\xa0cat\xa0\nb.png,dog ", {}),
        ("C:\\Users\\me\\a.png cat\nC:\\Users\\me\\b.png dog", {}),
        ("fold,photo,kind\n1,a,cat\n2,b,dog", {"columns": {"path": "photo", "label": "Kind"}}),
        ("cat,1,a.png\ndog,2,b.png", {"columns": {"path": 3, "label": 1}}),
    ],
)
def test_these_lists_say_the_same(read, text, keys):
    assert read(text, "a.png|b.png", **keys) == "a.png=cat|b.png=dog"


def test_a_comma_in_a_name_is_no_separator_and_may_be_ambiguous(read):
    images = "a,b.png|c,d.png"
    assert read("a,b.png cat\nc,d.png dog", images) == "a,b.png=cat|c,d.png=dog"
    with pytest.raises(InputError, match=r"dataset.separator=comma or space"):
        read("a,b cat\nc,d dog", images)
    assert read("a,b cat\nc,d dog", images, separator="space") == "a,b.png=cat|c,d.png=dog"


@pytest.mark.parametrize(
    ("text", "images", "told"),
    [
        ("a cat\nb.png dog", "a.png|b.png", "line 1 looks like a title"),
        ("#1.png cat\nb.png dog", "#1.png|b.png", "line 1 looks like a title"),
        ("gone,dog\nb.png,dog", "b.png", "line 1: there is no"),
        ("gone.jgp cat\nb.png dog", "b.png", "line 1: there is no"),
        ("a.jpg cat\nb.png dog", "a.jpg.png|a.png|b.png", r"there is no \S*a.jpg\n"),
        ("a cat\nb dog", "a.jpg|a.png|b.png", r"could be \S*a.jpg or \S*a.png"),
        ("a.png cat\nb.png dog", "x/a.png|x/b.png|y/a.png|y/b.png", r"[xy]/a.png or \S*[xy]/a.png"),
        ("a.png cat\nb.png dog", "x/a.png|y/b.png", "there is no"),
        ("val/6.png a\nval/7.png b", "val/6.png|train/6.png|train/7.png", r"no \S*/val/7.png"),
        ("val/6.png a\nval/7.png b", "train/6.png|train/7.png", r"no \S*/val/7.png"),
        ("a.png cat\nb.png cat.", "a.png|b.png", "class_case=merge"),
        ("a.png cat\nb.png Cat", "a.png|b.png", "class_case=merge"),
        ("a.png cat\nb.png dog\na.png dog", "a.png|b.png", "a.png: 'cat' and 'dog'"),
        ("file,label,label\na.png,cat,x", "a.png", "two columns 'label'"),
    ],
)
def test_what_is_ambiguous_or_missing_is_refused(read, text, images, told):
    with pytest.raises(InputError, match=told):
        read(text, images, "val")


def test_a_list_that_is_named_for_a_split_finds_no_other_splits_images(tmp_path):
    put(tmp_path, {"train/6.png": None, "train/7.png": None, "val.csv": "6.png,a\n7.png,b"})
    with pytest.raises(InputError, match="there is no"):
        ImageFolder(tmp_path, "val", val_file=tmp_path / "val.csv", classes=["a", "b"])


def test_a_root_that_is_named_for_a_split_stands_in_for_no_other(tmp_path):
    root = put(tmp_path / "test", dict.fromkeys(["a.png", "b.png"]))
    listed = put(tmp_path, {"old.txt": "old/a.png 0\nold/b.png 1", "val.txt": "val/a.png 0"})
    assert len(ImageFolder(root, train_file=listed / "old.txt")) == 2
    with pytest.raises(InputError, match=r"no \S*/val/a.png"):
        ImageFolder(root, train_file=listed / "val.txt")


def test_a_way_inside_the_root_wins_over_one_that_leaves_it(read, tmp_path):
    put(tmp_path, dict.fromkeys(["x/a.png", "x/b.png"]))
    text = "../x/a.png cat\n../x/b.png dog"
    assert read(text, "other.png") == f"{tmp_path}/x/a.png=cat|{tmp_path}/x/b.png=dog"
    assert read(text, "x/a.png|x/b.png") == "x/a.png=cat|x/b.png=dog"


def test_check_counts_every_copy_and_names_two_labels_and_a_bad_file_once(cli, tmp_path):
    root = put(tmp_path / "set", dict.fromkeys(["train/cat/0.png", "train/dog/0.png"]))
    copies = ["val/cat/1.png", "val/cat/2.png", "val/dog/3.png"]
    same_pixels = (root / "train/cat/0.png").read_bytes() + b"in another file"
    put(root, dict.fromkeys(copies, same_pixels))
    put(root, {"train/cat/bad.png": "text", "train/cat/notes.txt": "text"})
    words = ["model=mlp", "dataset=image_folder", "dataset.root=set", "train.batch_size=2"]
    output = cli("check", *words, status=2)
    assert "3 images of val are trained on too" in output
    assert f"train/cat/0.png (cat) = {root}/val/dog/3.png (dog)" in output
    assert "files that are no images: 1 (train/cat/notes.txt)" in output
    assert output.count("Cannot read the image") == 1
