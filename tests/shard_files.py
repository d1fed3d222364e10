"""Shards as the `webdataset` package writes them."""

import fcntl
from contextlib import suppress
from io import BytesIO

import numpy as np
from PIL import Image
from webdataset import TarWriter


def png(pixels):
    Image.fromarray(pixels).save(buffer := BytesIO(), "PNG")
    return buffer.getvalue()


def write_shards(folder, samples, shards, name="{:03}.tar"):
    """Each sample is a dict by extension."""
    folder.mkdir(parents=True, exist_ok=True)
    for shard, numbers in enumerate(np.array_split(range(len(samples)), shards)):
        with TarWriter(str(folder / name.format(shard))) as writer:
            for number in numbers:
                writer.write({"__key__": f"{number:06}", **samples[number]})


def noise(count, seed, classes=3):
    """Each class has a colour of its own."""
    rng, samples = np.random.default_rng(seed), []
    for label in rng.permutation(np.arange(count) % classes).tolist():
        pixels = rng.integers(0, 160, (8, 8, 3), np.uint8)
        pixels[..., label % 3] += 90
        samples.append({"png": png(pixels), "cls": label})
    return samples


def write_noise(root, train=120, shards=10):
    write_shards(root / "train", noise(train, 0), shards)
    write_shards(root / "val", noise(24, 1), 2)
    return root


def write_cifar(cifar_root, root, sort=False):
    """Twenty shards to train on, and four to validate."""
    from expframe.tasks.classification.cifar10 import Cifar10

    for split, shards in {"train": 20, "val": 4}.items():
        source = Cifar10(cifar_root, split)
        order = np.random.default_rng(0).permutation(len(source))
        order = order[np.argsort(np.array(source.labels)[order])] if sort else order
        stacked = source.read_stacked(order)
        samples = [
            {"png": png(image.transpose(1, 2, 0)), "cls": int(label)}
            for image, label in zip(stacked["image"], stacked["label"], strict=True)
        ]
        write_shards(root / split, samples, shards)
    return root


def size_in_mb(folder):
    return sum(file.stat().st_size for file in folder.rglob("*.tar")) / 1e6


def cached_mb(folder):
    """Under the cache's lock, or the sum could have both a copy and the one that replaces it."""
    with suppress(FileNotFoundError), (folder / "locks/room").open() as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return sum(file.stat().st_size for file in folder.glob("*.shard*")) / 1e6
    return 0


ON_SHARDS = ["model=mlp", "dataset=webdataset", "transforms.size=8", "device=cpu"]
ON_SHARDS += ["train.epochs=2", "train.batch_size=8", "train.threads=1", "log.pictures=1"]
