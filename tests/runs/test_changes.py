"""The manual's table of what each verb does once something has changed."""

import json
import shutil
import signal

import pytest
from harness import ROOT, Command, result_of, strike
from projects import BUG, NET, ON_PHOTOS, write_project

RECIPE = [*ON_PHOTOS, "model._target_=mine.Net"]
GATE = ["benchmark=full_accuracy", "benchmark.file=base.json", "benchmark.identical=true"]
FINISHED = ["run", "gate", "seeds/0"]


def table_from_manual():
    text = (ROOT / "docs/runs.md").read_text().partition("<!-- tested: changes -->\n")[2]
    lines = text.partition("\n\n")[0].splitlines()
    (_, *uses), _, *rows = ([cell.strip(" `") for cell in line.split("|")[1:-1]] for line in lines)
    return {change: dict(zip(uses, cells, strict=True)) for change, *cells in rows}


def flip_a_pixel(file):
    content = bytearray(file.read_bytes())
    content[-30] ^= 0x40
    file.write_bytes(content)


def edit_configs(project):
    for run in [*FINISHED, "killed"]:
        file = project / run / "config.yaml"
        file.write_text(file.read_text().replace("lr: 0.001", "lr: 0.5"))


CHANGES = {
    "your code": lambda p: (p / "mine.py").write_text(NET + BUG),
    "a file's bytes": lambda p: flip_a_pixel(p / "photos/val/cat/cat0.bmp"),
    "a label": lambda p: (p / "photos/val/cat/cat7.bmp").rename(p / "photos/val/dog/cat7.bmp"),
    "model.safetensors": lambda p: [flip_a_pixel(p / r / "model.safetensors") for r in FINISHED],
    "config.yaml": edit_configs,
    "the data's place": lambda p: (p / "photos").rename(p / "moved"),
    "a file that it never imported": lambda p: (p / "other.py").write_text("edited = True"),
}


def commands(root):
    return {
        "The same command": [*RECIPE, *root, "hydra.run.dir=run"],
        "The gate": [*RECIPE, *GATE, *root, "hydra.run.dir=gate"],
        "A sweep": ["resume", "seeds", *root],
        "resume": ["resume", "killed", *root],
        "eval": ["eval", "run", *root, "hydra.run.dir=scored"],
        "predict": ["predict", "run", "a.bmp", "--out", "found"],
        "export": ["export", "run", *root],
        "baseline": ["baseline", "again.json", "seeds"],
        "report": ["report", "run", "seeds"],
    }


@pytest.fixture(scope="module")
def untouched(tmp_path_factory):
    """The project's folder, a copy to restore it from, and its report."""
    write_project(project := tmp_path_factory.mktemp("project"))
    (project / "other.py").write_text("edited = False")
    shutil.copy(project / "photos/val/dog/dog0.bmp", project / "a.bmp")
    seeds = ["benchmark.seeds=2", "launch.jobs=1", "hydra.sweep.dir=seeds"]
    Command(["baseline", "base.json", *RECIPE, *seeds], project).wait()
    for use in ("The same command", "The gate"):
        Command(commands([])[use], project).wait()
    killed = [*RECIPE, *strike(3, "kill_run"), "hydra.run.dir=killed"]
    Command(killed, project).wait(-signal.SIGKILL)
    report = Command(commands([])["report"], project).wait().output
    return project, shutil.copytree(project, project.with_name("copy")), report


@pytest.fixture
def project(untouched):
    shutil.rmtree(untouched[0])
    return shutil.copytree(untouched[1], untouched[0])


@pytest.mark.long
@pytest.mark.parametrize("change", CHANGES)
def test_each_use_of_stored_work_does_what_the_manual_says(project, untouched, change):
    CHANGES[change](project)
    words = commands(["dataset.root=moved"] * (project / "moved").exists())
    assert table_from_manual().keys() == CHANGES.keys()
    outcomes = table_from_manual()[change]
    assert outcomes.keys() == words.keys()
    for use, outcome in outcomes.items():
        output = (
            Command(words[use], project)
            .wait({"refused": 2, "runs": 0, "as recorded": 0}[outcome])
            .output
        )
        assert "Traceback" not in output
        assert "epoch 2/2" not in output or (use, outcome) == ("resume", "runs")
        if change == "your code" and outcome == "refused":
            assert "mine.py" in output
    assert output == untouched[2]
    assert (project / "again.json").read_text() == (project / "base.json").read_text()
    for run in FINISHED:
        assert result_of(project / run) == result_of(untouched[1] / run)

    if outcomes["resume"] == "runs":
        assert result_of(project / "killed")["exact"] is True
        assert result_of(project / "killed")["metrics"] == result_of(project / "run")["metrics"]
    if outcomes["eval"] == "runs":
        edited = [str(project / "mine.py")] * (change == "your code")
        assert result_of(project / "scored").get("edited_code", []) == edited
        assert json.loads((project / "found/predictor.json").read_text())["edited_code"] == edited
        if edited:  # the bug leaves only the bias
            assert result_of(project / "scored")["metrics"]["accuracy"] == 0.5


def test_an_accepted_edit_ends_exactness_and_is_not_pooled(project):
    def run(*words, status=0):
        return Command(words, project).wait(status).output

    (project / "mine.py").write_text(NET + "# mended\n")
    assert "code.accept_change=true" in run("resume", "killed", status=2)
    run("resume", "killed", "code.accept_change=true")
    assert result_of(project / "killed")["exact"] is False
    assert "accept_change: true" not in (project / "killed/config.yaml").read_text()

    run(*RECIPE, "seed=5", "hydra.run.dir=later")
    assert "mine.py" in run("baseline", "mixed.json", "seeds", "later", status=2)
    run("report", "seeds", "later", "--out", "report.csv")
    header, *rows = (line.split(",") for line in (project / "report.csv").read_text().splitlines())
    assert header[1:3] == ["the code in mine.py", "seeds"]
    assert sorted(row[2] for row in rows) == ["1", "2"]


def test_a_gate_notices_other_bytes_and_other_initial_weights(project):
    scoring = ["eval", "run", "hydra.run.dir=scored"]
    Command(scoring, project).wait()
    for name in ("model.safetensors", "result.json"):
        shutil.copy(project / "seeds/1" / name, project / "run")
    assert "the initial weights" in Command(scoring, project).wait(2).output
    CHANGES["a file's bytes"](project)
    output = Command([*RECIPE, *GATE, "hydra.run.dir=fresh"], project).wait(2).output
    assert "was measured on other data (val)" in output


def test_a_finished_gate_is_not_passed_again_without_its_code(project):
    (project / "mine.py").unlink()
    assert "mine.py" in Command(commands([])["The gate"], project).wait(2).output


def test_a_finished_script_with_data_of_its_own_is_not_taken_as_current(cli, tmp_path):
    write_project(tmp_path)
    (tmp_path / "experiments/mine").mkdir(parents=True)
    (tmp_path / "experiments/mine/own.py").write_text(
        "import torch\n"
        "class Own(list):\n"
        "    classes = ['cat', 'dog']\n"
        "def run(settings):\n"
        "    from PIL import Image\n"
        "    own = Own((Image.new('RGB', (8, 8), n), n % 2) for n in range(4))\n"
        "    settings.fit('only', settings.build_model(), validation=own)\n"
    )
    words = ["script", "mine/own", *ON_PHOTOS, "hydra.run.dir=run"]
    cli(*words)
    assert "the script builds its own" in cli(*words, status=2)
    assert "is complete" in cli(*words, "data.accept_change=true")
