"""Time and peak memory of the published sparse matchers, by the number of keypoints.

Each case runs in a process of its own, so that the peak is its own. Weights and inputs are random,
SGM is given all its 256 seeds, and both Sinkhorns run 10 iterations.
"""

import multiprocessing
import resource
import statistics
import time

import torch
import torch.nn.functional as F

from expframe.tasks.sparse_matching.lightglue import LightGlue
from expframe.tasks.sparse_matching.sgm import Sgm
from expframe.tasks.sparse_matching.superglue import SuperGlue

MODELS = {
    "sgm": lambda: Sgm(sinkhorn_iterations=10, eval_min_ratio=1, min_reseed_confidence=0),
    "superglue": lambda: SuperGlue(sinkhorn_iterations=10),
    "lightglue": lambda: LightGlue(descriptor_size=128, stop_share=1),
}
REPEATS = {1000: 5, 2000: 3, 4000: 3, 8000: 1}


def random_pair(count):
    positions = torch.rand(1, 2, count, 2) - 0.5
    return {
        "keypoints": 1000 * positions,
        "positions": positions,
        "descriptors": F.normalize(torch.randn(1, 2, count, 128), dim=-1),
        "scores": torch.rand(1, 2, count),
        "mask": torch.ones(1, 2, count, dtype=torch.bool),
    }


def peak_megabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


@torch.no_grad()
def measure(name, count):
    torch.manual_seed(0)
    model, pair = MODELS[name]().eval(), random_pair(count)
    model.match(random_pair(64))
    before, seconds = peak_megabytes(), []
    for _ in range(REPEATS[count]):
        began = time.perf_counter()
        model.match(pair)
        seconds.append(time.perf_counter() - began)
    return statistics.median(seconds), peak_megabytes() - before


def main():
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for count in REPEATS:
            found = {name: pool.apply(measure, (name, count)) for name in MODELS}
            cells = [
                f"{name} {seconds:.2f} s {peak:.0f} MB" for name, (seconds, peak) in found.items()
            ]
            ratio = found["superglue"][0] / found["sgm"][0]
            print(f"{count} keypoints:", *cells, f"superglue/sgm {ratio:.2f}", sep="  ", flush=True)


if __name__ == "__main__":
    main()
