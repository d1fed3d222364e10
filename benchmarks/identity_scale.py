"""What knowing the data by its bytes adds to a start, on 100,000 small files.

usage: identity_scale.py [FILES]
"""

import io
import os
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

import expframe
from expframe.config.resolve import resolve
from expframe.data.leaks import without_copies_of_scored
from expframe.workflows.datasets import build_splits

FILES = int(sys.argv[1]) if sys.argv[1:] else 100_000

with tempfile.TemporaryDirectory() as folder:
    os.environ["XDG_CACHE_HOME"] = f"{folder}/cache"
    Image.fromarray(np.zeros((4, 4, 3), np.uint8)).save(encoded := io.BytesIO(), "PNG")
    for number in range(FILES):
        parent = Path(folder, "data", "train" if number % 10 else "val", f"class{number % 101}")
        parent.mkdir(parents=True, exist_ok=True)
        (parent / f"{number}.png").write_bytes(encoded.getvalue() + str(number).encode())
    time.sleep(2)  # newer files are not remembered

    # With data.overfit, the splits are built without a look at their bytes.
    words = [
        "model=mlp",
        "dataset=image_folder",
        f"dataset.root={folder}/data",
        "data.overfit=true",
    ]
    config = resolve(expframe.compose(*words), local_ranks=1)
    for start in ("first", "second", "third"):
        began = time.perf_counter()
        splits = build_splits(config, None)
        listed = time.perf_counter()
        without_copies_of_scored(splits).digests()
        seconds = listed - began, time.perf_counter() - listed
        print(f"{start} start: {seconds[0]:.2f} s to list, {seconds[1]:.2f} s for identity")
