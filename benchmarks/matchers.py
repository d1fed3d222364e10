"""Time and peak memory of the published sparse matchers on one pair, beside their rivals.

usage: matchers.py [KEYPOINTS...]

Each case runs in a process of its own, so that the peak is its own. Weights and inputs are random,
SGM is given all its 256 seeds, and both Sinkhorns run 10 iterations.
"""

import json
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from timeit import timeit

import torch
import torch.nn.functional as F
from same_bits import RELEASE, install
from timing import in_turns, peak_megabytes, run

from expframe.tasks.sparse_matching.lightglue import LightGlue
from expframe.tasks.sparse_matching.sgm import Sgm
from expframe.tasks.sparse_matching.superglue import SuperGlue


def superglue_layers_alone():
    """Its attention and the linear layers around it, with nothing between them."""
    model = SuperGlue()

    def match(pair):
        features = pair["descriptors"][0]
        joined = features.repeat(1, 1, 2)
        for unit in (*model.within, *model.across):
            parts = (layer(features) for layer in (unit.query, unit.key, unit.value))
            heads = (part.unflatten(2, (model.heads, -1)).transpose(1, 2) for part in parts)
            unit.merge(F.scaled_dot_product_attention(*heads).transpose(1, 2).flatten(2))
            unit.update.last(unit.update.hidden[0](joined))

    return match


def kornias_lightglue():
    """The tests show that the two compute the same. Without early stops, no weight costs more."""
    from kornia.feature import LightGlue

    model = LightGlue(None, input_dim=128, depth_confidence=-1, width_confidence=-1).eval()

    def match(pair):
        size = torch.tensor([[1000, 1000]])
        views = zip(pair["keypoints"].unbind(1), pair["descriptors"].unbind(1), strict=True)
        images = ({"keypoints": k + 500, "descriptors": d, "image_size": size} for k, d in views)
        model(dict(zip(("image0", "image1"), images, strict=True)))

    return match


MATCHERS = {
    "sgm": lambda: (
        Sgm(sinkhorn_iterations=10, eval_min_ratio=1, min_reseed_confidence=0).eval().match
    ),
    "superglue": lambda: SuperGlue(sinkhorn_iterations=10).eval().match,
    "lightglue": lambda: LightGlue(descriptor_size=128, stop_share=1).eval().match,
    "kornia's": kornias_lightglue,
}


def random_pair(count):
    positions = torch.rand(1, 2, count, 2) - 0.5
    return {
        "keypoints": 1000 * positions,
        "positions": positions,
        "descriptors": F.normalize(torch.randn(1, 2, count, 128), dim=-1),
        "scores": torch.rand(1, 2, count),
        "mask": torch.ones(1, 2, count, dtype=torch.bool),
    }


@torch.no_grad()
def measure(name, count):
    torch.manual_seed(0)
    match, pair = MATCHERS[name](), random_pair(count)
    match(random_pair(64))
    before, seconds = peak_megabytes(), []
    for _ in range(2):
        began = time.perf_counter()
        match(pair)
        seconds.append(time.perf_counter() - began)
    return {"pair": statistics.mean(seconds), "rise": peak_megabytes() - before}


@torch.no_grad()
def over_its_layers(count):
    """The median ratio of turns in one process, since the two are too close for runs apart."""
    pair, both = random_pair(count), (MATCHERS["superglue"](), superglue_layers_alone())
    turns = [[timeit(partial(match, pair), number=1) for match in both] for _ in range(5)]
    return statistics.median(whole / layers for whole, layers in turns)


def apart(name, count, _, **variables):
    return run(Path(__file__).resolve(), "--one", name, count, variables=variables)


def compare(counts):
    with tempfile.TemporaryDirectory() as release:
        install(RELEASE, Path(release))
        for count in counts or [4000]:
            old = {"the release's": partial(apart, "sgm", count, PYTHONPATH=release)}
            rows = {name: partial(apart, name, count) for name in ("sgm", "superglue")}
            in_turns(f"{count} keypoints: s and MB", old | rows, "pair", "rise")
            print(f"  SuperGlue takes {over_its_layers(int(count)):.2f} times its layers alone")
    for count in counts or [2000]:
        rows = {name: partial(apart, name, count) for name in ("kornia's", "lightglue")}
        in_turns(f"{count} keypoints: s and MB", rows, "pair", "rise")


if sys.argv[1:2] == ["--one"]:
    print(json.dumps(measure(sys.argv[2], int(sys.argv[3]))))
else:
    compare(sys.argv[1:])
