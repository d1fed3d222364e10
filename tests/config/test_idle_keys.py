"""A key that the user typed acts, or is refused."""

import pytest
from harness import TINY

import expframe
from expframe.config.catalog import Catalog
from expframe.config.schema import Config
from expframe.workflows.load import FinishedRun

# One for each section, and more where a verb reads only a part of it.
KEYS = {
    "seed": "1", "ranks": "2", "device": "cpu", "tags": "[a]", "note": "a", "task.mixup": "0.1",
    "model.dropout": "0", "dataset.eval_samples": "9", "sampler": "sequential",
    "loss.cross_entropy.weight": "2", "optimizer.lr": "0.1", "schedule": "constant",
    "+callbacks.a._target_": "parts.Diary", "+parameter_groups.a.match": "head",
    "data.weight": "2", "code.accept_change": "true", "transforms.size": "32",
    "transforms.train": "[]", "init.fresh": "[head]", "train.epochs": "3", "train.ema": "0.9",
    "bad_steps.skip": "true", "eval.every_epochs": "2", "eval.weights": "last",
    "checkpoint.keep": "4", "log.every_steps": "5", "launch.timeout": "9", "parallel": "fsdp",
    "cuda.tf32": "false", "benchmark.mode": "performance", "quantize.lr": "0.1",
    "+metrics.a._target_": "measures.brier", "unlabelled.ratio": "2",
    "finetune": "full", "script.name": "a/b", "hydra.run.dir": "a",
}  # fmt: skip
OF_THE_MODEL = {"task.mixup", "model.dropout", "transforms.size", "init.fresh", "eval.weights"}
READ = {
    "predict": {*OF_THE_MODEL, "device", "cuda.tf32"},
    "export": {*OF_THE_MODEL, "dataset.eval_samples"},
    "eval": {
        *(*OF_THE_MODEL, "device", "cuda.tf32", "dataset.eval_samples", "ranks", "tags", "note"),
        *("+callbacks.a._target_", "launch.timeout", "benchmark.mode", "quantize.lr"),
        *("hydra.run.dir", "+metrics.a._target_"),
    },
}


def test_every_section_has_a_key_here():
    assert {key.lstrip("+").partition(".")[0] for key in KEYS} == {*Config.model_fields, "hydra"}


@pytest.mark.parametrize("verb", READ)
def test_a_verb_takes_the_keys_that_it_reads_and_no_others(unbroken, verb):
    catalog, taken = Catalog(), set()
    for key, value in KEYS.items():
        try:
            FinishedRun(unbroken, [f"{key}={value}"], catalog, trust=False, verb=verb)
            taken.add(key)
        except expframe.InputError as error:
            assert f"`expframe {verb}` does not read {key.lstrip('+')}." in str(error)
    assert taken == READ[verb]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["eval", "RUN", "optimizer.lr=1"], "does not read optimizer.lr"),
        (["eval", "RUN", "quantize=none", "train.ema=0.9"], "does not read train.ema"),
        (["predict", "RUN", "a.png", "--out", "out", "ranks=2"], "does not read ranks"),
        (["export", "RUN", "device=cpu"], "does not read device"),
        (["resume", "RUN", "hydra.run.dir=other"], "does not read hydra.run.dir"),
        (["predict", "-m", "RUN", "a.png", "--out", "out"], "makes no sweep"),
        (["list", "model=mlp"], "is no group"),
        (["+hydra.callbacks.a._target_=b.C"], "runs no Hydra callback"),
        (["hydra.verbose=true"], "hydra.verbose"),
        (["hydra/job_logging=none"], "hydra/job_logging would do nothing"),
        ([*TINY, "eval.epochs=[2,3]"], "the run ends in epoch 2"),
        ([*TINY, "eval.epochs=[2]", "train.max_steps=3"], "the run ends in epoch 1"),
    ],
)
def test_an_idle_key_exits_with_2(cli, unbroken, words, named):
    assert named in cli(*(unbroken if word == "RUN" else word for word in words), status=2)


def test_check_takes_every_key_of_training(cli):
    needs_more = ("+callbacks", "finetune", "init", "quantize", "script", "unlabelled")
    words = [f"{key}={value}" for key, value in KEYS.items() if not key.startswith(needs_more)]
    assert "The config is sound" in cli("check", *TINY, *words)
