"""Every reader against files as people save them, and against files that nobody should."""

import re
import shutil
import struct
import sys
import unicodedata
import zlib
from contextlib import suppress
from functools import partial

import numpy as np
import pytest
import torch
from file_makers import MAKERS
from harness import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

import expframe
from expframe.data import read_image
from expframe.data.io.decoding import open_image
from expframe.gate.baseline import Baseline

NAMES = ["a.png", "b.png", "c.png"]
TEXT = (".txt", ".csv", ".json", ".xml", ".yaml")
EACH_READER = pytest.mark.parametrize("make", MAKERS, ids=lambda make: make.__name__)


def rewritten(change, suffixes=TEXT):
    def rewrite(root):
        for file in (path for path in root.rglob("*") if path.suffix in suffixes):
            content = change(file.read_text(encoding="utf-8"))
            file.write_bytes(content.encode() if isinstance(content, str) else content)

    return rewrite


def litter(root):
    for path in [*root.rglob("*")]:
        (path.parent / f"._{path.name}").write_bytes(b"\0\5\26\7")
    for folder in [root, *(path for path in root.rglob("*") if path.is_dir())]:
        (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
        (folder / "Thumbs.db").write_bytes(b"\xd0\xcf")
    (root / "__MACOSX").mkdir()


def renamed(change):
    def rename(root):
        for file in [*root.rglob("*.png")]:
            file.rename(file.with_name(change(file.name)))

    return rename


def backslashes(root):
    rewritten(lambda text: text.replace("/", "\\"), (".txt", ".csv", ".yaml"))(root)
    rewritten(lambda text: text.replace("/", "\\\\"), (".json",))(root)


def separated(mark):
    def separate(root):
        rewritten(lambda text: text.replace(",", mark), (".csv",))(root)
        rewritten(lambda text: text.replace(" ", mark), (".txt",))(root)

    return separate


SAVED_FORMS = {
    "UTF-8 with a byte order mark": rewritten(lambda text: text.encode("utf-8-sig")),
    "UTF-16": rewritten(lambda text: text.encode("utf-16")),
    "CRLF": rewritten(lambda text: text.replace("\n", "\r\n")),
    "CR": rewritten(lambda text: text.replace("\n", "\r")),
    "blank lines": rewritten(lambda text: "\n" + text.replace("\n", "\n\n")),
    "trailing spaces": rewritten(lambda text: text.replace("\n", "  \n")),
    "no final newline": rewritten(str.rstrip),
}
FORMS = {
    **SAVED_FORMS,
    "tabs": separated("\t"),
    "semicolons": separated(";"),
    "commas": separated(","),
    "a header in capitals": rewritten(partial(re.sub, r"^.*", lambda m: m[0].upper()), (".csv",)),
    "Windows paths": backslashes,
    "litter": litter,
    "extensions in capitals on the disk alone": renamed(lambda name: name.replace(".png", ".PNG")),
}
OTHER_NAMES = {
    "extensions in capitals": ["a.PNG", "b.PNG", "c.PNG"],
    "spaces": ["a cat.png", "b (2).png", "c d e.png"],
    "other scripts": ["aé.png", "b猫.png", "cкот.png"],  # noqa: RUF001
}


def build(root, make, names=NAMES):
    root.mkdir(exist_ok=True)
    return expframe.compose(*make(root, names), f"dataset.root={root}")


def contents(config):
    samples = expframe.build_dataset(config, "val")
    return [
        {
            key: np.asarray(value).tolist()
            if isinstance(value, Image.Image | torch.Tensor | np.ndarray)
            else value
            for key, value in samples.read_untransformed(index).items()
            if key != "image_id"
        }
        for index in range(len(samples))
    ]


@pytest.fixture
def pristine(tmp_path):
    def restore(make, names=NAMES):
        shutil.rmtree(tmp_path / "set", ignore_errors=True)
        (tmp_path / "set").mkdir()
        make(tmp_path / "set", names)
        return tmp_path / "set"

    return restore


@EACH_READER
def test_every_form_reads_as_the_clean_files_do(tmp_path, pristine, make):
    clean = contents(config := build(tmp_path / "set", make))
    assert clean
    changes = {name: lambda change=change: change(pristine(make)) for name, change in FORMS.items()}
    changes |= {name: partial(pristine, make, names) for name, names in OTHER_NAMES.items()}
    decomposed = renamed(partial(unicodedata.normalize, "NFD"))
    changes["accents as macOS stores them"] = lambda: decomposed(
        pristine(make, OTHER_NAMES["other scripts"])
    )
    outcomes = {}
    for name, change in changes.items():
        change()
        try:
            outcomes[name] = "same" if contents(config) == clean else "misread"
        except expframe.InputError as error:
            outcomes[name] = str(error)
    assert {name: told for name, told in outcomes.items() if told != "same"} == {}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_configs_and_baselines_read_alike_in_every_form(tmp_path, form):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/own.yaml").write_text("# @package _global_\nnote: é\nseed: 7\n")
    shutil.copy(original := ROOT / "baselines/demo_depth.json", tmp_path)
    SAVED_FORMS[form](tmp_path)
    config = expframe.compose("experiment=own", config_dir=tmp_path)
    assert (config.note, config.seed) == ("é", 7)
    assert Baseline.read(tmp_path / original.name) == Baseline.read(original)


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        *((mode, ".png") for mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")),
        *((mode, ".tif") for mode in ("CMYK", "I;16", "I;16B", "F")),
        *(("RGB", suffix) for suffix in (".bmp", ".gif", ".ppm", ".webp", ".jpg")),
        *(("CMYK", ".jpg"), ("I;16", ".pgm")),
    ],
)
def test_any_colour_mode_and_depth_gives_the_same_picture(tmp_path, mode, suffix):
    levels = [0, 255] if mode == "1" else [0, 51, 153, 255]
    grey = np.kron([levels], np.ones((16, 16))).astype(np.uint8)
    wide = {"I;16": "<u2", "I;16B": ">u2"}
    if mode in wide:
        image = Image.fromarray((257 * grey.astype(int)).astype(wide[mode]))
    else:
        image = (
            Image.fromarray(np.float32(grey / 255))
            if mode == "F"
            else Image.fromarray(grey).convert(mode)
        )
    image.save(file := tmp_path / f"a{suffix}", quality=100, lossless=True) if suffix in (
        ".jpg",
        ".webp",
    ) else image.save(file := tmp_path / f"a{suffix}")
    assert np.abs(np.asarray(read_image(file), int) - grey[..., None]).max() <= (suffix == ".jpg")


@pytest.mark.parametrize(("tag", "turns"), [(1, 0), (3, 2), (6, -1), (8, 1)])
@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_an_image_is_turned_upright(tmp_path, tag, turns, name):
    pixels, tags = np.arange(18, dtype=np.uint8).reshape(2, 3, 3), Image.Exif()
    tags[ExifTags.Base.Orientation] = tag
    Image.fromarray(pixels).save(tmp_path / name, exif=tags)
    assert np.array_equal(read_image(tmp_path / name), np.rot90(pixels, turns))
    assert open_image(tmp_path / name).size == read_image(tmp_path / name).size


_SCRAPS = [b"", b"\0", b"\xff", b'"', b"\n", b",", b"-", b"1e999", b"nan", b"[", b"<", b"9" * 400]
_EDITS = st.tuples(
    st.floats(0, 1), st.integers(0, 12), st.sampled_from(_SCRAPS) | st.binary(max_size=3)
)


@EACH_READER
@pytest.mark.long
def test_a_damaged_file_is_read_or_refused_and_never_a_crash(tmp_path, make):
    config = build(tmp_path / "set", make)
    files = sorted(path for path in (tmp_path / "set").rglob("*") if path.is_file())
    files = [file for file in files if file.suffix != ".png"] * 4 + files[-1:]

    @settings(max_examples=100)
    @given(st.sampled_from(files), st.lists(_EDITS, min_size=1, max_size=3))
    def read_damaged(file, edits):
        content = original = file.read_bytes()
        for place, length, scrap in edits:
            start = int(place * min(len(content), 400))
            content = content[:start] + scrap + content[start + length :]
        file.write_bytes(content)
        try:
            with suppress(expframe.InputError):
                samples = expframe.build_dataset(config, "val")
                assert all(samples.read_untransformed(index) for index in range(len(samples)))
        finally:
            file.write_bytes(original)

    read_damaged()


def test_bombs_are_refused_under_a_memory_cap(cli, tmp_path):
    def chunk(kind, data):
        return (
            struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))
        )

    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 20_000, 20_000, 16, 2, 0, 0, 0))
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", b""))
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**6)}
        )
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(3 * 10**9)
    laughs = (f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]" for n in range(12))
    (tmp_path / "laughs.yaml").write_text("\n".join(["a0: &a0 x", *laughs]))
    (tmp_path / "deep.yaml").write_text("[" * 10**6)
    (tmp_path / "secret").write_text("cell")
    entities = "".join(f'<!ENTITY a{n + 1} "{f"&a{n};" * 9}">' for n in range(12))
    for name, declared in {
        "laughs": f'<!ENTITY a0 "x">{entities}',
        "thief": '<!ENTITY a12 SYSTEM "../secret">',
    }.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.xml").write_text(
            f"<!DOCTYPE a [{declared}]><annotation>&a12;</annotation>"
        )
    output = cli(launcher=[sys.executable, "-m", "bombs"])
    assert output.count("refused:") == 8
    for told in ("20000 x 20000 pixels", "3,000 MB", "stands for over", "amplification"):
        assert told in output
