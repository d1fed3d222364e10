"""Experiments written in Python."""

import signal

import pytest
import torch
from harness import (
    ROOT,
    TINY,
    TINY_DENSE,
    from_manual,
    logged,
    outcome_of,
    result_of,
    strike,
    tensorboard_of,
)
from safetensors.torch import load_file

KILLED = -signal.SIGKILL


@pytest.fixture
def write(tmp_path):
    def write(text):
        (file := tmp_path / "experiments/mine/study.py").parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    return write


def in_stage(stage, step):
    return [*strike(step, "kill_run"), f"+callbacks.fault.stage={stage}"]


@pytest.mark.long
def test_two_stages_on_two_ranks_killed_in_the_second_end_on_one_hash(cli, tmp_path):
    words = [
        "script",
        "dense/two_stages",
        *TINY_DENSE,
        "train.shards=2",
        "checkpoint.every_steps=2",
    ]
    cli(*words, "hydra.run.dir=one")
    cli(*words, "ranks=2", *in_stage("whole", 3), "hydra.run.dir=two", status=KILLED)
    assert "from whole-00000002" in cli("resume", "two")
    one, two = tmp_path / "one", tmp_path / "two"
    assert (outcome_of(two), logged(two)) == (outcome_of(one), logged(one))
    assert list(result_of(two)["stages"]) == ["frozen", "whole"]
    assert (two / "script.py").read_text() == (ROOT / "experiments/dense/two_stages.py").read_text()

    start, frozen = (
        torch.load(next(one.glob(f"checkpoints/frozen-0000000{step}-*")))["model"]
        for step in (0, 4)
    )
    name, end = "backbone.net.conv1.0.weight", load_file(one / "model.safetensors")
    assert torch.equal(start[name], frozen[name])
    assert not torch.equal(frozen[name], end[name])
    cli("eval", "one", "hydra.run.dir=scored")
    assert result_of(tmp_path / "scored")["metrics"] == result_of(one)["metrics"]


@pytest.mark.long
def test_a_script_is_swept_and_gated(cli, tmp_path):
    name, brief = "classification/distil", [*TINY, "train.epochs=1", "eval.at_start=false"]
    cli("script", name, "-m", *brief, "script.options.temperature=1,4", "hydra.sweep.dir=sweep")
    first, second = (result_of(tmp_path / "sweep" / job)["stages"] for job in "01")
    assert first["teacher"]["history"] == second["teacher"]["history"]
    assert first["student"]["history"] != second["student"]["history"]

    cli("baseline", "base.json", f"script.name={name}", *brief, "benchmark.seeds=1")
    gate = ["script", name, *brief, "benchmark.file=base.json", "benchmark.margin=0.001"]
    cli(*gate, "benchmark=epoch_accuracy", "hydra.run.dir=first")
    assert list(result_of(tmp_path / "first")["stages"]) == ["teacher"]
    cli(*gate, "benchmark=full_accuracy")
    cli(*gate, "benchmark=full_accuracy", "script.options.temperature=0.01", status=3)


def test_the_manuals_script_resumes_and_an_edit_is_never_silent(cli, tmp_path, write):
    file = write(source := from_manual("experiments/mine/study.py"))
    words = ["script", "mine/study", *TINY[4:], "device=cpu", "checkpoint.every_steps=1"]
    cli(*words, "hydra.run.dir=whole")
    words += [*in_stage("fine", 2), "hydra.run.dir=run"]
    cli(*words, status=KILLED)

    file.write_text(edited := source.replace("1e-3", "5e-3"))
    assert "study.py was edited" in cli(*words, status=2)
    (copy := tmp_path / "run/script.py").write_text(edited)
    assert "script.py was edited" in cli("resume", "run", status=2)
    copy.write_text(source)
    assert "It goes on with" in cli("resume", "run")
    assert outcome_of(tmp_path / "run") == outcome_of(tmp_path / "whole")
    assert "built its own model" in cli("eval", "run", status=2)


@pytest.mark.parametrize("caught", ["Exception", "BaseException"])
def test_a_script_cannot_turn_a_stop_into_a_finish(cli, tmp_path, write, caught):
    write(
        "def run(settings):\n"
        "    for name in 'abc':\n"
        "        try:\n"
        "            settings.fit(name, settings.build_model(), epochs=1)\n"
        f"        except {caught}:\n"
        "            pass\n"
    )
    words = ["script", "mine/study", *TINY, "eval.at_start=false"]
    cli(*words, "hydra.run.dir=whole")
    stop = [*strike(2, "terminate"), "+callbacks.fault.stage=b"]
    cli(*words, *stop, "hydra.run.dir=run", status=128 + signal.SIGTERM)
    result = result_of(tmp_path / "run")
    assert (result["status"], list(result["stages"])) == ("interrupted", ["a", "b"])
    cli("resume", "run")
    assert outcome_of(tmp_path / "run") == outcome_of(tmp_path / "whole")


def test_a_damaged_checkpoint_of_an_early_stage_costs_no_logs(cli, tmp_path):
    words = ["script", "classification/distil", *TINY]
    cli(*words, "hydra.run.dir=whole")
    cli(*words, *in_stage("student", 7), "hydra.run.dir=run", status=KILLED)
    whole, run = tmp_path / "whole", tmp_path / "run"
    next(run.glob("checkpoints/teacher-00000010-*")).write_bytes(b"damaged")
    assert "is damaged" in cli("resume", "run")
    assert (outcome_of(run), logged(run)) == (outcome_of(whole), logged(whole))
    for stage in ("teacher", "student"):
        assert [event.step for event in tensorboard_of(run, stage).Scalars("loss")] == [
            *range(1, 11)
        ]


def test_a_stage_has_its_own_data_and_order_and_leaves_frozen_layers_alone(cli, tmp_path, write):
    write(
        "import torch\n"
        "from expframe.tasks.classification.shapes import Shapes\n"
        "def run(settings):\n"
        "    sets = {'dataset': Shapes(train_samples=72), 'validation': Shapes('val', 1, 7)}\n"
        "    model = settings.build_model()\n"
        "    frozen = model.head.weight.requires_grad_(False).clone()\n"
        "    for name in 'ab':\n"
        "        optimizer = torch.optim.SGD(model.parameters(), 0.1 * (name == 'a'))\n"
        "        settings.fit(name, model, optimizer, epochs=1, **sets)\n"
        "    assert torch.equal(model.head.weight, frozen) and not model.training\n"
        "    settings.fit('c', model, optimizer, epochs=1, **sets)\n"
    )
    cli("script", "mine/study", *TINY, "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    assert (result["steps"], result["eval_samples"]) == (3, 7)
    assert len({result["stages"][name]["history"][0]["loss"] for name in "bc"}) == 2


@pytest.mark.parametrize(
    ("source", "told"),
    [
        ("def run(:", "is not valid Python"),
        ("DEFAULTS = list('a')", "write DEFAULTS as plain text"),
        ("DEFAULTS = []\nDEFAULTS += ['seed=1']", "only once"),
        ("def run(s): s.fit('a', m := s.build_model(), epochs=1); m.double()", "changed the model"),
        ("main = 1", "has no function run(settings)"),
        ("def run(s): pass", "trained nothing"),
        ("def run(s): s.fit('a/b', s.build_model())", "the name 'a/b'"),
        (
            "import torch\ndef run(s): "
            "s.fit('a', s.build_model(), torch.optim.SGD(s.build_model().parameters()))",
            "would not train",
        ),
    ],
)
def test_a_mistake_in_a_script_is_named(cli, write, source, told):
    write(source)
    assert told in cli("script", "mine/study", *TINY, status=2)


def test_an_unknown_script_gets_a_suggestion(cli):
    assert "Did you mean 'dense/two_stages'" in cli("script", "dense/two_stage", status=2)


def test_a_stage_has_its_own_batch_size_and_scaled_rate(cli, tmp_path, write):
    write(
        "def run(settings):\n"
        "    settings.fit('small', model := settings.build_model(), epochs=1)\n"
        "    settings.fit('large', model, epochs=1, batch_size=48)\n"
    )
    words = ["schedule=constant", "+optimizer.reference_batch=48", "hydra.run.dir=run"]
    cli("script", "mine/study", *TINY, *words)
    rates = [(line["stage"], line["lr"]) for line in logged(tmp_path / "run") if "lr" in line]
    assert rates == [("small", pytest.approx(0.1))] * 5 + [("large", pytest.approx(0.2))] * 3
