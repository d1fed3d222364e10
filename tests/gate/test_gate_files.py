"""Baselines of speed, and NVIDIA's files."""

import json

import pytest
from harness import TINY, TINY_DETECTION, Command, result_of

import expframe
from expframe.gate.baseline import Baseline
from expframe.gate.gate import judge

TIMED = [*TINY, "benchmark=performance", "benchmark.warmup=1", "benchmark.steps=4"]
FIGURES = ["train_samples_per_second", "inference_samples_per_second", "peak_memory_mb"]


@pytest.fixture(scope="module")
def timed(tmp_path_factory):
    """A folder with speed.json, for one and for two ranks."""
    folder = tmp_path_factory.mktemp("speed")
    words = ["baseline", "speed.json", *TIMED, "ranks=1,2", "benchmark.seeds=1"]
    Command([*words, "hydra.sweep.dir=sweep"], folder).wait()
    return folder


@pytest.fixture
def nvidia(real_data):
    return real_data / "baselines" / "nvidia-ssd"


@pytest.mark.parametrize("ranks", [1, 2])
def test_speed_is_samples_a_second_over_all_ranks(cli, tmp_path, ranks):
    """Each sample sleeps for 10 ms, so a rank manages a little under 100 a second."""
    slow = [f"transforms.{purpose}=[{{_target_:faults.Sleepy}}]" for purpose in ("train", "eval")]
    cli(*TIMED, *slow, "train.workers=0", f"ranks={ranks}", "hydra.run.dir=run")
    result = result_of(tmp_path / "run")
    assert (list(result["metrics"]), result["steps"]) == (FIGURES, 5)
    for name in FIGURES[:2]:
        for speed in (result["metrics"][name], *result["quartiles"][name]):
            assert 30 * ranks < speed < 105 * ranks


def test_a_baseline_of_speed_has_a_run_for_each_number_of_ranks(timed):
    cells = [(run.ranks, run.batch_size) for run in Baseline.read(timed / "speed.json").runs]
    assert cells == [(1, 24), (2, 24)]


def test_speed_is_judged_only_where_it_can_be_compared(cli, timed, tmp_path):
    content = json.loads((timed / "speed.json").read_text())
    content["environment"]["processor"] = "Other"
    content["runs"][0]["final"] = dict(zip(FIGURES, [1e9, 1e-3, 1e9], strict=True))
    (tmp_path / "speed.json").write_text(json.dumps(content))
    gate = [*TIMED, "benchmark.file=speed.json", "hydra.run.dir=run"]
    assert "was timed on Other" in cli(*gate, status=2)
    assert "ranks=2 train.batch_size=24" in cli(*gate, "train.batch_size=8", status=2)
    assert "Use benchmark=performance" in cli(*gate, "benchmark=full_accuracy", status=2)
    cli(*gate, "benchmark.other_machine=true", status=3)
    assert "train.workers: auto -> 1" in cli(*gate, "train.workers=1", status=2)
    (failure,) = result_of(tmp_path / "run")["gate"]["failures"]
    assert failure.startswith("train_samples_per_second is")


@pytest.mark.parametrize(("slowdown", "passed"), [(1.08, True), (1.25, False)])
def test_a_steady_machine_allows_a_tenth(timed, slowdown, passed):
    baseline, result = Baseline.read(timed / "speed.json"), result_of(timed / "sweep/0")
    baseline.runs *= 5
    result["metrics"][FIGURES[0]] /= slowdown
    assert judge([result], baseline, expframe.compose(*TIMED))["passed"] is passed


def test_all_of_nvidias_files_load(nvidia):
    baselines = {file.name: Baseline.read(file) for file in nvidia.glob("*/*.json")}
    assert sorted(b.kind for b in baselines.values()) == 4 * ["accuracy"] + 10 * ["speed"]
    (run,) = baselines["SSD300_pytorch_18.08_fp16_full_run_acc_baseline.json"].runs
    assert (len(run.epochs), sum("loss" not in epoch for epoch in run.epochs)) == (65, 13)
    assert run.final == pytest.approx({"ap": 0.252795, "loss": 3.182}, rel=1e-3)
    runs = baselines["SSD300_pytorch_19.01_training_fp16.json"].runs
    cells = {(run.ranks, run.batch_size): run.final[FIGURES[0]] for run in runs}
    assert (cells[1, 32], cells[4, 64]) == pytest.approx((204.25, 701.37), rel=1e-4)


@pytest.mark.parametrize(
    ("epochs", "ap", "loss", "passed"),
    [(65, 0.91, 1.09, True), (65, 0.89, 1, False), (2, 1, 1.11, False), (3, 1, 9, True)],
)
def test_nvidias_curve_is_judged_at_the_last_shared_epoch(nvidia, epochs, ap, loss, passed):
    (file,) = nvidia.glob("*/*fp16_full*")
    curves = json.loads(file.read_text())["metrics"]  # the third loss is a placeholder
    history = [
        {"loss": epoch_loss * loss, "metrics": {"ap": epoch_ap * ap}}
        for epoch_loss, epoch_ap in zip(curves["train.loss"], curves["val.acc"], strict=True)
    ][:epochs]
    result = {"seed": 0, "monitor": "ap", "directions": {"ap": "higher"}, "eval_samples": 5000}
    result |= {"history": history, "metrics": history[-1]["metrics"]}
    config = expframe.compose(
        "model=ssd300", "dataset=coco", "benchmark=full_accuracy", f"benchmark.file={file}"
    )
    assert judge([result], Baseline.read(file), config)["passed"] is passed


def test_nvidias_one_epoch_check_can_fail(cli, nvidia):
    (file,) = nvidia.glob("*/*fp32_1epoch*")
    output = cli(*TINY_DETECTION, "benchmark=epoch_accuracy", f"benchmark.file={file}", status=3)
    assert "a fixed margin of 10%" in output
    assert "no fingerprint" in output
    assert "ap at epoch 1" in output
    (file,) = nvidia.glob("*/*19.01_training_fp32*")
    gate = ["benchmark=performance", f"benchmark.file={file}"]
    assert "timed on another machine" in cli(*TINY_DETECTION, *gate, status=2)


@pytest.mark.parametrize("loss", ["null", "NaN", "Infinity", '"n/a"'])
def test_a_loss_that_is_no_number_is_no_placeholder(tmp_path, loss):
    metrics = f'{{"train.loss": [{loss}], "val.acc": [0.1]}}'
    (tmp_path / "b.json").write_text(f'{{"metric_keys": [], "metrics": {metrics}}}')
    with pytest.raises(expframe.InputError, match=r"b\.json"):
        Baseline.read(tmp_path / "b.json")
