"""A user's small project: a model of their own, and photos."""

from pathlib import Path

import numpy as np
from PIL import Image

NET = """import torch
class Net(torch.nn.Sequential):
    def __init__(self, num_classes, hidden, dropout):
        super().__init__(torch.nn.Flatten(), torch.nn.Linear(192, num_classes))
"""
BUG = "    def forward(self, images):\n        return super().forward(0 * images)\n"
ON_PHOTOS = ["model=mlp", "dataset=image_folder", "dataset.root=photos", "transforms.size=8"]
ON_PHOTOS += ["train.epochs=2", "train.batch_size=8", "train.threads=1", "log.pictures=0"]


def write_photos(folder, count=8, seed=0, signal=90, classes=("cat", "dog")):
    """Noise, in which one colour gives the class away by `signal`. All files have one size."""
    rng = np.random.default_rng(seed)
    for channel, name in enumerate(classes):
        Path(folder, name).mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = rng.integers(0, 160, (8, 8, 3), np.uint8)
            pixels[..., channel] += signal
            Image.fromarray(pixels).save(Path(folder, name, f"{name}{number}.bmp"))


def write_project(folder):
    (folder / "mine.py").write_text(NET)
    write_photos(folder / "photos/train")
    write_photos(folder / "photos/val", seed=1)
