"""Traces, `expframe diff` and `benchmark=trace`."""

import json
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
import torch
import yaml
from harness import (
    EXPFRAME,
    ROOT,
    TINY,
    TINY_DENSE,
    TINY_DEPTH,
    TINY_DETECTION,
    TINY_SPARSE,
    Command,
    from_manual,
    outcome_of,
    result_of,
    strike,
)
from hypothesis import given
from hypothesis import strategies as st

from expframe.engine.summaries import summarize
from expframe.gate.parting import compare_traces
from expframe.runs.trace import Place, Summary, Trace

BUGS_FILE = ROOT / "benchmarks/planted_bugs.py"
PLANTED = runpy.run_path(str(BUGS_FILE))
# torch, oneDNN, MKL and OpenCV then take the kernels of an older processor.
OLDER_PROCESSOR = {"ATEN_CPU_CAPABILITY": "default", "ONEDNN_MAX_CPU_ISA": "SSE41"}
OLDER_PROCESSOR |= {"MKL_ENABLE_INSTRUCTIONS": "SSE4_2", "OPENCV_CPU_DISABLE": "AVX2,FMA3,AVX"}


@pytest.fixture(scope="module")
def gate(tmp_path_factory, unbroken):
    folder = tmp_path_factory.mktemp("traced")
    Command(["baseline", "baseline.json", unbroken], folder).wait()
    return [*TINY, "benchmark=trace", f"benchmark.file={folder}/baseline.json"]


def trace_of(folder):
    return json.loads((folder / "step-trace.json").read_text())


def test_the_trace_changes_no_hash(train, unbroken):
    untraced = train("run", "train.shards=4", "log.trace=false")
    assert not (untraced / "step-trace.json").exists()
    assert outcome_of(untraced) == outcome_of(unbroken)
    steps = {int(place.split("/")[1]) for place in trace_of(unbroken)["places"]}
    assert steps == {0, 1, 2, 3, 4, 8}


def test_ranks_and_a_kill_leave_the_trace_as_it_is(cli, train, unbroken):
    words = ["train.shards=4", "ranks=2", "checkpoint.every_steps=2", "launch.restarts=1"]
    run = train("run", *words, *strike(3, "kill_rank", rank=1))
    assert list(trace_of(run)["places"].items()) == list(trace_of(unbroken)["places"].items())
    assert trace_of(run) == trace_of(unbroken)


@pytest.mark.parametrize("ranks", [1, 2])
def test_an_unchanged_recipe_passes_after_its_first_steps(cli, gate, tmp_path, unbroken, ranks):
    assert "The traces agree" in cli(*gate, f"ranks={ranks}", "hydra.run.dir=run")
    assert (result_of(tmp_path / "run")["steps"], result_of(tmp_path / "run")["metrics"]) == (4, {})
    assert "the gate passed" in (tmp_path / "run/gate.md").read_text()
    assert "up to step 4" in cli("diff", unbroken, "run")
    cli("report", "run", "--out", "report.html")


def test_rounding_is_told_from_a_change(cli, gate, tmp_path):
    assert "by no more than rounding" in cli(*gate, "++optimizer.fused=false", status=3)
    output = cli(*gate, "optimizer.momentum=0.89", "hydra.run.dir=run", status=3)
    assert "step 1, the updated weights: the same gradients and rate, other values" in output
    assert "the updated weights" in (tmp_path / "run/gate.xml").read_text()


@pytest.mark.long
def test_another_processor_is_compared_within_rounding(cli, gate):
    elsewhere = {"launcher": [EXPFRAME], "env": OLDER_PROCESSOR}
    output = cli(*gate, **elsewhere)
    assert "compared within rounding, since the processor was" in output
    assert "The bits first differ" in output
    output = cli(*gate, "loss.cross_entropy.label_smoothing=0.2", status=3, **elsewhere)
    assert "step 1, the " in output.partition("the traces part at")[2]


@pytest.mark.parametrize(("norm", "parts"), [(1.01, False), (3, True)])
def test_noisy_gradients_do_not_excuse_an_output_of_another_size(norm, parts):
    """TF32 moves the first gradients by a twentieth."""
    old, new = Trace(rounding=0.02), Trace(rounding=0.02)
    for trace, projection, size in [(old, 1, 1), (new, 1.05, norm)]:
        for phase, kind, summary in [
            ("", "outputs", (1, projection**0.05)),
            ("", "gradients", (1, projection)),
            ("evaluation", "outputs", (size, size)),
        ]:
            trace.put(Place("train", 1, phase, kind), {"layer": Summary(trace is new, *summary)})
    assert (compare_traces(old, new).real is not None) == parts


def test_dropout_on_another_device_is_no_change(on_device, gate):
    words = [*gate, "train.workers=0", "cuda.tf32=false"]
    output = on_device(*words)
    assert "give the model other random numbers" in output and "The traces agree" in output
    assert "step 1, the learning rate" in on_device(*words, "optimizer.lr=0.1", status=3)


def test_a_change_between_traced_steps_is_not_blamed_on_a_module(cli, train, unbroken):
    later = train("later", "train.shards=4", "+callbacks.a={_target_:faults.Erode,after:5}")
    output = cli("diff", unbroken, later, status=3)
    assert "step 8, the weights before it: they have parted since step 4" in output
    last = train("last", "train.shards=4", "+callbacks.a={_target_:faults.Erode,after:8}")
    assert "The final weights differ, so they part in a later" in cli(
        "diff", unbroken, last, status=3
    )


def test_diff_lists_config_code_and_data(cli, train, tmp_path, unbroken):
    source = "from expframe.tasks.classification.models import ResNet9\n\nclass Net(ResNet9): ...\n"
    (tmp_path / "mine.py").write_text(source)
    first = train("a", "train.shards=4", "model._target_=mine.Net")
    assert "The final weights are identical" in cli("diff", unbroken, first)
    cli("baseline", "a.json", first)
    (tmp_path / "mine.py").write_text(f"{source}# a comment\n")
    second = train("b", "train.shards=4", "model._target_=mine.Net", "dataset.train_samples=100")
    for old in (first, "a.json"):
        output = cli("diff", old, second, status=3)
        assert "Config:   dataset.train_samples: 110 -> 100" in output
        assert "Code:     the code in mine\n" in output
        assert "Data:     the data (train)" in output
        assert "step 1, the samples: others were drawn" in output


def test_what_cannot_be_compared_is_refused(cli, gate, train, tmp_path, unbroken):
    assert "Set seed=0" in cli(*gate, "seed=1", status=2)
    assert "judges no figures" in cli(*gate, "benchmark.margin=0.1", status=2)
    assert "traced none of this run's steps" in cli("eval", unbroken, *gate[-2:], status=2)
    assert "Name two runs" in cli("diff", unbroken, status=2)
    assert "neither a run's folder" in cli("diff", unbroken, "nothing", status=2)

    shutil.copytree(unbroken, tmp_path / "old")
    (tmp_path / "old/step-trace.json").write_text(
        '{"format": 1, "places": {"train/1//loss": "AAAA"}}'
    )
    assert "step-trace.json is not as expframe wrote it" in cli("diff", unbroken, "old", status=2)
    (tmp_path / "old/step-trace.json").unlink()
    assert "The final weights are identical" in cli("diff", unbroken, "old")
    cli("baseline", "old.json", "old")
    assert "has no trace" in cli(*gate, "benchmark.file=old.json", status=2)
    assert "in common" in cli("diff", "old", train("short", "benchmark=trace"), status=2)


@pytest.mark.long
def test_each_planted_bug_is_found_at_its_place(cli, tmp_path, cifar_root):
    shutil.copy(BUGS_FILE, tmp_path)
    recipe = [*PLANTED["four_epochs"](cifar_root), "model.width=4", "train.batch_size=32"]
    recipe += ["benchmark=trace"]
    cli(*recipe, "hydra.run.dir=sound")
    for number, (name, overrides) in enumerate(PLANTED["CIFAR_BUGS"].items()):
        cli(*recipe, *overrides, f"hydra.run.dir={number}")
        assert PLANTED["PLACES"][name] in cli("diff", "sound", number, status=3)


@pytest.mark.long
@pytest.mark.parametrize(
    ("recipe", "place"),
    [
        (
            [*TINY_DETECTION, "train.batch_size=16"],
            "the labels or other data: the same samples, other values in 'boxes'.",
        ),
        (TINY_DEPTH, "the labels that reach the loss: the same batch, other values in 'depth'."),
        (TINY_SPARSE, "the same batch, but the task passes on other values in 'labels'."),
        (TINY_DENSE, "the labels that reach the loss: the same batch, other values in 'flow'."),
    ],
)
def test_each_tasks_planted_bug_is_found_at_its_place(cli, tmp_path, recipe, place):
    shutil.copy(BUGS_FILE, tmp_path)
    bug = "+callbacks.bug={_target_:planted_bugs.Plant,name:one_in_each_task}"
    cli(*recipe, "benchmark=trace", "hydra.run.dir=sound")
    cli(*recipe, "benchmark=trace", bug, "hydra.run.dir=buggy")
    output = cli("diff", "sound", "buggy", status=3)
    assert "The traces part at step 1, " in output
    assert place in output


_MODEL = """\
import torch
import yaml
from torch import nn


class Net(nn.Module):  # revision {revision}
    def __init__(self, num_classes, width, dropout):
        super().__init__()
        self.{name} = nn.Sequential(nn.Flatten(), nn.Linear(3072, width), nn.{activation}())
        self.head = nn.Linear(width, num_classes)

    def forward(self, images):
        return self.head(self.{name}(images))
"""


@pytest.mark.long
def test_git_bisect_finds_the_one_bad_commit_among_sixteen(cli, tmp_path):
    def git(*words):
        command = ["git", "-c", "user.name=A", "-c", "user.email=a@example.org", *words]
        return subprocess.run(
            command, cwd=tmp_path, check=True, text=True, capture_output=True
        ).stdout

    git("init")
    recipe, commits = [*TINY, "model._target_=mine.Net"], []
    for revision in range(17):  # a harmless renaming comes before the bug
        name, activation = "body" if revision < 4 else "trunk", "ReLU" if revision < 11 else "GELU"
        (tmp_path / "mine.py").write_text(_MODEL.format(**locals()))
        if revision == 0:
            cli("baseline", "baseline.json", *recipe, "benchmark.seeds=1")
        git("add", "mine.py", "baseline.json")
        git("commit", "-m", f"Revision {revision}")
        commits.append(git("rev-parse", "HEAD").strip())
    git("bisect", "start", commits[-1], commits[0])
    gate = [*recipe, "benchmark=trace", "benchmark.file=baseline.json"]
    git("bisect", "run", sys.executable, "-m", "expframe", *gate)
    assert git("rev-parse", "refs/bisect/bad").strip() == commits[11]


@given(st.integers(0, 99), st.lists(st.integers(1, 30), min_size=4, max_size=4))
def test_a_summary_ignores_the_layout_and_sees_a_flip(seed, shape):
    values = torch.randn(2, *shape[1:], generator=torch.Generator().manual_seed(seed))
    summary = summarize(values)
    assert summary == summarize(values.contiguous(memory_format=torch.channels_last).double())
    assert summary.norm == pytest.approx(float(values.norm()), rel=1e-5)
    flipped = summarize(values.flip(0))
    assert flipped.digest != summary.digest
    assert abs(flipped.projection - summary.projection) > 1e-4 * summary.norm


def test_the_manuals_workflow_runs(cli, tmp_path):
    (tmp_path / "conf/experiment").mkdir(parents=True)
    recipe = {"dataset": {"train_samples": 64, "eval_samples": 8}, "train": {"epochs": 1}}
    recipe |= {"model": {"width": 4}, "log": {"pictures": 0}}
    (tmp_path / "conf/experiment/mine.yaml").write_text(
        f"# @package _global_\n{json.dumps(recipe)}"
    )
    cli(
        "baseline", "baselines/mine.json", "experiment=mine", "benchmark.seeds=1", "train.threads=1"
    )
    *_, gate, _ = yaml.safe_load(from_manual("workflow"))["jobs"]["gate"]["steps"]
    for mode in ("trace", "full_accuracy"):
        cli(*shlex.split(gate["run"].replace("$MODE", mode))[1:])
        assert "the gate passed" in (tmp_path / "gate/gate.md").read_text()
        shutil.rmtree(tmp_path / "gate")
