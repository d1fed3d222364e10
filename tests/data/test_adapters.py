"""Albumentations and torchvision's v2 transforms in a pipeline."""

import random

import numpy as np
import pytest
import torch
from harness import TINY, TINY_DETECTION, outcome_of
from PIL import Image

from expframe import InputError
from expframe.data import image_tensor
from expframe.data.pipeline import Pipeline
from expframe.utils.seeding import seed_host

CHAINS = {
    "albumentations": [
        {"_target_": "albumentations.RandomCrop", "height": 40, "width": 50},
        {"_target_": "albumentations.HorizontalFlip"},
        {"_target_": "albumentations.RandomBrightnessContrast", "p": 1},
    ],
    "v2": [
        {"_target_": "torchvision.transforms.v2.RandomCrop", "size": [40, 50]},
        {"_target_": "torchvision.transforms.v2.RandomHorizontalFlip"},
        {"_target_": "torchvision.transforms.v2.ColorJitter", "brightness": 0.2},
    ],
}
BOXES = torch.tensor([[2, 4, 14, 20], [40, 25, 56, 45], [80, 50, 96, 68]])


def scene():
    mask = torch.zeros(70, 100, dtype=torch.long)
    for label, (left, top, right, bottom) in enumerate(BOXES, start=1):
        mask[top:bottom, left:right] = label
    image = Image.fromarray((255 * (mask > 0)).byte().numpy()).convert("RGB")
    labels = {"boxes": BOXES.float(), "labels": torch.tensor([1, 2, 3])}
    return {"image": image, "mask": mask, "depth": mask * 1.5, **labels}


@pytest.mark.parametrize("library", CHAINS)
def test_boxes_masks_and_depth_follow_the_pixels(library):
    pipeline, kept = Pipeline("t", CHAINS[library], 32, for_training=True), set()
    for seed in range(30):
        seed_host(seed)
        moved = pipeline(scene())
        assert isinstance(moved["image"], Image.Image)
        assert torch.equal(image_tensor(moved["image"])[0] > 0.5, moved["mask"] > 0)
        assert torch.equal(moved["depth"], moved["mask"] * 1.5)
        assert moved["labels"].tolist() == [n for n in moved["mask"].unique().tolist() if n]
        for box, label in zip(moved["boxes"], moved["labels"], strict=True):
            y, x = (moved["mask"] == label).nonzero().T.numpy()
            assert box.tolist() == pytest.approx(
                [x.min(), y.min(), x.max() + 1, y.max() + 1], abs=1e-3
            )
        kept.add(len(moved["boxes"]))
        seed_host(seed)
        assert np.array_equal(pipeline(scene())["image"], moved["image"])
    assert len(kept) > 1


@pytest.mark.parametrize("library", CHAINS)
def test_labels_that_a_library_would_leave_behind_are_refused(library):
    random.seed(0)
    with pytest.raises(InputError, match="Use expframe's transforms"):
        Pipeline("t", CHAINS[library], 32, for_training=True)(scene() | {"K": np.eye(3)})
    with pytest.raises(InputError, match=r"t\.0 would move the pixels"):
        Pipeline("t", CHAINS[library], 32, for_training=False).require_labels_to_follow()


@pytest.mark.long
def test_a_detector_under_a_crop_that_drops_boxes_has_one_hash(cli, tmp_path):
    crop = "{_target_:albumentations.RandomCrop,height:24,width:24}"
    resize = "{_target_:expframe.data.transforms.Resize}"
    words = [*TINY_DETECTION, "train.shards=2", f"transforms.train=[{crop},{resize}]"]
    cli(*words, "hydra.run.dir=one")
    cli(*words, "ranks=2", "train.workers=2", "hydra.run.dir=two")
    assert outcome_of(tmp_path / "one") == outcome_of(tmp_path / "two")


def test_albumentations_inside_a_users_data_set_is_seeded_too(cli, tmp_path):
    (tmp_path / "noisy.py").write_text(
        "import albumentations as A, numpy as np, PIL.Image\n"
        "from expframe.tasks.classification.shapes import Shapes\n"
        "class Noisy(Shapes):\n"
        "    def __init__(self, split, **keys):\n"
        "        super().__init__(split, **keys)\n"
        "        self.augment = A.Compose([A.GaussNoise(p=1)])\n"
        "    def __getitem__(self, index):\n"
        "        sample = super().__getitem__(index)\n"
        "        noisy = self.augment(image=np.array(sample['image']))['image']\n"
        "        return sample | {'image': PIL.Image.fromarray(noisy)}\n"
    )
    for name in ("first", "second"):
        cli(*TINY, "dataset._target_=noisy.Noisy", "train.epochs=1", f"hydra.run.dir={name}")
    assert outcome_of(tmp_path / "first") == outcome_of(tmp_path / "second")


def test_a_colour_step_leaves_the_labels_as_they_are():
    jitter = {"_target_": "torchvision.transforms.ColorJitter", "brightness": 0.5}
    nodes = [{"_target_": "torchvision.transforms.v2.RandomApply", "transforms": [jitter], "p": 1}]
    sample = scene() | {"mask": torch.ones(7, 10), "K": np.eye(3)}
    moved = Pipeline("t", nodes, 32, for_training=True)(sample)
    assert all(moved[key] is sample[key] for key in sample.keys() - {"image"})


def test_a_library_gets_bytes_after_a_batch_transform_too():
    nodes = [{"_target_": "albumentations.Normalize"}]
    shifted = [{"_target_": "expframe.data.transforms.RandomShift", "pixels": 0}, *nodes]
    first, second = (Pipeline("t", n, 32, True)(scene())["image"] for n in (nodes, shifted))
    assert torch.equal(first, second)
