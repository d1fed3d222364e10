import copy
import json

import pytest
from harness import Command, result_of

import expframe
from expframe.benchmark.baseline import Baseline
from expframe.benchmark.gate import judge
from expframe.config.schema import Benchmark

RECIPE = [
    *("experiment=demo_classification", "model.width=4", "train.epochs=2", "train.threads=1"),
    *("dataset.train_samples=1536", "dataset.eval_samples=128", "train.batch_size=32"),
    "log.pictures=0",
]
MODES = ["epoch_accuracy", "full_accuracy"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with baseline.json, and the runs behind it in sweep/."""
    folder = tmp_path_factory.mktemp("baseline")
    words = ["baseline", "baseline.json", *RECIPE, "benchmark.seeds=2", "hydra.sweep.dir=sweep"]
    Command(words, folder).wait()
    return folder


def gated(made, mode):
    return [*RECIPE, f"benchmark={mode}", f"benchmark.file={made}/baseline.json"]


@pytest.mark.parametrize("mode", MODES)
def test_an_unchanged_run_passes_and_a_hundredth_of_the_rate_fails(cli, made, tmp_path, mode):
    output = cli(*gated(made, mode), "hydra.run.dir=same")
    assert "expected" in output
    assert "The gate passed" in output
    # Even a one-epoch run follows the full schedule, so it repeats the baseline's bits.
    history = result_of(tmp_path / "same")["history"]
    assert history == result_of(made / "sweep/0")["history"][: 1 if mode == MODES[0] else 2]

    for _ in range(2):  # the second time, the finished run is only judged
        output = cli(*gated(made, mode), "optimizer.lr=0.002", "hydra.run.dir=slow", status=3)
        assert "FAILED" in output
        assert result_of(tmp_path / "slow")["gate"]["passed"] is False


def test_one_failed_gate_fails_a_sweep(cli, made, tmp_path):
    cli("-m", *gated(made, MODES[0]), "optimizer.lr=0.002,0.2", "hydra.sweep.dir=s", status=3)
    assert [result_of(tmp_path / f"s/{n}")["gate"]["passed"] for n in (0, 1)] == [False, True]


def test_fixed_weights_can_be_gated(cli, made, unbroken):
    gate = ["benchmark=full_accuracy", f"benchmark.file={made}/baseline.json"]
    cli("eval", made / "sweep/1", *gate)
    assert "other data" in cli("eval", unbroken, *gate, status=2)
    cli("eval", unbroken, *gate, "dataset.eval_samples=128", status=3)


def test_fixed_weights_have_no_first_epoch(cli, made):
    assert "no first epoch" in cli("eval", made / "sweep/1", *gated(made, MODES[0]), status=2)


def test_baseline_overwrites_nothing_but_a_baseline(cli, tmp_path):
    (tmp_path / "recipe.yaml").write_text("seed: 1")
    assert "would be lost" in cli("baseline", "recipe.yaml", status=2)
    assert (tmp_path / "recipe.yaml").read_text() == "seed: 1"


def test_a_failed_gate_raises_in_python(made, tmp_path):
    words = [*gated(made, MODES[1]), "train.max_steps=2", f"hydra.run.dir={tmp_path}/run"]
    with pytest.raises(expframe.GateFailed, match="accuracy at epoch 1"):
        expframe.run(*words)


@pytest.mark.parametrize(
    ("spoil", "told"),
    [
        (lambda text: "", "cut off"),
        (lambda text: text[:200], "cut off"),
        (lambda text: "[]", "expframe did not write it"),
        (lambda text: text.replace('"format": 1', '"format": 9', 1), "Upgrade expframe"),
        (lambda text: text.replace('"classification"', '"depth"', 1), "a baseline for depth"),
        (lambda text: json.dumps(json.loads(text) | {"runs": []}), "at runs"),
        (lambda text: text.replace('"loss": 1', '"loss": NaN, "x": 1', 1), "finite number"),
    ],
)
def test_an_unfit_baseline_is_refused_before_training(cli, made, tmp_path, spoil, told):
    (tmp_path / "baseline.json").write_text(spoil((made / "baseline.json").read_text()))
    assert told in cli(*gated(tmp_path, MODES[1]), status=2)
    assert not (tmp_path / "outputs").exists()


@pytest.mark.parametrize(
    ("spoil", "passed"),
    [
        (lambda result, baseline: None, True),
        (lambda result, baseline: result["metrics"].update(accuracy=1.0), True),
        (lambda result, baseline: result["history"][-1].update(loss=0.0), True),
        (lambda result, baseline: result["history"][-1].update(loss=9.0), False),
        (lambda result, baseline: result["metrics"].update(accuracy=float("nan")), False),
        (lambda result, baseline: result["history"][0].update(loss=None), False),
        (lambda result, baseline: result["metrics"].pop("accuracy"), False),
        (lambda result, baseline: [run.final.clear() for run in baseline.runs], False),
    ],
)
def test_only_sound_figures_pass(made, spoil, passed):
    result = copy.deepcopy(result_of(made / "sweep/0"))
    baseline = Baseline.read(made / "baseline.json")
    spoil(result, baseline)
    assert judge(result, baseline, Benchmark(mode="full_accuracy"))["passed"] is passed


@pytest.mark.parametrize(("factor", "passed"), [(0.901, True), (0.899, False)])
def test_the_limit_is_a_tenth_below_the_worst_seed(made, factor, passed):
    result, baseline = result_of(made / "sweep/0"), Baseline.read(made / "baseline.json")
    result["metrics"]["accuracy"] = factor * min(run.final["accuracy"] for run in baseline.runs)
    assert judge(result, baseline, Benchmark(mode="full_accuracy"))["passed"] is passed
