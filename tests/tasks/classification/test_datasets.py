"""Reading CIFAR-10, image folders and downloads."""

import functools
import hashlib
import http.server
import pickle
import tarfile
import threading

import numpy as np
import pytest
from file_makers import BATCHES, NAMES, RECORDS, write_binary
from harness import result_of
from PIL import Image

from expframe import InputError
from expframe.data import read_image
from expframe.tasks.classification.cifar10 import Cifar10
from expframe.tasks.classification.image_folder import ImageFolder


def write_pickled(root, protocol=2):
    (folder := root / "cifar-10-batches-py").mkdir(parents=True)
    (folder / "batches.meta").write_bytes(pickle.dumps({"label_names": NAMES}, protocol))
    for name, records in zip(BATCHES, RECORDS, strict=True):
        content = {b"labels": records[:, 0].tolist(), b"data": records[:, 1:].copy()}
        (folder / name).write_bytes(pickle.dumps(content, protocol))
    return folder


@pytest.mark.parametrize(
    "write", [write_binary, write_pickled, functools.partial(write_pickled, protocol=5)]
)
def test_both_cifar_layouts_give_the_records(tmp_path, write):
    folder = write(tmp_path)
    for root in (tmp_path, folder):
        train, val = Cifar10(root), Cifar10(root, "val")
        assert (len(train), len(val), train.classes) == (20, 4, NAMES)
        record, sample = RECORDS[1, 2], train[6]
        assert sample["label"] == record[0]
        assert sample["image"].getpixel((5, 1)) == tuple(record[1 + 32 + 5 :: 1024])


def test_real_cifar_has_its_known_statistics(cifar_root):
    train = Cifar10(cifar_root)
    pixels = np.stack([train[index]["image"] for index in range(len(train))]) / 255
    assert pixels.mean(axis=(0, 1, 2)) == pytest.approx([0.4901, 0.4811, 0.4468], abs=1e-4)
    assert (train.classes[0], len(train.classes), len(train)) == ("airplane", 10, 5000)


@pytest.mark.parametrize(
    ("write", "name", "size"),
    [
        (write_binary, "data_batch_3.bin", 5000),
        (write_binary, "data_batch_3.bin", 2 * 3073),
        (write_binary, "test_batch.bin", 0),
        (write_pickled, "data_batch_3", 5000),
    ],
)
def test_a_cut_off_file_is_named(cli, tmp_path, write, name, size):
    file = write(tmp_path / "data") / name
    file.write_bytes(file.read_bytes()[:size])
    output = cli("dataset=cifar10", "dataset.root=data", "ranks=2", status=2)
    assert output.count(f"{file} is") == 1
    assert "cut off" in output
    assert "Copy it again" in output


def test_a_short_test_batch_is_a_warning(tmp_path):
    RECORDS[5, :2].tofile(write_binary(tmp_path) / "test_batch.bin")
    with pytest.warns(match="test_batch.bin is shorter"):
        assert len(Cifar10(tmp_path, "val")) == 2


def test_a_pickle_cannot_run_code(tmp_path):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    (write_pickled(tmp_path) / "data_batch_1").write_bytes(pickle.dumps({"data": Touch()}))
    with pytest.raises(InputError, match=r"data_batch_1.*would call"):
        Cifar10(tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def mirror(tmp_path):
    """A loopback server with a small CIFAR archive: its URL, its checksum and the requests."""
    folder, requests = write_binary(tmp_path / "served"), []
    with tarfile.open(archive := folder.parent / "cifar.tar.gz", "w:gz") as tar:
        tar.add(folder, folder.name)

    class Handler(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *arguments):
            requests.append(self.path)

    handler = functools.partial(Handler, directory=folder.parent)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        checksum = f"sha256:{hashlib.sha256(archive.read_bytes()).hexdigest()}"
        yield f"http://127.0.0.1:{server.server_port}/cifar.tar.gz", checksum, requests
        server.shutdown()


def test_two_ranks_download_once(cli, tmp_path, mirror):
    url, checksum, requests = mirror
    source = ["dataset.download=true", f"dataset.url={url}", f"dataset.checksum={checksum}"]
    small = ["model=mlp", "train.epochs=1", "ranks=2", "hydra.run.dir=run"]
    cli("dataset=cifar10", "dataset.root=new/data", *source, *small)
    assert requests == ["/cifar.tar.gz"]
    assert result_of(tmp_path / "run")["eval_samples"] == 4
    assert [path.name for path in (tmp_path / "new/data").iterdir()] == ["cifar-10-batches-bin"]


def test_a_bad_download_leaves_nothing(tmp_path, mirror):
    url, checksum, _ = mirror
    with pytest.raises(InputError, match=r"checksum md5:.* discarded"):
        Cifar10(tmp_path / "data", download=True, url=url)
    with pytest.raises(InputError, match="404"):
        Cifar10(tmp_path / "data", download=True, url=url + "x", checksum=checksum)
    assert not list((tmp_path / "data").iterdir())


def test_an_image_folder_ignores_litter_and_keeps_the_training_classes(make_photos):
    root = make_photos()
    (root / "train/cat/.DS_Store").write_text("x")
    (root / "train/cat/._0.png").write_text("x")
    (root / "train/cat/notes.txt").write_text("x")
    (root / "train/.ipynb_checkpoints").mkdir()
    (root / "train/dog/0.png").rename(root / "train/dog/zoë 0.PNG")
    for file in (root / "val/cat").iterdir():
        file.unlink()
    train, val = ImageFolder(root), ImageFolder(root, "val")
    assert train.classes == val.classes == ["cat", "dog", "fox"]
    assert (len(train), val.labels) == (24, [1] * 4 + [2] * 4)


@pytest.mark.parametrize(
    "text",
    [
        "train/cat/0.png cat\ntrain/dog/a b.png big dog\n",
        "\ufefftrain/cat/0.png\tcat\r\n\r\ntrain\\dog\\a b.png\tbig dog",
        'path,label\n"train/cat/0.png","cat"\ntrain/dog/a b.png, big dog\n',
        "id;Label;File name;note\n1;cat;train/cat/0.png;\n2;big dog;train/dog/a b.png;x\n",
        "# a comment\ntrain/cat/0.png;cat;\n;;\ntrain/dog/a b.png;big dog;\n",
    ],
)
def test_a_list_file_is_read_as_people_save_it(make_photos, tmp_path, text):
    root = make_photos()
    (root / "train/dog/1.png").rename(root / "train/dog/a b.png")
    (tmp_path / "list.txt").write_text(text, newline="")
    listed = ImageFolder(root, train_file=tmp_path / "list.txt")
    assert (listed.classes, listed.labels) == (["big dog", "cat"], [1, 0])
    assert listed.describe(1) == str(root / "train/dog/a b.png")


def test_mistakes_in_an_image_folder_are_named(make_photos, tmp_path):
    root = make_photos()
    (tmp_path / "list.txt").write_text("train/cat/0.png cat\ntrain/cat/99.png cat\n")
    with pytest.raises(InputError, match=r"list.txt, line 2: there is no .*99.png"):
        ImageFolder(root, train_file=tmp_path / "list.txt")
    with pytest.raises(InputError, match=r"(?s)no 'val' folder.*data.holdout"):
        ImageFolder(root / "train", "val")
    (tmp_path / "list.txt").write_text("train/cat/0.png,cat,train\n")
    with pytest.raises(InputError, match=r"line 1: .* and no more"):
        ImageFolder(root, train_file=tmp_path / "list.txt")
    (root / "val/cat").rename(root / "val/kat")
    with pytest.raises(InputError, match="has the class 'kat'"):
        ImageFolder(root, "val")


def test_a_root_one_level_too_high_is_refused(make_photos):
    root = make_photos()
    (root / "train").rename(root / "seg_train")
    (root / "val").rename(root / "seg_test")
    with pytest.raises(InputError, match="would be seg_test, seg_train"):
        ImageFolder(root)
    with pytest.raises(InputError, match="Set the root"):
        ImageFolder(root.parent)


def test_files_that_are_left_out_are_counted(make_photos):
    root = make_photos()
    (root / "train/cat/0.png").rename(root / "train/cat/0.dcm")
    data = ImageFolder(root)
    assert (len(data), data.dropped) == (23, {"files that are no images": 1})
    assert data.dropped_examples == {"files that are no images": ["train/cat/0.dcm"]}


@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGBA", "I;16"])
def test_any_colour_mode_gives_the_same_grey(tmp_path, mode):
    grey = np.arange(0, 240, 10, dtype=np.uint8).reshape(4, 6)
    deep = Image.fromarray(grey.astype(np.uint16) * 257)
    (deep if mode == "I;16" else Image.fromarray(grey).convert(mode)).save(tmp_path / "a.png")
    assert np.array_equal(read_image(tmp_path / "a.png"), np.dstack([grey] * 3))


def test_exif_rotation_is_applied(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (6, 4)).save(tmp_path / "a.jpg", exif=exif)
    assert read_image(tmp_path / "a.jpg").size == (4, 6)
