"""init.weights, and parameter groups."""

import argparse
import collections
import functools
import hashlib
import http.server
import threading

import numpy as np
import pytest
import torch
from harness import TINY, checkpoints_of, result_of
from safetensors.torch import load_file

from expframe import InputError
from expframe.workflows.weight_files import read_weights


class AttributeDict(dict):
    """As Lightning stores its hyperparameters."""


@pytest.fixture(scope="module")
def weights(unbroken):
    return collections.OrderedDict(load_file(unbroken / "model.safetensors"))


def prefixed(weights, prefix):
    return collections.OrderedDict((prefix + name, value) for name, value in weights.items())


LAYOUTS = {
    "plain": lambda w: w,
    "torchvision": lambda w: {"model": w, "args": argparse.Namespace(lr=1), "epoch": 3},
    "lightning": lambda w: {"state_dict": w, "hyper_parameters": AttributeDict(a={1}), "epoch": 3},
    "mmdetection": lambda w: {"meta": {"lr": np.float64(1)}, "state_dict": w, "hub": [np.ones(3)]},
}


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_other_peoples_checkpoints_give_their_tensors(tmp_path, weights, layout, zipped):
    torch.save(LAYOUTS[layout](weights), tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    torch.testing.assert_close(
        read_weights(tmp_path / "w.pth").tensors, dict(weights), rtol=0, atol=0
    )


@pytest.mark.parametrize("zipped", [True, False])
def test_a_checkpoint_cannot_run_code(tmp_path, weights, zipped):
    class Touch:
        def __reduce__(self):
            return open, (str(tmp_path / "ran"), "w")

    content = {"state_dict": weights, "extra": Touch()}
    torch.save(content, tmp_path / "w.pth", _use_new_zipfile_serialization=zipped)
    assert read_weights(tmp_path / "w.pth").tensors.keys() == weights.keys()
    assert not (tmp_path / "ran").exists()


def test_an_unusual_wrapper_becomes_a_prefix(tmp_path, weights):
    torch.save({"net": weights, "accuracy": 0.9}, tmp_path / "w.pth")
    assert read_weights(tmp_path / "w.pth").tensors.keys() == prefixed(weights, "net.").keys()


def test_a_decay_for_biases_alone_reaches_them(train):
    run = train("run", "+parameter_groups.biases={match:'*.bias',weight_decay:0.3}")
    groups = torch.load(checkpoints_of(run)[0])["optimizer"]["param_groups"]
    sizes = {group["weight_decay"]: len(group["params"]) for group in groups}
    assert sizes == {0.002: 9, 0.0: 8, 0.3: 9}


@pytest.mark.parametrize("size", [0, 5, 3000])
def test_a_cut_off_file_is_refused(tmp_path, unbroken, weights, size):
    torch.save(weights, tmp_path / "w.pth")
    for source in (tmp_path / "w.pth", unbroken / "model.safetensors"):
        (tmp_path / "cut").write_bytes(source.read_bytes()[:size])
        with pytest.raises(InputError, match="cut off"):
            read_weights(tmp_path / "cut")


def test_a_url_with_a_prefix_to_rename(cli, train, tmp_path, weights, unbroken):
    content = prefixed(weights, "net.") | {"teacher.weight": torch.ones(1)}
    torch.save({"state_dict": content}, tmp_path / "w.ckpt")
    checksum = hashlib.sha256((tmp_path / "w.ckpt").read_bytes()).hexdigest()
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    cache = {"XDG_CACHE_HOME": str(tmp_path / "cache")}
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{server.server_port}/w.ckpt#sha256="
        assert "discarded" in cli(*TINY, f"init.weights='{url}00'", status=2, env=cache)
        words = [*TINY, f"init.weights='{url}{checksum}'", "train.epochs=0", "hydra.run.dir=run"]
        output = cli(*words, status=2, env=cache)
        server.shutdown()
    assert "trunk.0.0.weight: missing" in output
    assert "init.rename=[[net.,'']]" in output
    words += ["init.rename=[[net.,'']]"]
    assert "was trained: teacher.weight" in cli(*words, env=cache, status=2)  # from the cache
    cli(*words, "init.ignore=teacher", env=cache)
    assert result_of(tmp_path / "run")["weights_sha256"] == result_of(unbroken)["weights_sha256"]


@pytest.mark.parametrize(
    ("override", "told"),
    [
        ("init.fresh=haed", "'haed' matches nothing. Did you mean 'head'?"),
        ("init.rename=[[backbone.,trunk.]]", "no key starts with 'backbone.'"),
        ("+parameter_groups.a.match=trunc", "'trunc' matches nothing. Did you mean 'trunk'?"),
        ("+parameter_groups={a:{match:trunk},b:{match:trunk.0}}", "parameter_groups.b is empty"),
        ("+parameter_groups.a={match:'*',frozen:true}", "Every parameter is frozen"),
    ],
)
def test_a_name_that_does_nothing_is_an_error(cli, unbroken, override, told):
    assert told in cli(*TINY, f"init.weights={unbroken}", override, status=2)


def test_frozen_parameters_keep_their_bits_under_decay_and_averaging(train):
    frozen = "+parameter_groups.stem={match:[trunk.0,'trunk.1.*'],frozen:true}"
    run = train("run", frozen, "optimizer=adamw", "train.ema=0.9", "ranks=2")
    start, end = torch.load(checkpoints_of(run)[0])["model"], load_file(run / "model.safetensors")
    names = [name for name in start if name.endswith(("weight", "bias"))]
    unchanged = [name for name in names if torch.equal(start[name], end[name])]
    assert unchanged == [name for name in names if name.startswith(("trunk.0", "trunk.1"))]


def test_one_of_several_sets_of_weights_must_be_picked(cli, tmp_path, unbroken):
    live = read_weights(unbroken / "model.safetensors").tensors
    averaged = {name: tensor * 0 for name, tensor in live.items()}
    momentum = {"state": {n: {"momentum_buffer": t} for n, t in live.items()}, "param_groups": []}
    torch.save(content := {"state_dict": live, "optimizer": momentum}, tmp_path / "one.pth")
    assert read_weights(tmp_path / "one.pth").tensors.keys() == live.keys()
    torch.save(content | {"state_dict_ema": averaged}, tmp_path / "both.pth")
    words = [*TINY, "train.epochs=0", "init.weights=both.pth"]
    assert "state_dict, state_dict_ema. Pick one" in cli(*words, status=2)
    assert "Did you mean 'state_dict_ema'" in cli(*words, "init.key=state_dict_em", status=2)
    cli(*words, "init.key=state_dict_ema", "hydra.run.dir=run")
    loaded = read_weights(tmp_path / "run/model.safetensors").tensors
    torch.testing.assert_close(loaded, averaged)
