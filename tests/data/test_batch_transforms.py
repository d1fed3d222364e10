"""Colour, shifts and normalisation, on whole batches."""

import colorsys
import json

import numpy as np
import pytest
import scipy.ndimage
import scipy.stats
import torch
import torchvision.transforms.functional as tv
from harness import TINY, from_manual, outcome_of, result_of
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.torch import load_file, save_file

import expframe
from expframe.data.dataset import SeededIndex
from expframe.data.loader import Loader
from expframe.data.synthetic import SHAPES
from expframe.data.transforms import ColorJitter, RandomShift
from expframe.tasks.classification.task import Classification
from expframe.tasks.dense_matching.transforms import RecolourSource
from expframe.utils.seeding import uniforms

IMAGES = 0.3 + 0.4 * torch.rand(4, 3, 12, 16, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation"])
def test_jitter_is_torchvisions(name):
    random = torch.linspace(0, 1, 4)[:, None].expand(4, 5)
    found = ColorJitter(**{name: 0.4})(IMAGES.clone(), random)
    for image, jittered, factor in zip(IMAGES, found, np.linspace(0.6, 1.4, 4), strict=True):
        expected = getattr(tv, f"adjust_{name}")(image, factor)
        torch.testing.assert_close(jittered, expected, atol=1e-3, rtol=0)


def test_hue_turns_the_colour_circle_and_keeps_the_luminance():
    found = ColorJitter(hue=0.05)(IMAGES.clone(), torch.ones(4, 5))
    before, after = (colorsys.rgb_to_yiq(*images.transpose(0, 1)) for images in (IMAGES, found))
    torch.testing.assert_close(after[0], before[0], atol=0.01, rtol=0)
    turn = (torch.complex(*after[1:]) * torch.complex(*before[1:]).conj()).sum().angle()
    assert float(turn) == pytest.approx(0.05 * 2 * np.pi, abs=0.01)


def test_the_sources_blur_is_scipys():
    random = torch.tensor([[0.5, 0.5, 0.5, 0.5, 0.9, 0.5, blurs] for blurs in (0, 0, 1, 1)])
    found = RecolourSource(1)(IMAGES.clone(), random)
    expected = scipy.ndimage.gaussian_filter(IMAGES[:2], 1.1, mode="nearest", axes=(2, 3))
    np.testing.assert_allclose(found, np.concatenate([expected, IMAGES[2:]]), atol=1e-3)


def test_a_shift_is_a_crop_of_the_mirrored_image():
    random = torch.tensor([[0, 0, 0.9], [0.99, 0.5, 0.9], [0.5, 0.5, 0.1], [0.3, 0.99, 0.1]])
    padded = tv.pad(IMAGES, [2], padding_mode="reflect")
    crops = [
        tv.crop(padded[n], *at, 12, 16) for n, at in enumerate([(0, 0), (4, 2), (2, 2), (1, 4)])
    ]
    expected = torch.stack([*crops[:2], *map(tv.hflip, crops[2:])])
    assert torch.equal(RandomShift(2, flip=0.5)(IMAGES, random), expected)


def test_the_numbers_are_uniform_and_independent():
    numbers = np.hstack([uniforms(range(5000), stream, 3) for stream in range(2)])
    assert min(scipy.stats.kstest(column, "uniform").pvalue for column in numbers.T) > 0.001
    assert np.abs(np.corrcoef(numbers.T) - np.eye(6)).max() < 0.05


@pytest.mark.parametrize("transforms", ["small_images", "photos"])
def test_a_sample_is_the_same_alone_and_in_any_batch(transforms):
    words = ["dataset=shapes", f"transforms={transforms}", "transforms.size=32"]
    dataset, plain = (expframe.build_dataset(expframe.compose(*words)) for _ in range(2))
    plain.reads_stacked = False
    loader, task = Loader(torch.device("cpu"), 0, False), Classification(list("abcdefgh"))

    @given(
        st.lists(
            st.builds(SeededIndex, st.integers(0, 99), st.integers(0, 2**64 - 1)),
            min_size=1,
            max_size=5,
        )
    )
    def compare(indices):
        ((loaded,),) = loader.load(dataset, task.collate, [[indices]], keep_samples=True)
        assert torch.equal(loaded.batch["image"], torch.stack([plain[n]["image"] for n in indices]))
        assert loaded.batch["label"].tolist() == [plain[n]["label"] for n in indices]

    compare()
    assert dataset.reads_stacked == (transforms == "small_images")


def test_only_a_built_in_collate_gets_bytes():
    dataset, seen = expframe.build_dataset(expframe.compose("dataset=shapes")), []

    class Spy(Classification):
        def collate_bytes(self, samples):
            seen.append(samples[0]["image"].dtype)
            return super().collate_bytes(samples)

    class Overriding(Spy):
        def collate(self, samples):
            return super().collate(samples)

    loader, requests = Loader(torch.device("cpu"), 0, False), [[[SeededIndex(3, 7)]]]
    tasks = (kind(list("abcdefgh")) for kind in (Spy, Overriding))
    first, second = (next(loader.load(dataset, task.collate, requests))[0].batch for task in tasks)
    assert seen == [torch.uint8, torch.float32]
    assert torch.equal(first["image"], second["image"])


@pytest.mark.long
def test_the_manuals_batch_transform_keeps_the_bits(cli, tmp_path, unbroken):
    (tmp_path / "noise.py").write_text(from_manual("noise.py"))
    words = [*TINY, "train.shards=4", "transforms.train=[{_target_:noise.RandomGamma}]"]
    cli(*words, "hydra.run.dir=one")
    cli(*words, "ranks=2", "train.workers=2", "hydra.run.dir=two")
    cli(*TINY, "train.shards=4", "transforms.train=[]", "hydra.run.dir=without")
    assert outcome_of(tmp_path / "one") == outcome_of(tmp_path / "two")
    assert outcome_of(tmp_path / "one") != outcome_of(tmp_path / "without")


@pytest.mark.long
def test_a_timm_model_brings_its_normalisation(cli, tmp_path):
    words = [
        "model=timm",
        "model.name=vit_tiny_patch16_224",
        "transforms.size=32",
        "dataset=shapes",
    ]
    pixels = expframe.build_dataset(expframe.compose(*words, "transforms=none"), "val")[0]["image"]
    found = expframe.build_dataset(expframe.compose(*words, "model.pretrained=true"), "val")[0]
    torch.testing.assert_close(found["image"], 2 * expframe.data.image_tensor(pixels) - 1)

    words += ["+model.options.depth=1", "dataset.train_samples=8", "dataset.eval_samples=4"]
    words += ["train.epochs=1", "train.threads=1"]
    halves = [
        f"transforms.{at}.{key}=[0.5,0.5,0.5]"
        for at in ("train.2", "eval.2")
        for key in ("mean", "std")
    ]
    cli(*words, "hydra.run.dir=default")
    cli(*words, *halves, "hydra.run.dir=stated")
    assert outcome_of(tmp_path / "default") == outcome_of(tmp_path / "stated")
    with safe_open(tmp_path / "default/model.safetensors", "pt") as file:
        assert json.loads(file.metadata()["expframe"])["facts"]["images"]["mean"] == [0.5] * 3

    # Weights from before this was stored were trained with ImageNet's.
    facts = {"format": 1, "facts": {"classes": list(SHAPES), "num_classes": 8}}
    weights = load_file(tmp_path / "default/model.safetensors")
    save_file(weights, tmp_path / "old.safetensors", {"expframe": json.dumps(facts)})
    cli(*words, "init.weights=old.safetensors", "train.epochs=0", "hydra.run.dir=old")
    assert result_of(tmp_path / "old")["images"]["mean"] == [0.485, 0.456, 0.406]


def test_the_manuals_list_trains(cli, tmp_path):
    (tmp_path / "conf/transforms").mkdir(parents=True)
    (tmp_path / "conf/transforms/mine.yaml").write_text(from_manual("conf/transforms/mine.yaml"))
    cli("--config-dir", "conf", *TINY, "transforms=mine", "train.epochs=1", "hydra.run.dir=run")
    assert outcome_of(tmp_path / "run")["steps"] == 5
