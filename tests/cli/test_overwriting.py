"""No command destroys what it did not write."""

import itertools
import shutil

import pytest
from harness import TINY, TINY_DEPTH, outcome_of, result_of, strike
from PIL import Image


def snapshot(folder, pattern="**/*"):
    return {path: path.read_bytes() for path in folder.glob(pattern) if path.is_file()}


def foreign_file(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix in (".png", ".jpg"):
        Image.new("RGB", (32, 32), "red").save(path)
    else:
        path.write_text("format: mine\nMy own notes.\n")
    return path


@pytest.mark.parametrize(
    ("words", "name"),
    [
        *((["report", "run", "--out", f"a.{e}"], f"a.{e}") for e in ("md", "html", "csv", "tex")),
        (["baseline", "a.json", "run"], "a.json"),
        (["check", *TINY, "--out", "a.png"], "a.png"),
        (["check", *TINY, "--out", "a.jpg"], "a.jpg"),
        (["check", *TINY, "hydra.run.dir=d"], "d/samples.png"),
        (["predict", "run", "photo.png", "--out", "d"], "d/predictions.json"),
        (["predict", "run", "photo.png", "--out", "d"], "d/photo.prediction.png"),
        (["export", "run"], "run/model.onnx"),
    ],
)
@pytest.mark.long
def test_a_verb_replaces_its_own_file_and_another_only_when_told(
    cli, unbroken, tmp_path, words, name
):
    shutil.copytree(unbroken, tmp_path / "run")
    foreign_file(tmp_path / "photo.png")
    file = foreign_file(tmp_path / name)
    before = snapshot(tmp_path)
    assert "add --overwrite" in cli(*words, status=2)
    assert snapshot(tmp_path) == before
    cli(*words, "--overwrite")
    assert file.read_bytes() != before[file]
    cli(*words)


def test_notes_that_quote_a_report_are_not_taken_for_one(cli, unbroken, tmp_path):
    for name in ("notes.md", "paper.tex"):
        cli("report", unbroken, "--out", name)
        (file := tmp_path / name).write_text(file.read_text() + "\nWe conclude that it works.\n")
        cli("report", unbroken, "--out", name, status=2)
        assert "We conclude" in file.read_text()


@pytest.mark.long
def test_a_run_or_sweep_does_not_start_among_foreign_files_of_its_names(cli, unbroken, tmp_path):
    names = ["config.yaml", "result.json", "model.safetensors", "model.onnx", "run.log", "gate.md"]
    names += ["checkpoints/mine.pt", "reports/val/coco_results.json", "start-1.diff"]
    cases = [([*TINY], "hydra.run.dir", name) for name in names]
    cases += [(["eval", unbroken], "hydra.run.dir", "metrics.jsonl")]
    cases += [(["script", "classification/distil", *TINY], "hydra.run.dir", "script.py")]
    cases += [(["-m", *TINY], "hydra.sweep.dir", name) for name in ("gate.xml", "sweep.json")]
    for number, (words, key, name) in enumerate(cases):
        content = foreign_file(tmp_path / str(number) / name).read_bytes()
        cli(*words, f"{key}={number}", status=2)
        assert (tmp_path / str(number) / name).read_bytes() == content

    readme = foreign_file(tmp_path / "plugin/README.md")
    cli("new", "plugin", status=2)
    assert "My own notes" in readme.read_text()
    assert "never overwrites" in cli(*TINY, "--overwrite", status=2)


def test_a_failed_first_try_is_cleared_without_the_users_files(cli, tmp_path):
    words = [*TINY, *strike(2, "fail"), "hydra.run.dir=run"]
    cli(*words, status=1)
    mine = ["checkpoints/pretrained.pt", "tensorboard/mine/events.out.tfevents.1.host.2.0"]
    files = [foreign_file(tmp_path / "run" / name) for name in mine]
    cli(*words)
    assert all(file.exists() for file in files)


def test_predict_keeps_ground_truth_and_renews_its_own_depth_maps(cli, tmp_path):
    for seed in (0, 1):
        cli(*TINY_DEPTH, "train.max_steps=1", f"seed={seed}", f"hydra.run.dir=run{seed}")
    foreign_file(tmp_path / "d/2.png")
    truth = foreign_file(tmp_path / "d/2.depth.png")
    before = snapshot(tmp_path / "d")
    assert "d/2.depth.png" in cli("predict", "run0", "d/2.png", "--out", "d", status=2)
    assert snapshot(tmp_path / "d") == before

    cli("predict", "run0", "d/2.png", "--out", "out")
    first = (predicted := tmp_path / "out/2.depth.png").read_bytes()
    cli("predict", "run1", "d/2.png", "--out", "out")
    assert predicted.read_bytes() != first
    shutil.copy(truth, predicted)  # the name is expframe's, and the content no longer
    cli("predict", "run1", "d/2.png", "--out", "out", status=2)


@pytest.mark.long
def test_export_with_overrides_leaves_the_runs_own_file(cli, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    cli("export", run)
    before = (run / "model.onnx").read_bytes()
    assert "--out" in cli("export", run, "transforms.size=48", status=2)
    cli("export", run, "transforms.size=48", "--out", "large.onnx")
    assert (run / "model.onnx").read_bytes() == before != (tmp_path / "large.onnx").read_bytes()


def check_subset(cli, unbroken, run, kept):
    """`kept` has patterns of the files that remain of a finished run."""
    run.mkdir()
    patterns = [*kept, *["identity.json"] * ("config.yaml" in kept)]  # without it, it is 0.1.0's
    for path in (path for pattern in patterns for path in unbroken.glob(pattern)):
        (target := run / path.relative_to(unbroken)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, target)
    foreign_file(run / "notes.md")
    precious = snapshot(run, "**/*.safetensors") | snapshot(run, "notes.md")
    precious |= snapshot(run, "checkpoints/*-00000010-*")

    is_usable = {"config.yaml", "model.safetensors"} <= set(kept)
    scored = run.with_name(f"{run.name}-scored")
    cli("eval", run, f"hydra.run.dir={scored}", status=0 if is_usable else 2)
    if is_usable:
        assert result_of(scored)["metrics"] == result_of(unbroken)["metrics"]
    output = cli("resume", run, status=None)
    assert "Traceback" not in output
    if "Weights: sha256" in output:
        assert outcome_of(run) == outcome_of(unbroken)
    assert {path: path.read_bytes() for path in precious} == precious


@pytest.mark.parametrize(
    "kept",
    [
        ["model.safetensors"],
        ["checkpoints/*.safetensors"],
        ["model.safetensors", "checkpoints/*-00000005-*"],
    ],
)
def test_weights_survive_what_was_removed_around_them(cli, unbroken, tmp_path, kept):
    check_subset(cli, unbroken, tmp_path / "run", ["config.yaml", *kept])


def test_a_resume_that_ends_on_other_weights_keeps_the_finished_ones(cli, unbroken, tmp_path):
    run = shutil.copytree(unbroken, tmp_path / "run")
    cli(*TINY, "seed=1", "train.max_steps=1", "hydra.run.dir=other")
    weights = (tmp_path / "other/model.safetensors").read_bytes()
    (run / "model.safetensors").write_bytes(weights)
    (run / "result.json").unlink()
    assert "would be lost" in cli("resume", run, status=2)
    assert (run / "model.safetensors").read_bytes() == weights


STATE = ["config.yaml", "result.json", "model.safetensors", "checkpoints/*.pt"]
STATE += ["checkpoints/*.safetensors"]
LOGS = ["metrics.jsonl", "tensorboard/*/*", "provenance.json", "run.log"]


def subsets(items):
    return [list(s) for size in range(len(items) + 1) for s in itertools.combinations(items, size)]


@pytest.mark.parametrize(
    "logs",
    [pytest.param(s, marks=pytest.mark.slow if s else pytest.mark.long) for s in subsets(LOGS)],
)
def test_every_subset_of_a_finished_run_is_safe_to_resume_and_score(cli, unbroken, tmp_path, logs):
    for number, state in enumerate(subsets(STATE)):
        check_subset(cli, unbroken, tmp_path / str(number), [*state, *logs])
