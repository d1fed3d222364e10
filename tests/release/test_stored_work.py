"""What each release wrote, opened by today's verbs. The expected values are the release's own."""

import csv
import json
import os
import shutil
import sys
import tarfile
from pathlib import Path

import cv2
import numpy as np
import onnxruntime
import pytest
import torch
from harness import checkpoints_of, logged, outcome_of, result_of, tensorboard_of
from release.manuals import RELEASES
from safetensors.torch import load_file

TASKS = ["classification", "detection", "depth", "sparse", "dense"]
FINISHED = [*TASKS, "quantized", "script"]
# Its three seeds are too few for a limit that an accuracy could miss.
GATE = ["benchmark=full_accuracy", "benchmark.file=baseline.json", "benchmark.metrics=loss"]


def long(*names):
    return [pytest.param(name, marks=pytest.mark.long) for name in names]


def read_json(file):
    return json.loads(file.read_text())


@pytest.fixture(scope="session", params=RELEASES, ids=lambda release: release.name)
def stored(request, tmp_path_factory):
    """The release's files, which tests must not change."""
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(request.param / "work.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.fixture(autouse=True)
def work(stored, tmp_path, monkeypatch):
    """A copy of them as the working folder, on an account that has run nothing."""
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return shutil.copytree(stored, tmp_path, dirs_exist_ok=True)


@pytest.fixture(scope="session")
def commands(stored):
    """The command that wrote each folder."""
    return read_json(stored / "commands.json")


@pytest.fixture(scope="session")
def is_same_platform(stored):
    """Not asked of expframe, whose wrong answer would turn off the comparison of hashes."""
    (start,) = read_json(stored / "unbroken/provenance.json")["starts"]
    processor, _, rest = start["hardware"]["platform"].rpartition(" (")
    return (
        rest == f"{torch.backends.cpu.get_cpu_capability()}), torch {torch.__version__}"
        and f": {processor}\n" in Path("/proc/cpuinfo").read_text()
    )


@pytest.fixture(scope="session")
def approx(is_same_platform):
    """Another processor's rounding can move a sample or a match across a threshold."""
    tolerance = 1e-6 if is_same_platform else 0.04

    def approx(expected):
        """For nested JSON."""
        if isinstance(expected, dict):
            return {key: approx(item) for key, item in expected.items()}
        if isinstance(expected, list):
            return [approx(item) for item in expected]
        if isinstance(expected, float):
            return pytest.approx(expected, rel=tolerance, abs=tolerance)
        return expected

    return approx


def assert_not_trained_again(folder, original):
    assert result_of(folder)["id"] == result_of(original)["id"]
    assert outcome_of(folder) == outcome_of(original)
    # Training again would give the same bits, but not in the same time.
    assert result_of(folder)["samples_per_second"] == result_of(original)["samples_per_second"]
    for name in ("model.safetensors", "metrics.jsonl"):
        assert (folder / name).read_bytes() == (original / name).read_bytes()


def jobs_of(sweep):
    return sorted(path.name for path in sweep.glob("[0-9]*"))


@pytest.mark.parametrize("name", FINISHED)
def test_a_finished_run_is_not_trained_again(cli, work, stored, commands, name):
    cli("resume", name, *["--trust"] * (name == "script"))
    cli(*commands[name])
    assert_not_trained_again(work / name, stored / name)


@pytest.mark.parametrize("name", FINISHED)
def test_eval_gives_the_stored_metrics(cli, work, stored, approx, name):
    cli("eval", name, "hydra.run.dir=scored")
    scored, trained = result_of(work / "scored"), result_of(stored / name)
    for key in ("weights_sha256", "eval_samples"):
        assert scored[key] == trained[key]
    assert scored["data"]["val"] == trained["data"]["val"]
    # A quantised run's own metrics are its ONNX file's, and eval scores the simulated model.
    expected = trained["stages"].get("quantized", trained)["metrics"]
    assert {metric: scored["metrics"][metric] for metric in expected} == approx(expected)


@pytest.mark.parametrize("name", FINISHED)
def test_predict_gives_the_stored_predictions(cli, work, stored, approx, name):
    cli("predict", name, "a.png", "b.png", "--out", "out")
    expected = stored / "predictions" / name
    found, wanted = (read_json(folder / "predictions.json") for folder in (work / "out", expected))
    for row in found["predictions"]:
        row.pop("metres", None)  # a further file
    assert {key: found[key] for key in wanted} == approx(wanted)
    for file in expected.glob("*.flo"):
        flows = [cv2.readOpticalFlow(str(path)) for path in (work / "out" / file.name, file)]
        np.testing.assert_allclose(*flows, atol=0.01)
    for file in expected.glob("*.png"):
        maps = [cv2.imread(path, cv2.IMREAD_UNCHANGED) for path in (work / "out" / file.name, file)]
        np.testing.assert_allclose(*maps, atol=1)


@pytest.mark.parametrize("name", [TASKS[0], "quantized", *long(*TASKS[1:])])
def test_the_stored_onnx_file_passes_its_check(cli, work, stored, name):
    assert "matches the model" in cli("export", name, "--check")
    assert (work / name / "model.onnx").read_bytes() == (stored / name / "model.onnx").read_bytes()


@pytest.mark.parametrize(
    "name",
    [
        TASKS[0],
        *long("detection", "depth", "quantized"),
        *(pytest.param(n, marks=pytest.mark.slow) for n in ("sparse", "dense")),
    ],
)
def test_export_replaces_the_stored_file_with_an_equal_one(cli, work, stored, name):
    os.utime(file := work / name / "model.onnx", (0, 0))
    cli("export", name)
    assert file.stat().st_mtime > 0
    new, old = map(onnxruntime.InferenceSession, (file, stored / name / "model.onnx"))
    metadata = [session.get_modelmeta().custom_metadata_map for session in (new, old)]
    described = [json.loads(entries.pop("preprocessing")) for entries in metadata]
    assert metadata[0].keys() >= metadata[1].keys()
    for key in metadata[1].keys() - {"format", "features"}:
        assert metadata[0][key] == metadata[1][key]
    if name != "sparse":
        steps = [[step["_target_"] for step in entry["transforms"]] for entry in described]
        assert steps[0] == steps[1]
    rng, inputs = np.random.default_rng(0), {}
    for node in old.get_inputs():
        shape = [side if isinstance(side, int) else 30 for side in node.shape[1:]]
        dtype = bool if "bool" in node.type else np.float32
        inputs[node.name] = rng.random([2, *shape]).astype(dtype)
    names = [node.name for node in old.get_outputs()]
    for found, wanted in zip(new.run(names, inputs), old.run(names, inputs), strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-3, atol=1e-3)


@pytest.mark.long
def test_a_scripts_run_is_exported(cli):
    cli("export", "script")
    assert "matches the model" in cli("export", "script", "--check")


def test_init_weights_starts_from_the_stored_weights(cli, work, stored, commands, approx):
    words = ["init.weights=classification", "train.max_steps=1", "seed=5", "hydra.run.dir=tuned"]
    cli(*commands["classification"], *words)
    start = torch.load(checkpoints_of(work / "tuned")[0])["model"]
    weights = load_file(stored / "classification/model.safetensors")
    torch.testing.assert_close(dict(start), weights, rtol=0, atol=0)
    expected = result_of(stored / "classification")["metrics"]
    assert result_of(work / "tuned")["initial_metrics"] == approx(expected)


@pytest.mark.parametrize("by_resume", [True, False], ids=["resume", "same-command"])
@pytest.mark.parametrize(("name", "job"), [("killed", "killed"), ("sweep", "sweep/1")])
def test_a_killed_run_goes_on_with_its_transforms(
    cli, work, stored, commands, name, job, by_resume
):
    cli(*(["resume", name] if by_resume else commands[name]))
    run, unbroken = work / job, stored / "unbroken"
    assert "Resuming after step 16" in (run / "run.log").read_text()
    assert result_of(run)["exact"] is False  # the arithmetic is of a later revision
    losses = [
        [epoch["loss"] for epoch in outcome_of(folder)["history"]] for folder in (run, unbroken)
    ]
    assert losses[0] == pytest.approx(losses[1], rel=0.05)
    assert "torchvision.transforms.ToTensor" in (run / "config.yaml").read_text()
    steps = [line["step"] for line in logged(unbroken) if "loss" in line]
    assert [line["step"] for line in logged(run) if "loss" in line] == steps
    assert [event.step for event in tensorboard_of(run).Scalars("loss")] == steps
    if name == "sweep":
        assert jobs_of(work / name) == ["0", "1"]
        assert_not_trained_again(work / "sweep/0", stored / "sweep/0")


@pytest.mark.long
def test_a_study_is_repeated_without_new_trials_and_then_extended(cli, work, stored, commands):
    cli("resume", "study", "--trust")
    cli(*commands["study"])
    assert jobs_of(work / "study") == ["0", "1"]
    cli("resume", "study", "hydra.sweeper.n_trials=3", "--trust")
    assert jobs_of(work / "study") == ["0", "1", "2"]
    for job in ("study/0", "study/1"):
        assert_not_trained_again(work / job, stored / job)
    # A sampler that had forgotten its trials would propose the first one again.
    assert len({outcome_of(work / "study" / job)["weights_sha256"] for job in "012"}) == 3


def test_the_report_has_the_stored_figures(cli, work, stored):
    cli("report", *FINISHED, "study", "seeds", "--out", "new.csv")
    with (work / "new.csv").open() as new, (stored / "report.csv").open() as old:
        for found, wanted in zip(csv.DictReader(new), csv.DictReader(old), strict=True):
            if found["verdict"] == "not compared":  # the release called a lone row the best
                wanted |= {"verdict": "not compared", "from the best": ""}
            assert found.items() >= wanted.items()
    cli("report", "classification", "--out", "report.html")
    assert "data:image/png" in (work / "report.html").read_text()


def test_a_baseline_is_written_again_from_the_stored_seeds(cli, work, stored, commands):
    cli("baseline", "from-runs.json", "seeds")
    cli(*commands["seeds"])
    assert jobs_of(work / "seeds") == ["0", "1", "2"]
    for job in "012":
        assert_not_trained_again(work / "seeds" / job, stored / "seeds" / job)
    for file in ("from-runs.json", "baseline.json"):
        assert read_json(work / file)["runs"] == read_json(stored / "baseline.json")["runs"]


def test_the_gate_lists_only_real_changes(cli, work, commands):
    def changes(folder):
        """Beside those of the built-in transforms, which are no longer torchvision's."""
        changed = result_of(work / folder)["gate"]["changed"]
        return {key: pair for key, pair in changed.items() if not key.startswith("transforms.")}

    cli(*commands["classification"], *GATE, "hydra.run.dir=same")
    assert (result_of(work / "same")["gate"]["passed"], changes("same")) == (True, {})
    cli("eval", "classification", *GATE[:2], "hydra.run.dir=scored")
    assert result_of(work / "scored")["gate"]["passed"]
    # A list that is always empty would pass above.
    heavier = ["loss.cross_entropy.weight=2", "hydra.run.dir=changed"]
    cli(*commands["classification"], *GATE, *heavier, status=3)
    assert changes("changed") == {"loss.cross_entropy.weight": [1, 2]}


@pytest.mark.long
def test_the_plugin_that_new_wrote_still_trains(cli, work):
    """Its task is the manual's. These two files are what installing it would add."""
    (metadata := work / "segments/src/segments-0.1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: segments\nVersion: 0.1.0\n")
    (metadata / "entry_points.txt").write_text("[expframe.plugins]\nsegments = segments:plugin\n")
    words = ["experiment=segments", "dataset.samples=64", "train.threads=1", "hydra.run.dir=run"]
    path = {"PYTHONPATH": str(metadata.parent)}
    cli(*words, launcher=[sys.executable, "-m", "expframe"], env=path)
    result = result_of(work / "run")
    assert result["history"][-1]["loss"] < result["history"][0]["loss"]
    assert list(result["metrics"]) == ["mean_iou", "pixel_accuracy"]


def test_a_stored_run_is_forked(cli, work, stored):
    parent = result_of(stored / "unbroken")
    cli("fork", "unbroken", f"train.epochs={len(parent['history']) + 1}", "hydra.run.dir=longer")
    *inherited, own = result_of(work / "longer")["history"]
    assert inherited == parent["history"]
    assert own["loss"] < parent["history"][0]["loss"]
