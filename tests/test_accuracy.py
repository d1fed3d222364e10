"""The recipes' scores on the CIFAR-10 subset. `make accuracy-test` runs these."""

import statistics
import time

import pytest
from harness import EXPFRAME, result_of

pytestmark = pytest.mark.slow

QUICK_TARGET = 0.78


@pytest.fixture
def accuracy(start, tmp_path, cifar_root):
    def accuracy(name, *overrides):
        began = time.monotonic()
        words = [*overrides, f"dataset.root={cifar_root}", f"hydra.run.dir={name}"]
        start(*words, launcher=[EXPFRAME]).wait(timeout=1800)
        value = result_of(tmp_path / name)["metrics"]["accuracy"]
        print(f"{' '.join(overrides)}: accuracy {value:.3f} in {time.monotonic() - began:.0f} s")
        return value

    return accuracy


@pytest.mark.parametrize("ranks", [1, 2])
def test_cifar10_quick_reaches_its_target(accuracy, ranks):
    recipe = ["experiment=cifar10_quick", f"ranks={ranks}"]
    scores = [accuracy(f"seed{seed}", *recipe, f"seed={seed}") for seed in range(3)]
    assert statistics.mean(scores) >= QUICK_TARGET


def test_fine_tuning_beats_training_from_scratch(accuracy):
    from_scratch = accuracy("quick", "experiment=cifar10_quick")
    assert accuracy("tuned", "experiment=cifar10_finetune") > from_scratch
