import csv
import json
import shutil
import statistics
import sys

import pytest
import yaml
from harness import TINY, Command, result_of
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from scipy import stats

from expframe.runs.markup import markdown_table

RATES = [0.002, 0.05, 0.2]
HOSTILE = ["<script>window.ran=1</script>", "=1+1", "a_b & 5% |x|"]


@pytest.fixture(scope="module")
def sweep(tmp_path_factory):
    """Three rates with three seeds each, under names that a page or a spreadsheet might run."""
    folder = tmp_path_factory.mktemp("report")
    grid = [f"optimizer.lr={','.join(map(str, RATES))}", "seed=0,1,2", "log.pictures=2"]
    Command(["-m", *TINY, *grid, "hydra.sweep.dir=sweep"], folder).wait()
    for number in range(9):
        identity = json.loads((file := folder / f"sweep/{number}/identity.json").read_text())
        identity["config"]["model"]["label"] = HOSTILE[number // 3]
        file.write_text(json.dumps(identity))
        file.with_name("config.yaml").write_text(yaml.safe_dump(identity["config"]))
    return folder / "sweep"


def accuracies(sweep, rate):
    first = 3 * RATES.index(rate)
    return [result_of(sweep / str(n))["metrics"]["accuracy"] for n in range(first, first + 3)]


def verdict_rows(file):
    with file.open(encoding="utf-8-sig", newline="") as stream:
        return list(csv.DictReader(stream))


@pytest.mark.long
def test_the_figures_are_scipys(cli, sweep, tmp_path):
    cli("report", sweep, sweep / "0", "--out", "report.csv")
    best, *others = rows = verdict_rows(tmp_path / "report.csv")
    assert list(best)[:4] == ["task", "model.label", "optimizer.lr", "seeds"]
    assert {row["model.label"] for row in rows} == {HOSTILE[0], "'=1+1", HOSTILE[2]}
    assert float(best["accuracy"]) == max(float(row["accuracy"]) for row in rows)
    for row in others:
        values, bests = (accuracies(sweep, float(r["optimizer.lr"])) for r in (row, best))
        low, high = stats.ttest_ind(values, bests, equal_var=False).confidence_interval()
        names = ["seeds", "accuracy", "accuracy std", "from the best low", "from the best high"]
        expected = [3, statistics.mean(values), statistics.stdev(values), low, high]
        assert [float(row[name]) for name in names] == pytest.approx(expected)
        assert row["verdict"] == ("worse" if high < 0 else "within noise")
        assert float(row["time in seconds"]) > 0


@pytest.mark.long
def test_the_page_works_offline_in_chromium(cli, sweep, tmp_path):
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    shutil.copytree(sweep, tmp_path / "sweep")
    cli("baseline", "baseline.json", *(f"sweep/{n}" for n in (6, 7, 8)))
    cli("resume", "sweep/6", "benchmark=full_accuracy", "benchmark.file=baseline.json")
    cli("report", "sweep", "--out", "report.html")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium)
        page, requests, errors = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: errors.append(message.text))
        page.goto((tmp_path / "report.html").as_uri())

        def column(number):
            return page.locator("table").first.locator(f"td:nth-child({number})").all_inner_texts()

        page.get_by_role("button", name="optimizer.lr").click()
        assert (column(1), column(2)) == (HOSTILE, list(map(str, RATES)))
        page.get_by_role("button", name="optimizer.lr").click()
        assert column(2) == list(map(str, reversed(RATES)))
        assert page.evaluate("window.ran") is None
        widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
        assert len(widths) == 2 + 3 * 2  # the curves, and each setting's samples
        assert min(widths) > 100
        page.locator("summary").click()
        assert "one-sided test" in page.locator("details").inner_text()
        browser.close()
    assert ([url for url in requests if not url.startswith(("file:", "data:"))], errors) == ([], [])


def test_evaluations_join_their_run_and_problems_are_listed(cli, train, tmp_path):
    train("runs/a")
    cli("eval", "runs/a", "dataset.seed=5", "hydra.run.dir=runs/other")
    train("runs/b", "dataset.eval_samples=20")
    train("runs/c", "optimizer.lr=1e30", status=1)
    shutil.copytree(tmp_path / "runs/a", tmp_path / "runs/copy")
    shutil.copytree(tmp_path / "runs/a", tmp_path / "runs/damaged")
    (tmp_path / "runs/damaged/result.json").write_text("{")

    output = cli("report", "runs")
    assert "was scored on other data" in output
    assert "runs/copy repeats" in output
    assert "runs/damaged/result.json is cut off" in output
    assert "runs/c: failed: The" in output
    cli("report", "runs", "--out", "report.csv")
    first, second, third = verdict_rows(tmp_path / "report.csv")
    joined = result_of(tmp_path / "runs/other")["metrics"]["accuracy"]
    assert (first["seeds"], float(first["dataset.seed=5/accuracy"])) == ("1", joined)
    assert (second["verdict"], third["seeds"], third["failed"]) == ("not compared", "0", "1")


@pytest.mark.long
def test_markdown_and_latex_need_no_torch(cli, sweep, tmp_path):
    (hidden := tmp_path / "hidden").mkdir()
    (hidden / "torch.py").write_text("raise ImportError('torch is not installed')")
    without_torch = f"import sys; sys.path.insert(0, '{hidden}'); import expframe.__main__"
    for name in ("report.md", "report.tex", "report.html"):
        cli("report", sweep, "--out", name, launcher=[sys.executable, "-c", without_torch])
    assert r"a\_b \& 5\% \textbar{}x\textbar{} & 0.2 & 3 &" in (tmp_path / "report.tex").read_text()
    page = MarkdownIt().enable("table").render((tmp_path / "report.md").read_text())
    assert "<td>&lt;script&gt;window.ran=1&lt;/script&gt;</td>" in page
    assert ".html, .md" in cli("report", sweep, "--out", "report.pdf", status=2)
    assert "holds no run" in cli("report", tmp_path, status=2)


@given(st.text("ab_*`[]()<>|\\&#!~;: ", min_size=1).filter(str.strip))
def test_any_text_stays_text_in_markdown(text):
    tokens = MarkdownIt().enable(["table", "strikethrough"]).parse(markdown_table(["x"], [[text]]))
    (_, cell) = [token.children for token in tokens if token.type == "inline"]
    assert {part.type for part in cell} == {"text"}
    assert "".join(part.content for part in cell) == " ".join(text.split())


def test_mixed_runs_stay_readable_and_name_their_folders(cli, train, tmp_path):
    train("runs/plain")
    train("runs/other", "model.width=2", "optimizer=sgd", "transforms=photos", "transforms.size=16")
    lines = [line for line in cli("report", "runs").splitlines() if "runs/" in line]
    assert sorted(line.split()[-1] for line in lines) == ["runs/other", "runs/plain"]
    assert max(map(len, lines)) < 160
    cli("report", "runs", "--out", "all.csv")
    assert "transforms.train" in (tmp_path / "all.csv").read_text()
