import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import torch
from harness import TINY, Command
from hypothesis import settings
from PIL import Image

from expframe.utils.device import kernel_settings_preserved

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("quick")

os.environ["NO_ALBUMENTATIONS_UPDATE"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
torch.set_num_threads(1)  # two tests run at once


def pytest_configure(config):
    if config.option.markexpr != "gpu":  # the others count on a CPU's exactness and many ranks
        os.environ["CUDA_VISIBLE_DEVICES"] = ""


@pytest.fixture(autouse=True)
def own_kernel_settings():
    """A test that sets up a device in this process must not change those that follow."""
    with kernel_settings_preserved():
        yield


@pytest.fixture(scope="session", autouse=True)
def own_cache(tmp_path_factory):
    """Keeps features and trust out of the user's home, and leaves pretrained weights in it."""
    home = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(home / "huggingface"))
    os.environ["XDG_CACHE_HOME"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["XDG_STATE_HOME"] = str(tmp_path_factory.mktemp("state"))


@pytest.fixture
def start(tmp_path):
    """Starts a command in the test's folder, and ends it with the test."""
    commands = []

    def start(*words, **options):
        commands.append(Command(words, tmp_path, **options))
        return commands[-1]

    yield start
    for command in commands:
        command.kill_all()


@pytest.fixture
def cli(start):
    """Runs a command to its end, asserts its exit status, and returns its output."""

    def cli(*words, status=0, **options):
        output = start(*words, **options).wait(status).output
        if status == 2:
            assert "Traceback" not in output
        return output

    return cli


@pytest.fixture
def on_device(cli):
    """As `cli`, on the GPU if there is one, and else on the stand-in."""
    from device_at_hand import DEVICE_PRELUDE  # only once the GPUs are hidden, if they are

    def on_device(*words, **options):
        return cli(*words, "device=auto", prelude=DEVICE_PRELUDE, **options)

    return on_device


@pytest.fixture
def train(cli, tmp_path):
    """Runs the tiny recipe in a named folder, and returns the folder."""

    def train(name, *overrides, **options):
        cli(*TINY, *overrides, f"hydra.run.dir={name}", **options)
        return tmp_path / name

    return train


@pytest.fixture(scope="session")
def unbroken(tmp_path_factory):
    """The tiny recipe with four shards, run once on one rank. Tests must not change it."""
    parent = tmp_path_factory.mktemp("unbroken")
    Command([*TINY, "train.shards=4", "hydra.run.dir=run"], parent).wait()
    return parent / "run"


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("EXPFRAME_DATA"):
        pytest.skip("EXPFRAME_DATA does not name the folder of real data sets")
    return Path(os.environ["EXPFRAME_DATA"]).resolve()


@pytest.fixture(scope="session")
def cifar_root(real_data):
    return real_data / "classification" / "cifar10_subset"


@pytest.fixture
def make_photos(tmp_path):
    """Writes an image folder in which each class is noise around a colour of its own."""

    def make_photos(name="photos", classes=("cat", "dog", "fox"), train=8, val=4, seed=0):
        rng = np.random.default_rng(seed)
        for split, count in {"train": train, "val": val}.items():
            for channel, label in enumerate(classes):
                (folder := tmp_path / name / split / label).mkdir(parents=True)
                for number in range(count):
                    pixels = rng.integers(0, 100, (36 + number, 40, 3), np.uint8)
                    pixels[..., channel % 3] += 120
                    Image.fromarray(pixels).save(folder / f"{number}.png")
        return tmp_path / name

    return make_photos


@pytest.fixture(scope="session")
def hub_model(tmp_path_factory):
    """The folder of one of the tiny models in hub_models.py."""
    import hub_models

    return partial(hub_models.save, parent=tmp_path_factory.mktemp("hub"))
