import copy
import json
import shutil
from xml.etree import ElementTree

import pytest
from harness import TINY_DEPTH, Command, outcome_of, result_of, wait_until
from PIL import Image

import expframe
from expframe.config.identity import with_values
from expframe.gate.baseline import Baseline
from expframe.gate.gate import judge
from expframe.runs.folder import RunFolder
from expframe.runs.stored_config import read_config

pytestmark = pytest.mark.long  # they share a baseline of six seeds

RECIPE = [
    *("experiment=demo_classification", "model.width=8", "train.epochs=2", "log.pictures=0"),
    "optimizer.lr=0.1",  # steady enough that one epoch tells a bug from noise on any processor
    *("dataset.train_samples=1536", "dataset.eval_samples=128", "train.batch_size=32"),
]
MODES = ["epoch_accuracy", "full_accuracy"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    """A folder with baseline.json, and the runs behind it in sweep/."""
    folder = tmp_path_factory.mktemp("baseline")
    words = ["baseline", "baseline.json", *RECIPE, "train.threads=1", "hydra.sweep.dir=sweep"]
    words += ["benchmark.seeds=6"]
    Command(words, folder).wait()
    return folder


def gated(made, mode):
    return [*RECIPE, f"benchmark={mode}", f"benchmark.file={made}/baseline.json"]


def verdict_on(made, result, baseline, **keys):
    keys = {f"benchmark.{key}": value for key, value in {"mode": MODES[1], **keys}.items()}
    return judge([result], baseline, with_values(read_config(RunFolder(made / "sweep/0")), keys))


def edited(made, folder, edit):
    content = json.loads((made / "baseline.json").read_text())
    edit(content)
    (folder / "baseline.json").write_text(json.dumps(content))


@pytest.mark.parametrize("mode", MODES)
def test_an_unchanged_run_passes_and_a_hundredth_of_the_rate_fails(cli, made, tmp_path, mode):
    # The gate takes the baseline's one shard and one thread, so the bits are the baseline's.
    output = cli(*gated(made, mode), "ranks=2", "benchmark.identical=true", "hydra.run.dir=same")
    assert "detects a drop of" in output
    assert "The gate passed" in output
    assert result_of(tmp_path / "same")["gate"]["identical"] is True
    history = result_of(tmp_path / "same")["history"]
    assert history == result_of(made / "sweep/0")["history"][: 1 if mode == MODES[0] else 2]

    for _ in range(2):  # the second time, the finished run is only judged
        output = cli(*gated(made, mode), "optimizer.lr=0.001", "hydra.run.dir=slow", status=3)
        assert "FAILED" in output
    verdict = result_of(tmp_path / "slow")["gate"]
    assert (verdict["passed"], verdict["identical"]) == (False, False)
    assert verdict["changed"] == {"optimizer.lr": [0.1, 0.001]}
    (failure,) = ElementTree.parse(tmp_path / "slow/gate.xml").iter("failure")
    assert "beyond the limit" in failure.get("message")
    assert "The traces part at step 1, the learning rate: it was" in output
    assert "| FAILED |" in (tmp_path / "slow/gate.md").read_text()
    assert Image.open(tmp_path / "slow/gate.png").size == (880, 320)


def test_a_harmless_change_passes_unless_the_bits_are_demanded(cli, made, tmp_path):
    words = [*gated(made, MODES[0]), "optimizer.lr=0.1001", "hydra.run.dir=run"]
    assert "The weights differ" in cli(*words)
    assert "benchmark.identical is set" in cli(*words, "benchmark.identical=true", status=3)
    assert "Set seed to one of" in cli(*words, "benchmark.identical=true", "seed=9", status=2)

    edited(made, tmp_path, lambda content: content["environment"].update(processor="Other"))
    assert "the processor was Other" in cli(*words, "benchmark.file=baseline.json")
    assert result_of(tmp_path / "run")["gate"]["identical"] is None


def test_one_failed_gate_fails_a_sweep_and_candidates_share_a_verdict(cli, made, tmp_path):
    words = [*gated(made, MODES[1]), "seed=10", "benchmark.candidates=2"]
    cli("-m", *words, "optimizer.lr=0.001,0.1", "hydra.sweep.dir=s", status=3)
    verdicts = [result_of(tmp_path / f"s/{n}")["gate"] for n in range(4)]
    assert [verdict["passed"] for verdict in verdicts] == [False, False, True, True]
    assert all(verdict["seeds"] == [10, 11] for verdict in verdicts)
    suites = ElementTree.parse(tmp_path / "s/gate.xml").getroot()
    assert [suite.get("failures") for suite in suites] == ["1", "0"]
    assert "test of 2 against 6 seeds" in cli(*words, "hydra.run.dir=s")


def doubtful(made, folder):
    """A baseline against which its own first seed is a standard deviation too poor."""

    def shift(content):
        first = content["runs"][0]["final"]
        for run, deviations in zip(content["runs"], [-1.3, -0.8, -0.3, 0.3, 0.8, 1.3], strict=True):
            run["weights_sha256"] = None
            run["final"] = first | {"loss": first["loss"] * 4 ** (deviations - 1)}
            run["final"]["accuracy"] -= 0.1

    edited(made, folder, shift)
    return [*gated(folder, MODES[1]), "train.threads=1"]


def test_a_doubtful_run_gets_more_seeds_and_survives_a_kill(cli, start, made, tmp_path):
    words = [*doubtful(made, tmp_path), "hydra.run.dir=run"]
    killed = start(*words)
    wait_until((tmp_path / "run/candidates/1/metrics.jsonl").exists)
    killed.kill_all()
    assert "gate" not in result_of(tmp_path / "run")
    output = cli("resume", "run")
    seeds = result_of(tmp_path / "run")["gate"]["seeds"]
    assert seeds in ([0, 1], [0, 1, 2, 3, 4])
    assert "means over the seeds 0, 1" in (tmp_path / "run/gate.md").read_text()
    for seed, folder in enumerate(["run", *(f"run/candidates/{n}" for n in seeds[1:])]):
        assert outcome_of(tmp_path / folder) == outcome_of(made / f"sweep/{seed}")
    assert "The gate is in doubt" in output
    assert "candidates" not in cli("runs", ".")
    assert "Training:" not in cli(*words)


def test_a_sweep_adds_seeds_to_the_jobs_in_doubt_alone(cli, made, tmp_path):
    words = [*gated(made, MODES[0]), "optimizer.lr=0.1,0.03", "hydra.sweep.dir=s"]
    cli("-m", *words, status=3)
    same, slow = (result_of(tmp_path / f"s/{n}")["gate"] for n in range(2))
    assert (same["passed"], same["seeds"]) == (True, [0])
    assert not (tmp_path / "s/0/candidates").exists()
    assert (slow["passed"], slow["seeds"][:2]) == (False, [0, 1])


def test_a_fault_in_evaluation_alone_fails_however_small(cli, made, tmp_path):
    gate = ["eval", made / "sweep/2", *gated(made, MODES[1])[len(RECIPE) :]]
    cli(*gate, "eval.batch_size=7", "train.channels_last=false")  # these only round otherwise
    dimmed = (
        "transforms.eval=[{_target_:faults.Dimmed},{_target_:expframe.data.transforms.Normalize}]"
    )
    cli(*gate, dimmed.replace("Dimmed", "Dimmed,factor:1"))
    output = cli(*gate, dimmed, "hydra.run.dir=dim", status=3)
    assert "the same weights give other predictions for" in output
    assert all(
        comparison["passed"] for comparison in result_of(tmp_path / "dim")["gate"]["comparisons"]
    )

    miscounted = "+callbacks.bug._target_=faults.Miscount"
    assert "the same predictions give another accuracy" in cli(*gate, miscounted, status=3)


def test_finished_runs_give_the_same_baseline(cli, made, tmp_path, unbroken):
    cli("baseline", "again.json", made / "sweep")
    assert (tmp_path / "again.json").read_text() == (made / "baseline.json").read_text()
    assert "Name one recipe" in cli("baseline", "b.json", made / "sweep", unbroken, status=2)
    shutil.copytree(made / "sweep/0", tmp_path / "copy")
    assert "hide the spread" in cli("baseline", "b.json", made / "sweep", "copy", status=2)


def test_another_protocol_is_refused(cli, tmp_path):
    cli(*TINY_DEPTH, "hydra.run.dir=run")
    cli("baseline", "baseline.json", "run")
    gate = ["eval", "run", "benchmark=full_accuracy", "benchmark.file=baseline.json"]
    assert "The weights are identical" in cli(*gate, "task.colormap=bone")
    assert "median_scaling: False -> True" in cli(*gate, "task.median_scaling=true", status=2)


def test_fixed_weights_can_be_gated(cli, made, unbroken):
    gate = ["benchmark=full_accuracy", f"benchmark.file={made}/baseline.json"]
    cli("eval", made / "sweep/1", *gate)
    assert "other data" in cli("eval", unbroken, *gate, status=2)
    cli("eval", unbroken, *gate, "dataset.eval_samples=128", "benchmark.margin=0.1", status=3)


def test_fixed_weights_have_no_first_epoch(cli, made):
    gate = gated(made, MODES[0])[len(RECIPE) :]
    assert "no first epoch" in cli("eval", made / "sweep/1", *gate, status=2)


def test_a_failed_gate_raises_in_python(made, tmp_path):
    words = [*gated(made, MODES[1]), "train.max_steps=2", f"hydra.run.dir={tmp_path}/run"]
    with pytest.raises(expframe.GateFailed, match="at epoch 1"):
        expframe.run(*words)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda text: "", "cut off"),
        (lambda text: text[:200], "cut off"),
        (lambda text: "[]", "expframe did not write it"),
        (lambda text: text.replace('"format": 2', '"format": 9', 1), "Upgrade expframe"),
        (lambda text: text.replace('"classification"', '"depth"', 1), "a baseline for depth"),
        (lambda text: json.dumps(json.loads(text) | {"runs": []}), "runs=[] is impossible"),
        (lambda text: text.replace('"loss": 1', '"loss": NaN, "x": 1', 1), "finite number"),
        (lambda text: text.replace('"predictions": "', '"predictions": "AAAA', 1), "cut off"),
        (lambda text: text.replace('"names": [', '"names": [], "x": [', 1), "names are missing"),
    ],
)
def test_an_unfit_baseline_is_refused_before_training(cli, made, tmp_path, spoil, message):
    (tmp_path / "baseline.json").write_text(spoil((made / "baseline.json").read_text()))
    assert message in cli(*gated(tmp_path, MODES[1]), status=2)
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
    assert verdict_on(made, result, baseline)["passed"] is passed


def test_a_clear_improvement_suggests_a_new_baseline(made):
    result, baseline = result_of(made / "sweep/0"), Baseline.read(made / "baseline.json")
    assert not any("better" in note for note in verdict_on(made, result, baseline)["notes"])
    result["history"][-1]["loss"] = 0.01
    assert any("better in loss" in note for note in verdict_on(made, result, baseline)["notes"])


def test_only_named_figures_are_tested_and_each_costs_power(made):
    result, baseline = result_of(made / "sweep/0"), Baseline.read(made / "baseline.json")

    def limits(**keys):
        comparisons = verdict_on(made, result, baseline, **keys)["comparisons"]
        return {c["name"]: c["limit"] for c in comparisons if c["limit"] is not None}

    usual, more = limits(), limits(metrics=["loss", "accuracy", "top5"])
    assert (sorted(usual), sorted(more)) == (["accuracy", "loss"], ["accuracy", "loss", "top5"])
    assert more["loss"] > usual["loss"]


@pytest.mark.parametrize(("factor", "passed"), [(0.901, True), (0.899, False)])
def test_a_margin_counts_from_the_worst_seed(made, factor, passed):
    result, baseline = result_of(made / "sweep/0"), Baseline.read(made / "baseline.json")
    result["metrics"]["accuracy"] = factor * min(run.final["accuracy"] for run in baseline.runs)
    assert verdict_on(made, result, baseline, margin=0.1)["passed"] is passed
