"""`expframe check` on 10,000 and on 100,000 images, with ten boxes each."""

import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from timing import expframe, in_turns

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


def check(root: Path, _: int) -> dict[str, float]:
    return expframe("check", *SMALL, f"dataset.root={root}")


with tempfile.TemporaryDirectory() as folder:
    roots = {
        f"{count} images": write(Path(folder, str(count)), count) for count in (100_000, 10_000)
    }
    contenders = {name: partial(check, root) for name, root in roots.items()}
    in_turns("check", contenders, "seconds", "memory", repeats=1)
