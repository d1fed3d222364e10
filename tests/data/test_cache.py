"""The cache of decoded images and features."""

import os
from collections import Counter

import numpy as np
import pytest
from harness import TINY_SPARSE, outcome_of
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from expframe.data.cache import Cache


def entries(folder):
    return [path for path in folder.rglob("*") if path.is_file()]


def opened(folder, budget):
    cache = Cache()
    cache.open(folder, budget)
    return cache


def misses(cache, keys):
    """Which of the keys had to be computed."""
    computed = []
    for key in keys:
        found = cache.get(key, lambda key=key: (computed.append(key), {"a": np.full(1000, key)})[1])
        assert np.array_equal(found["a"], np.full(1000, key))
    return computed


def test_a_flipped_bit_or_a_cut_is_noticed(tmp_path):
    cache = opened(tmp_path, 1e6)
    assert misses(cache, [1, 1]) == [1]
    (file,) = entries(tmp_path)
    sound = file.read_bytes()

    @given(st.integers(0, 8 * len(sound) - 1), st.booleans())
    def damage(bit, is_cut):
        content = bytearray(sound)
        content[bit // 8] ^= 1 << bit % 8
        file.write_bytes(sound[: bit // 8] if is_cut else content)
        assert misses(cache, [1, 1]) == [1]

    damage()


def test_processes_together_keep_to_the_budget(tmp_path):
    cache, children = opened(tmp_path, 800_000), []
    for start in range(0, 400, 100):
        if (child := os.fork()) == 0:
            misses(cache, range(start, start + 100))
            os._exit(0)
        children.append(child)
    for child in children:
        os.waitpid(child, 0)
    assert 700_000 < sum(path.stat().st_size for path in entries(tmp_path)) <= 800_000
    kept = len(entries(tmp_path))
    assert len(misses(cache, range(400))) == 400 - kept  # a second epoch evicts nothing


def test_what_earlier_runs_left_makes_room_oldest_first(tmp_path):
    misses(opened(tmp_path, 400_000), range(40))
    for path in entries(tmp_path):
        os.utime(path, (0, 0))
    (tmp_path / "notes.txt").write_text("not an entry")
    cache = opened(tmp_path, 400_000)
    assert misses(cache, range(5)) == []
    misses(cache, range(100, 130))
    assert misses(cache, [*range(5), *range(100, 130)]) == []
    assert sum(path.stat().st_size for path in entries(tmp_path)) <= 400_000
    assert (tmp_path / "notes.txt").exists()


def test_a_folder_that_cannot_be_written_costs_only_time(tmp_path):
    (tmp_path / "file").touch()
    assert misses(opened(tmp_path / "file/cache", 1e6), [1, 1]) == [1, 1]


@pytest.mark.parametrize("suffix", [".png", ".jpg"])
@pytest.mark.long
def test_images_are_decoded_once_and_give_the_same_weights(cli, make_photos, tmp_path, suffix):
    for file in list(make_photos().rglob("*.png")):
        Image.open(file).resize((400, 300)).save(file.with_name(f"large{file.stem}{suffix}"))
        file.unlink()
    words = ["dataset=image_folder", "dataset.root=photos", "model=mlp", "train.epochs=3"]
    words += ["train.threads=1", "train.batch_size=8", "dataset._target_=decoding.LoggedFolder"]

    def decodings(name, *overrides):
        """How often each image was decoded."""
        overrides = [*overrides, f"+dataset.log={tmp_path / name}.txt", f"hydra.run.dir={name}"]
        cli(*words, "log.pictures=0", *overrides, env={"XDG_CACHE_HOME": str(tmp_path / name)})
        return Counter((tmp_path / f"{name}.txt").read_text().splitlines()).values()

    assert min(decodings("plain", "data.cache_mb=0")) >= 3
    assert list(decodings("cached", "data.cache_mb=0.4")) == [1] * 36  # one whole image is 0.36 MB
    partly = decodings("partly", "data.cache_mb=0.1", "train.workers=2")
    assert (min(partly), max(partly) >= 3) == (1, True)
    for name in ("cached", "partly"):
        assert outcome_of(tmp_path / name) == outcome_of(tmp_path / "plain")


def test_damaged_features_change_no_figure(cli, tmp_path):
    env = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    cli(*TINY_SPARSE, "hydra.run.dir=first", env=env)
    files = entries(tmp_path / "cache/expframe")
    assert len(files) > 10
    for file in files:
        content = bytearray(file.read_bytes())
        content[len(content) // 2] ^= 0x40
        file.write_bytes(content)
    cli(*TINY_SPARSE, "hydra.run.dir=second", env=env)
    assert outcome_of(tmp_path / "first") == outcome_of(tmp_path / "second")
