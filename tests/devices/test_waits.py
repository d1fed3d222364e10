"""How often a training step makes the host wait for the device."""

import json

import pytest
from harness import ROOT, TINY
from tiny_models import MODELS

SAME_CLASS = ["fpn_aspp_resnet50", "nvidia_ssd300", "sgmnet_sg", "sgmnet_sgm"]
SAME_CLASS += [f"lightglue_{features}" for features in ("aliked", "disk", "sift", "superpoint")]
NOT_OURS = ["timm", "faster_rcnn", "raft", "hf_classifier", "hf_depth", "hf_detector"]
UNTRAINED = ["dis", "loftr"]
EVERY_OPTION = ["train.ema=0.9", "train.larc=0.02", "train.clip_norm=1", "train.shards=2"]


@pytest.fixture
def waits(on_device, tmp_path):
    def waits(*words):
        brief = ["train.batch_size=4", "train.threads=1", "train.workers=0", "eval.at_start=false"]
        counter = "+callbacks.waits._target_=on_devices.CountWaits"
        assert "are counted" in on_device(*words, *brief, counter, status=2)
        return json.loads((tmp_path / "waits.json").read_text())

    return waits


def test_every_model_is_counted():
    choices = {path.stem for path in ROOT.glob("conf/model/*.yaml")}
    without_weights = {"custom", "given_matches", "nearest_neighbour"}
    assert choices == {*MODELS, *SAME_CLASS, *NOT_OURS, *UNTRAINED, *without_weights}


@pytest.mark.gpu
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("is_exact", [False, True], ids=["plain", "exact"])
def test_a_step_waits_once(waits, model, is_exact):
    words = ["train.exact=true", *EVERY_OPTION] if is_exact else []
    found = waits(f"model={model}", *MODELS[model], *words)
    assert sum(found.values()) == 1, found


@pytest.mark.gpu
def test_fp16_also_waits_for_its_loss_scale(waits):
    assert sum(waits(*TINY, "train.precision=fp16", "train.exact=true").values()) == 2


def test_a_planted_wait_is_counted(waits):
    assert sum(waits(*TINY, "+loss.planted._target_=on_devices.term_that_waits").values()) == 2


def test_a_planted_tensor_without_a_device_fails(on_device):
    output = on_device(*TINY, "+loss.planted._target_=on_devices.term_without_device", status=1)
    assert "to be on the same device" in output
    assert "Make tensors with device=" in output
