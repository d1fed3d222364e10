"""CPU time an image, from its file to a batch of floats, on one thread and with the cache off.

python benchmarks/data_path.py [--release PYTHON]

With the interpreter of an environment that has 0.1.0, it also times that release's pipelines.
"""

import argparse
import os
import statistics
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import cv2
import torch
from PIL import Image
from torchvision import transforms, tv_tensors
from torchvision.transforms import v2

import expframe
from expframe.data.dataset import SeededIndex
from expframe.data.loader import Loader
from expframe.tasks.classification.task import Classification
from expframe.tasks.depth.task import Depth
from expframe.tasks.detection.task import Detection
from expframe.utils.system import tune_malloc

DATA = Path(os.environ["EXPFRAME_DATA"])
BATCH, ROUNDS = 16, 9
NYU = ["experiment=nyu_quick", f"dataset.root={DATA}/depth/nyu_small"]

RELEASE = """
import sys, time, cv2, torch, expframe
from expframe.tasks.classification.task import Classification
from expframe.tasks.depth.task import Depth
from expframe.processes import keep_freed_memory
torch.set_num_threads(1), cv2.setNumThreads(0), keep_freed_memory()
count, words = int(sys.argv[1]), sys.argv[2:]
dataset = expframe.build_dataset(expframe.compose(*words))
task = Depth() if "experiment=nyu_quick" in words else Classification(["0", "1"])
for line in sys.stdin:
    began = time.process_time()
    for start in range(0, count, 16):
        task.collate([dataset[n % len(dataset)] for n in range(start, start + 16)])
    print((time.process_time() - began) / count, flush=True)
"""


def ours(words, task, batches):
    dataset, loader = (
        expframe.build_dataset(expframe.compose(*words)),
        Loader(torch.device("cpu"), 0, False),
    )
    seeds = iter(range(10**9))

    def run():
        positions = (range(n * BATCH, (n + 1) * BATCH) for n in range(batches))
        requests = (
            [[SeededIndex(n % len(dataset), next(seeds)) for n in part]] for part in positions
        )
        for _ in loader.load(dataset, task.collate, requests):
            pass

    return timed(run, batches), dataset


def theirs(read, count, batches):
    def run():
        for start in range(0, batches * BATCH, BATCH):
            torch.stack([read(n % count) for n in range(start, start + BATCH)])

    return timed(run, batches)


def timed(run, batches):
    def seconds_an_image():
        began = time.process_time()
        run()
        return (time.process_time() - began) / (batches * BATCH)

    return seconds_an_image


@contextmanager
def released(python, words, batches):
    """As contenders: the release's pipeline, in a process of its own, if there is one."""
    if python is None:
        yield {}
        return
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([python, "-c", RELEASE, str(batches * BATCH), *words], **pipes) as child:

        def seconds_an_image():
            print(file=child.stdin, flush=True)
            return float(child.stdout.readline())

        yield {"release": seconds_an_image}


def compare(title, **contenders):
    """In turns, so that a busy machine slows all alike. The first round warms up."""
    rounds = [{name: measure() for name, measure in contenders.items()} for _ in range(ROUNDS + 1)]
    medians = {name: statistics.median(r[name] for r in rounds[1:]) for name in contenders}
    cells = (f"{n} {1000 * s:.2f} ms ({s / medians['expframe']:.2f})" for n, s in medians.items())
    print(f"{title}: {', '.join(cells)}", flush=True)


def photos(size, batches, release_python):
    """BSDS500's photos, resized and saved at Pillow's default quality."""
    with tempfile.TemporaryDirectory() as root:
        files = []
        for number, photo in enumerate(sorted(DATA.glob("matching/bsds500/**/*.jpg"))[:BATCH]):
            files.append(Path(root, "train", str(number % 2), photo.name))
            files[-1].parent.mkdir(parents=True, exist_ok=True)
            Image.open(photo).resize(size, Image.Resampling.BICUBIC).save(files[-1])
        words = ["model=timm", "dataset=image_folder", f"dataset.root={root}"]
        normalize = transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
        steps = [transforms.RandomResizedCrop(224, (0.5, 1)), transforms.RandomHorizontalFlip()]
        peer = transforms.Compose([*steps, transforms.ToTensor(), normalize])
        flag = cv2.IMREAD_REDUCED_COLOR_8 if size[0] > 2000 else cv2.IMREAD_COLOR
        with released(release_python, words, batches) as release:
            compare(
                f"JPEG of {size[0]} x {size[1]}",
                expframe=ours(words, Classification(["0", "1"]), batches)[0],
                torchvision=theirs(
                    lambda n: peer(Image.open(files[n]).convert("RGB")), BATCH, batches
                ),
                **release,
                decoding=timed(
                    lambda: [cv2.imread(f, flag).shape for f in files * batches], batches
                ),
            )


def ssd():
    words = [
        "model=ssd300",
        "dataset=voc",
        f"dataset.root={DATA}/detection/bccd",
        "model.pretrained=false",
    ]
    measure, dataset = ours(words, Detection(["a", "b", "c"]), batches=8)
    samples = [dataset.read_untransformed(n) for n in range(8 * BATCH)]
    jitter = v2.ColorJitter(brightness=0.125, contrast=0.5, saturation=0.5, hue=0.05)
    steps = [v2.RandomIoUCrop(), v2.Resize((300, 300)), jitter, v2.RandomHorizontalFlip()]
    peer = v2.Compose(
        [v2.ToImage(), *steps, v2.SanitizeBoundingBoxes(), v2.ToDtype(torch.float32, scale=True)]
    )

    def read(n):
        image = Image.open(dataset.describe(n)).convert("RGB")
        boxes = tv_tensors.BoundingBoxes(
            samples[n]["boxes"].float(), format="XYXY", canvas_size=image.size[::-1]
        )
        return peer({"image": image, "boxes": boxes, "labels": samples[n]["labels"]})["image"]

    compare(
        "SSD's augmentation of BCCD", expframe=measure, torchvision=theirs(read, len(samples), 8)
    )


def depth(release_python):
    with released(release_python, NYU, batches=8) as release:
        compare("Depth's augmentation of NYU", expframe=ours(NYU, Depth(), 8)[0], **release)


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--release", help="the interpreter of an environment with expframe 0.1.0")
    release_python = parser.parse_args().release
    torch.set_num_threads(1), cv2.setNumThreads(0), tune_malloc()
    photos((500, 375), 8, release_python)
    photos((4000, 3000), 1, release_python)
    ssd()
    depth(release_python)
