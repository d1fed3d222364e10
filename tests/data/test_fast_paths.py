"""What is done for speed must change no bit."""

import json
import os
import signal
from collections import Counter

import numpy as np
import pytest
import torch
from harness import TINY, checkpoints_of, outcome_of, result_of, strike
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import expframe
from expframe.data.batched import Stacked
from expframe.data.dataset import SeededIndex
from expframe.data.io.image_cache import ImageCache


@pytest.mark.parametrize("split", ["train", "val"])
@pytest.mark.parametrize("dataset", ["shapes", "cifar10"])
def test_a_stacked_batch_is_what_torchvision_gives(request, dataset, split):
    words = [f"dataset={dataset}", "transforms=small_images"]
    if dataset == "cifar10":
        words.append(f"dataset.root={request.getfixturevalue('cifar_root')}")
    samples = expframe.build_dataset(expframe.compose(*words), split)
    any_draw = st.builds(SeededIndex, st.integers(0, len(samples) - 1), st.integers(0, 2**64 - 1))

    @given(st.lists(any_draw, min_size=1, max_size=5))
    def compare(draws):
        stacked = samples.read_batch(draws)
        assert isinstance(stacked, Stacked)
        for draw, batched in zip(draws, stacked, strict=True):
            alone = samples.pipeline(samples.read_untransformed(draw))
            assert torch.equal(batched["image"], alone["image"])
            assert batched["label"] == alone["label"]

    compare()


def test_a_subclass_that_changes_samples_is_not_bypassed(train, unbroken):
    run = train("run", "train.shards=4", "dataset._target_=faults.Flawed", "+dataset.diary=diary")
    assert len((run.parent / "diary").read_text().split()) == 220
    assert outcome_of(run) == outcome_of(unbroken)


def test_the_cache_keeps_to_its_budget_and_is_shared_with_forks():
    cache, rng = ImageCache(100_000), np.random.default_rng(0)
    images = {f"{n}.png": rng.integers(0, 256, (50, 60, 3), np.uint8) for n in range(20)}
    if (child := os.fork()) == 0:
        for path, pixels in images.items():
            cache.put(path, Image.fromarray(pixels))
        os._exit(0)
    os.waitpid(child, 0)
    kept = {path: image for path in images if (image := cache.get(path))}
    assert len(kept) == 10  # of 9,000 bytes each, beside the table
    assert all(np.array_equal(image, images[path]) for path, image in kept.items())


def test_cached_images_are_decoded_once_and_give_the_same_weights(cli, make_photos, tmp_path):
    words = ["dataset=image_folder", f"dataset.root={make_photos()}", "model=mlp", "train.epochs=3"]
    words += ["train.threads=1", "train.batch_size=8", "dataset._target_=decoding.LoggedFolder"]

    def decodings(name, *overrides):
        """How often each training image was decoded."""
        cli(*words, *overrides, f"+dataset.log={tmp_path / name}.txt", f"hydra.run.dir={name}")
        paths = (tmp_path / f"{name}.txt").read_text().splitlines()
        return Counter(path for path in paths if "/train/" in path).values()

    assert min(decodings("plain", "data.cache_mb=0")) >= 3
    assert list(decodings("cached", "data.cache_mb=1")) == [1] * 24
    partly = decodings("partly", "data.cache_mb=0.1", "train.workers=2")
    assert min(partly) == 1
    assert max(partly) >= 3
    for name in ("cached", "partly"):
        assert outcome_of(tmp_path / name) == outcome_of(tmp_path / "plain")


def test_large_checkpoints_are_written_in_the_background_and_resume(train):
    large = ["~model.width", "model._target_=expframe.tasks.classification.models.MLP"]
    large += ["+model.hidden=[1024]", "optimizer.lr=0.01", "checkpoint.every_steps=4"]
    whole = train("whole", *large)
    assert checkpoints_of(whole)[-1].stat().st_size > 20e6
    train("killed", *large, *strike(5, "kill_run_at_once"), status=-signal.SIGKILL)
    assert outcome_of(train("killed", *large, *strike(5, "kill_run_at_once"))) == outcome_of(whole)
    full = train("full", *large, *strike(3, "fill_disk"), status=1)
    assert "Free some space" in result_of(full)["error"]


def test_a_run_tells_where_its_time_went(cli, tmp_path):
    slow = "transforms.train=[{_target_:faults.Sleepy}]"
    output = cli(*TINY, slow, "train.profile=true", "hydra.run.dir=run")
    assert "The loader is the limit" in output
    seconds = result_of(tmp_path / "run")["seconds"]
    assert seconds.keys() == {"data", "compute", "communication", "evaluation", "saving"}
    assert seconds["data"] >= 220 * 0.01
    events = json.loads((tmp_path / "run/train-profile.json").read_text())["traceEvents"]
    assert sum(event.get("name", "").startswith("ProfilerStep") for event in events) == 5


@pytest.mark.long
def test_a_compiled_model_trains_alike(train):
    plain, compiled = (
        result_of(train(name, "model.dropout=0", "train.max_steps=3", f"train.compile={flag}"))
        for name, flag in (("eager", "false"), ("compiled", "true"))
    )
    assert compiled["history"][0]["loss"] == pytest.approx(plain["history"][0]["loss"], rel=1e-3)
    assert compiled["exact"] is False
