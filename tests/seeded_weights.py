"""Weights and inputs from a seed, which the papers' own code was given too.

Each file in tasks/published/ has the `names` and `shapes` of a model's tensors in its authors'
code, and what that code gave on the CPU for `weights_of` and the inputs below:

    lightglue_*      cvg/LightGlue at 1fd587b, without point pruning
    sgmnet_*         vdvchen/SGMNet at 52a1ebe, under its settings for YFCC
    nvidia_ssd300    NVIDIA/DeepLearningExamples at 729963dd

Of a large output, they hold what `sampled` keeps.
"""

import json
import math
import re
import zlib
from pathlib import Path

import numpy as np
import torch

KEYPOINT_CASES = {"small": ((170, 150), (320, 240)), "large": ((400, 460), (768, 1024))}
IMAGE_CASES = {"square": (300, 300), "wide": (320, 384)}


def recorded(model):
    return np.load(Path(__file__).parent / f"tasks/published/{model}.npz")


def weights_of(model):
    stored = recorded(model)
    return filled(
        dict(zip(stored["names"].tolist(), map(json.loads, stored["shapes"]), strict=True))
    )


def filled(shapes):
    return {name: _tensor(name, shape) for name, shape in shapes.items()}


def _tensor(name, shape):
    if name.endswith("num_batches_tracked"):
        return torch.tensor(0)
    noise = np.random.default_rng(zlib.crc32(name.encode())).uniform(-1, 1, shape)
    if len(shape) > 1:
        values = noise * (1.2 / math.prod(shape[1:])) ** 0.5
        if "final_proj" in name:  # these two let descriptors decide, so that there are matches
            gain = 18 if "log_assignment" in name else 2.8
            values += gain * np.eye(shape[0]).reshape(shape)
        elif re.search(r"(filter|ffn)\.3|encoder\.12", name):
            values *= 0.02 if "ffn" in name else 0.2
    elif name.endswith(("bias", "running_mean")):
        values = 0.02 * noise
    else:
        values = 1 + 0.5 * noise
    return torch.tensor(values, dtype=torch.float32)


def features_of(case, width):
    """Two images' features, most of which have a partner."""
    (counts, size), rng = KEYPOINT_CASES[case], np.random.default_rng(len(case) + width)
    shared, views = rng.normal(size=(max(counts), width)), []
    for count in counts:
        descriptors = rng.permutation(shared[:count] + rng.normal(0, 0.3, (count, width)))
        view = {
            "keypoints": rng.uniform(0, np.array(size) - 1, (count, 2)),
            "descriptors": descriptors / np.linalg.norm(descriptors, axis=1, keepdims=True),
            "scores": np.linspace(0.9, 0.1, count),
            "scales": rng.uniform(2, 20, count),
            "orientations": rng.uniform(0, 2 * np.pi, count),
        }
        views.append({k: v.astype(np.float32) for k, v in view.items()} | {"size": np.array(size)})
    return views


def image_of(case):
    """(1, 3, H, W) in 0..1"""
    return torch.tensor(np.random.default_rng(0).random((1, 3, *IMAGE_CASES[case]), np.float32))


def sampled(matrix):
    """About 30 rows and columns, which include the last."""
    rows, columns = (np.linspace(0, n - 1, min(n, 30)).astype(int) for n in matrix.shape)
    return np.asarray(matrix)[np.ix_(rows, columns)]
