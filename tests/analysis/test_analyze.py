"""`expframe analyze` and its page."""

import csv
import json
import shutil
from contextlib import contextmanager

import numpy as np
import pytest
from harness import TINY, TINY_DENSE, TINY_DEPTH, TINY_DETECTION, TINY_SPARSE, result_of

from expframe.analysis.intervals import interval_of, resample

HOSTILE = ["<script>window.ran=1<", "=1+1", "<img src=x onerror=window.ran=1>"]
RECIPES = {
    "classification": (TINY, "Confusion matrix"),
    "detection": (TINY_DETECTION, "Types of error"),
    "depth": (TINY_DEPTH, "Error by distance"),
    "sparse": ([*TINY_SPARSE, "model=nearest_neighbour", "train.epochs=0"], "Matches by"),
    "dense": (TINY_DENSE, "Flow by displacement"),
}


def tables_of(file):
    tables = json.loads(file.read_text())["tables"]
    return {
        title: {row[0]: dict(zip(table["columns"], row, strict=True)) for row in table["rows"]}
        for title, table in tables.items()
    }


def samples_of(file):
    return list(csv.DictReader(file.read_text("utf-8-sig").splitlines()))


@contextmanager
def in_chromium(file):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, requests, errors = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.goto(file.as_uri())
        yield page
        assert page.evaluate("window.ran") is None
        browser.close()
    assert ([url for url in requests if not url.startswith(("file:", "data:"))], errors) == ([], [])


@pytest.mark.long
@pytest.mark.parametrize(("recipe", "own_table"), RECIPES.values(), ids=RECIPES)
def test_the_records_give_the_runs_metrics(cli, tmp_path, recipe, own_table):
    cli(*recipe, "hydra.run.dir=run")
    cli("analyze", "run")
    result, tables = result_of(tmp_path / "run"), tables_of(tmp_path / "run/analysis.json")
    assert {name: row["value"] for name, row in tables["Metrics"].items()} == result["metrics"]
    monitored = tables["Metrics"][result["monitor"]]
    assert monitored["low"] <= monitored["value"] <= monitored["high"]
    assert any(title.startswith(own_table) for title in tables)
    assert len(samples_of(tmp_path / "run/analysis.csv")) == result["eval_samples"]
    assert "data:image/jpeg" in (tmp_path / "run/analysis.html").read_text()


@pytest.mark.long
def test_clicking_through_the_page(cli, make_photos, tmp_path):
    photos = make_photos(classes=HOSTILE, train=12)
    mislabelled = photos / "val" / HOSTILE[0] / "stray.png"
    shutil.copy(make_photos("more", seed=1) / "val/dog/0.png", mislabelled)
    words = ["dataset=image_folder", "dataset.root=photos", "model=mlp", "transforms.size=8"]
    output = cli(*words, "train.epochs=8", "train.batch_size=6", "hydra.run.dir=run")
    assert f"Weakest classes by accuracy: {HOSTILE[0]} 0.8000" in output
    assert "stray.png" in cli("analyze", "run")
    labels = {row["label"] for row in samples_of(tmp_path / "run/analysis.csv")}
    assert labels == {HOSTILE[0], f"'{HOSTILE[1]}", HOSTILE[2]}
    assert str(tmp_path) not in (tmp_path / "run/analysis.html").read_text()
    with in_chromium(tmp_path / "run/analysis.html") as page:
        names = page.locator("figure b").all_inner_texts
        assert len(names()) == 13
        assert "stray.png" in names()[0]
        page.click("#best")
        assert "stray.png" in names()[-1]
        page.locator(".matrix button", has_text="1").click()
        assert len(names()) == 1
        assert f"predicted {HOSTILE[1]}" in page.inner_text("figure")
        assert page.evaluate("document.querySelector('figure img').naturalWidth") > 100
        page.click("#where")
        page.fill("#filter", "onerror")
        assert len(names()) == 4
        page.fill("#filter", "rank>0")
        assert len(names()) == 1
        page.fill("#filter", "")
        page.select_option("#sort", "sample")
        page.click("#reverse")
        assert names() == sorted(names(), reverse=True)


def test_two_runs_are_compared_on_the_same_draws(cli, train, unbroken, tmp_path):
    for name in ("a", "twin"):
        shutil.copytree(unbroken, tmp_path / name)
    assert "noise of the data" in " ".join(cli("analyze", "a", "twin").split())
    same = tables_of(tmp_path / "twin/comparison.json")["Metrics"]["accuracy"]
    assert (same["low"], same["high"], same["B is"]) == (0, 0, "within noise")

    other = train("b", "train.epochs=1", "dataset.eval_samples=20")
    assert "other samples" in cli("analyze", "a", "b", status=2)
    cli("analyze", "a", "b", "dataset.eval_samples=20", "--out", "both")
    row = tables_of(tmp_path / "both/comparison.json")["Metrics"]["accuracy"]
    assert row["A"] != row["B"] == result_of(other)["metrics"]["accuracy"]
    for sample in samples_of(tmp_path / "both/comparison.csv"):
        before, after = (float(sample[f"{side}: label probability"]) for side in "AB")
        assert float(sample["gain"]) == pytest.approx(after - before)


def test_a_users_task_gets_the_general_part(cli, tmp_path):
    (tmp_path / "own.py").write_text(
        "import expframe, torch\n"
        "class Line(torch.utils.data.Dataset):\n"
        "    def __init__(self, split): self.start = 100 * (split == 'train')\n"
        "    def __len__(self): return 12\n"
        "    def __getitem__(self, n):\n"
        "        return {'image': torch.ones(1) * (n + self.start), 'label': float(n)}\n"
        "class Fit(expframe.Task):\n"
        "    metrics = {'size': 'lower'}\n"
        "    def measure(self, prediction, sample): return {'size': sample['label']}\n"
        "def model(): return torch.nn.Linear(1, 1)\n"
        "def loss(output, batch, step): return output[:, 0] * 0\n"
    )
    words = ["task=custom", "task._target_=own.Fit", "model=custom", "model._target_=own.model"]
    words += ["dataset=custom", "dataset._target_=own.Line", "+loss.own._target_=own.loss"]
    cli(*words, "train.epochs=1", "hydra.run.dir=run")
    cli("analyze", "run")
    assert [float(row["size"]) for row in samples_of(tmp_path / "run/analysis.csv")] == [*range(12)]
    row = tables_of(tmp_path / "run/analysis.json")["Metrics"]["size"]
    assert (row["low"], row["high"]) == pytest.approx((3.21, 7.79), abs=0.35)  # Student's


def test_a_file_of_the_users_is_not_replaced(cli, unbroken, tmp_path):
    (tmp_path / "analysis.csv").write_text("mine")
    assert "--overwrite" in cli("analyze", unbroken, "--out", ".", status=2)
    assert (tmp_path / "analysis.csv").read_text() == "mine"


def right_or_wrong(rng):
    """Two classifiers that find the same samples hard, with accuracies of 0.80 and 0.85."""
    hardness, is_shared = rng.random(200), rng.random(200) < 0.7
    return 1.0 * (np.where(is_shared, hardness, rng.random(200)) < 0.85) - (hardness < 0.8), None


def skewed_errors(rng):
    return rng.lognormal(-0.125, 0.5, 50) * (0.05 + 0.1 * rng.normal(size=50)), None


def scenes(rng):
    groups = np.arange(100) // 5
    return 0.05 + rng.normal(size=20)[groups] + rng.normal(size=100), groups.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("simulate", [right_or_wrong, skewed_errors, scenes])
def test_paired_intervals_cover_the_truth(simulate):
    rng, covered = np.random.default_rng(0), []
    for _ in range(1000):
        gains, groups = simulate(rng)
        groups, gains = groups or range(len(gains)), gains.tolist()
        values = resample(lambda drawn: {"gain": sum(gains[n] for n in drawn) / len(drawn)}, groups)  # noqa: B023
        low, high = interval_of(values["gain"], len(set(groups)))
        covered.append(low <= 0.05 <= high)
    print(f"\n{simulate.__name__}: {np.mean(covered):.1%}")
    assert 0.93 <= np.mean(covered) <= 0.97
