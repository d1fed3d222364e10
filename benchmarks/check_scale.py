"""`expframe check` on 10,000 and on 100,000 images, with ten boxes each."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from same_bits import RELEASE, install
from timing import in_turns, run

SMALL = ["experiment=demo_detection", "dataset=coco", "data.holdout=0.01", "transforms.size=32"]


def write(root: Path, count: int) -> Path:
    (root / "train").mkdir(parents=True)
    rng = np.random.default_rng(0)
    for number in range(count):
        Image.fromarray(rng.integers(0, 256, (16, 16, 3), np.uint8)).save(
            root / f"train/{number}.bmp"
        )
    content = {
        "categories": [{"id": n, "name": f"class {n}"} for n in range(10)],
        "images": [
            {"id": n, "file_name": f"{n}.bmp", "width": 16, "height": 16} for n in range(count)
        ],
        "annotations": [
            {"id": n, "image_id": n // 10, "category_id": n % 10, "bbox": [n % 10, 2, 5, 5]}
            for n in range(10 * count)
        ],
    }
    (root / "train.json").write_text(json.dumps(content))
    return root


def check(root: Path, site: Path | None, _: int) -> dict[str, float]:
    """With an empty cache, so that every file is hashed."""
    with tempfile.TemporaryDirectory() as cache:
        variables = {"XDG_CACHE_HOME": cache} | ({"PYTHONPATH": str(site)} if site else {})
        return run("-m", "expframe", "check", *SMALL, f"dataset.root={root}", variables=variables)


with tempfile.TemporaryDirectory() as folder:
    large, small = (write(Path(folder, str(count)), count) for count in (100_000, 10_000))
    install(RELEASE, site := Path(folder, "release"))
    contenders = {
        "the release, 100,000": partial(check, large, site),
        "100,000 images": partial(check, large, None),
        "10,000 images": partial(check, small, None),
    }
    in_turns("check", contenders, "seconds", "memory", repeats=1)
