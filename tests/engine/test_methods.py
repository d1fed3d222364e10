"""Several optimisers, turns, teachers and unlabelled images."""

import copy
import logging
import shutil
import signal

import numpy as np
import pytest
import torch
from harness import TINY, checkpoints_of, logged, outcome_of, result_of, strike
from release.manuals import TODAY
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import expframe
from expframe.config.resolve import resolve
from expframe.distributed.group import Group
from expframe.runs.console import log
from expframe.workflows.parts import build_parts
from expframe.workflows.stages import build_batches

SMALL = [word for word in TINY if not word.startswith(("experiment", "model"))]
FILES = {
    "muon": ["conf/experiment/muon.yaml"],
    "gan": ["gan.py"],
    "fixmatch": ["fixmatch.py", "conf/experiment/fixmatch.yaml"],
}
SHRINKING = {
    "muon": ["model.hidden=[16,16]"],
    "gan": [],
    "fixmatch": [
        "dataset=shapes",
        "model.width=4",
        "data.labelled=100",
        "+loss.distil._target_=measures.Distil",
    ],
}


@pytest.fixture
def example(tmp_path):
    def example(name):
        TODAY.save(tmp_path, *FILES[name])
        if name == "fixmatch":  # an untrained teacher is never so sure
            (tmp_path / "fixmatch.py").write_text(TODAY.examples["fixmatch.py"].replace("0.8", "0"))
        (words,) = TODAY.commands(name)
        return [w for w in words if "root" not in w] + SHRINKING[name] + SMALL

    return example


@pytest.mark.parametrize("name", FILES)
@pytest.mark.long
def test_one_hash_on_one_and_two_ranks_and_across_a_kill(name, example, cli, tmp_path):
    words = [*example(name), "train.shards=2"]
    cli(*words, "hydra.run.dir=one")
    more = ["ranks=2", "train.workers=1", "checkpoint.every_steps=2", *strike(7, "kill_run")]
    cli(*words, *more, "hydra.run.dir=two", status=-signal.SIGKILL)
    assert "Resuming after step 6" in cli("resume", "two")
    assert outcome_of(tmp_path / "two") == outcome_of(tmp_path / "one")
    assert result_of(tmp_path / "two")["exact"]
    assert all(result_of(tmp_path / "one")["history"][0]["terms"].values())


@pytest.mark.parametrize("name", FILES)
def test_on_the_device(name, example, on_device, tmp_path):
    on_device(*example(name), "train.precision=fp16", "train.max_steps=3", "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["steps"] == 3


@pytest.mark.long
@pytest.mark.parametrize("layout", ["train.exact=false", "parallel=fsdp"])
def test_turns_under_other_layouts_give_the_same_losses(layout, example, cli, tmp_path):
    words = [*example("gan"), "train.shards=2", "train.max_steps=4", "log.pictures=0"]
    cli(*words, "hydra.run.dir=one")
    cli(*words, "ranks=2", layout, "hydra.run.dir=two")
    one, two = ([line["loss/generator"] for line in logged(tmp_path / n)] for n in ("one", "two"))
    assert two == pytest.approx(one, rel=1e-4)


def test_muon_has_the_matrices_and_adamw_the_rest(example, cli, tmp_path):
    cli(*example("muon"), "schedule=constant", "hydra.run.dir=run")
    optimizer = torch.load(checkpoints_of(tmp_path / "run")[-1])["optimizer"]
    found = [
        (
            group["lr"],
            sorted(optimizer["state"][n]),
            optimizer["state"][n]
            .get("exp_avg", optimizer["state"][n].get("momentum_buffer"))
            .shape,
        )
        for group in optimizer["param_groups"]
        for n in group["params"]
    ]
    muon, adam = ["momentum_buffer"], ["exp_avg", "exp_avg_sq", "step"]
    assert found[:2] == [(0.01, muon, (16, 768)), (0.01, muon, (16, 16))]
    assert sorted(found[2:]) == [(0.001, adam, shape) for shape in [(8,), (8, 16), (16,), (16,)]]


def test_turns_equal_a_hand_written_gan_loop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "handlers", [logging.NullHandler()])
    torch.manual_seed(0)
    noise, real = torch.randn(32, 2), torch.randn(32, 2) + 3
    model = nn.Sequential(
        nn.Linear(2, 2), nn.Sequential(nn.Linear(2, 4), nn.Tanh(), nn.Linear(4, 1))
    )
    expected, softplus = copy.deepcopy(model), nn.functional.softplus

    def optimizers(of, **terms):
        critic = torch.optim.Adam([{"params": of[1].parameters(), **terms}], 0.1)
        return critic, torch.optim.SGD(of[0].parameters(), 0.2, momentum=0.5)

    def critic(output, batch, step, model):  # not detached: a turn drops the others' gradients
        return (softplus(output) + softplus(-model[1](batch["label"])))[:, 0]

    def generator(output, batch, step, model):
        return softplus(-output)[:, 0]

    by_hand = optimizers(expected)
    for z, x in DataLoader(data := TensorDataset(noise, real), 8):
        for optimizer, term in zip(by_hand, (critic, generator), strict=True):
            expected.zero_grad()
            term(expected(z), {"label": x}, 0, expected).mean().backward()
            optimizer.step()
    words = [
        "train.epochs=1",
        "train.batch_size=8",
        "sampler=sequential",
        "data.overfit=true",
        "device=cpu",
    ]
    given = optimizers(model, terms=["critic"])[::-1]
    expframe.fit(
        model, data, data, *words, optimizer=given, loss={"critic": critic, "generator": generator}
    )
    torch.testing.assert_close(model.state_dict(), expected.state_dict())


def batches_of(*overrides, shards=range(1)):
    config = resolve(expframe.compose(*TINY, *overrides), 1)
    parts = build_parts(config, Group())
    return parts, list(build_batches("train", parts).load(0, 5, shards))


def test_views_show_the_same_images_and_each_image_comes_equally_often():
    flip = "{_target_:expframe.data.transforms.RandomShift,pixels:0,flip:%s}"
    views = {"plain": "", "mirrored": flip % 1, "a": flip % 0.5, "b": flip % 0.5}
    words = [f"+unlabelled.views.{name}=[{steps}]" for name, steps in views.items()]
    words += ["data.labelled=55", "train.batch_size=11", "unlabelled.ratio=4", "train.shards=3"]
    parts, batches = batches_of(*words, "+loss.a._target_=mine.Term", shards=range(3))
    micro_batches = [micro.batch for batch in batches for micro in batch.micro_batches]
    assert all(len(b["unlabelled"]["a"]) == 4 * len(b["label"]) for b in micro_batches)
    plain, mirrored, a, b = (torch.cat([m["unlabelled"][v] for m in micro_batches]) for v in views)
    assert torch.equal(plain.flip(3), mirrored)
    assert 0.3 < (a == b).flatten(1).all(dim=1).float().mean() < 0.7
    assert plain.flatten(1).unique(dim=0, return_counts=True)[1].tolist() == [2] * 110
    assert parts.splits.sizes() == {"train": 55, "val": 31, "unlabelled": 110}


def test_a_folder_of_unlabelled_images_loses_its_copies_of_scored_ones(cli, make_photos, tmp_path):
    photos, other = make_photos(), make_photos("other", seed=1)
    shutil.copy(photos / "val/cat/0.png", other)
    words = ["model=mlp", "dataset=image_folder", "dataset.root=photos", "train.epochs=1"]
    words += ["+dataset@unlabelled.dataset=images", "+unlabelled.views.a=${transforms.eval}"]
    words += ["+loss.a={_target_:measures.Tempered,temperature:1}"]
    assert "unlabelled 36" in cli(*words, "unlabelled.dataset.root=other", "hydra.run.dir=run")
    assert result_of(tmp_path / "run")["dropped"] == {"unlabelled": {"copies of scored samples": 1}}
    assert "are in the unlabelled images too" in cli(
        *words, "unlabelled.dataset.root=photos", status=2
    )
    (other / "train/cat/0.png").unlink()
    assert "the data (unlabelled)" in cli(
        *words, "unlabelled.dataset.root=other", "hydra.run.dir=run", status=2
    )


def test_the_labelled_samples_keep_each_classes_share(cifar_root):
    words = ["dataset=cifar10", f"dataset.root={cifar_root}", "data.labelled=500"]
    one, other = (
        expframe.build_dataset(expframe.compose(*words, f"seed={n}")).sources[0] for n in (0, 1)
    )
    assert np.bincount(one.labels).tolist() == [50] * 10
    assert one.indices.tolist() == other.indices.tolist()


@pytest.mark.parametrize(
    ("name", "words", "told"),
    [
        ("gan", ["parameter_groups.critic.terms=[critc]"], "Did you mean 'critic'?"),
        ("gan", ["parameter_groups.critic.terms=[critic,generator]"], "none is left"),
        ("gan", ["bad_steps.spike_factor=2"], "these updates alternate"),
        ("muon", ["+parameter_groups.matrices.optimizer.lrr=1"], "optimizer.lr'?"),
        ("muon", ["parameter_groups.matrices.dimensions=4"], "has other dimensions"),
        ("muon", ["parallel=fsdp"], "Muon needs whole tensors"),
        ("muon", ["+unlabelled.views.a=[]"], "no built-in task or loss term reads them"),
        ("fixmatch", ["train.ema=null"], "takes the moving_average. Set train.ema"),
        ("fixmatch", ["parallel=fsdp"], "needs the whole moving average"),
        ("fixmatch", ["data.labelled=111"], "more than the 110 training samples"),
    ],
)
def test_a_mistake_is_named(name, words, told, example, cli):
    assert told in cli(*example(name), *words, status=2)
