import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
from harness import EXPFRAME, ROOT, TINY, outcome_of, strike
from PIL import Image
from walkthrough import follow


def test_every_package_is_listed_for_the_wheel():
    """An unlisted one imports in a checkout, and is silently left out of the wheel."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [path.parent.relative_to(ROOT / "src") for path in ROOT.glob("src/**/__init__.py")]
    assert set(listed) == {
        "expframe.conf",
        "expframe.experiments",
        *(".".join(folder.parts) for folder in folders),
    }


def pip(*words, python=sys.executable):
    command = [sys.executable, "-m", "pip", "--python", python, *map(str, words), "--no-deps", "-q"]
    subprocess.run(command, check=True)


def environment_with(folder, *requirements):
    """A new environment that borrows this one's dependencies, and not its expframe."""
    venv.create(folder)
    (own,) = folder.glob("lib/*/site-packages")
    (borrowed := folder / "borrowed").mkdir()
    for entry in Path(sysconfig.get_path("purelib")).iterdir():
        if "expframe" not in entry.name:
            (borrowed / entry.name).symlink_to(entry)
    (own / "borrowed.pth").write_text(str(borrowed))
    pip("install", *requirements, python=folder / "bin/python")
    return {"launcher": [str(folder / "bin/expframe")], "env": {"PYTHONPATH": ""}}


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from the source archive, so that both must be whole."""
    folder = tmp_path_factory.mktemp("dist")
    source = shutil.copytree(
        ROOT,
        folder / "source",
        ignore=shutil.ignore_patterns(".*", "*.egg-info", "outputs", "multirun", "build"),
    )
    build = f"from setuptools.build_meta import build_sdist; build_sdist({str(folder)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    pip("wheel", *folder.glob("*.tar.gz"), "--wheel-dir", folder)
    return next(folder.glob("*.whl"))


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_tutorial_works_from_an_installed_copy(tmp_path, tmp_path_factory, wheel, source):
    if source == "git" and not (ROOT / ".git").exists():
        pytest.skip("this is no clone")
    requirement = wheel if source == "wheel" else f"git+file://{ROOT}"
    environment_with(folder := tmp_path_factory.mktemp("venv"), requirement)
    outputs = follow(ROOT / "docs/tutorial.md", tmp_path, source == "git", folder / "bin")
    print(*(f"$ {line}\n{output}" for line, output in outputs), sep="\n")
    assert str(folder) in dict(outputs)["expframe explain optimizer.lr"]


@pytest.mark.long
def test_an_installed_copy_works_in_an_empty_folder(cli, tmp_path, tmp_path_factory, wheel):
    installed = environment_with(folder := tmp_path_factory.mktemp("venv"), wheel)
    assert list(folder.glob("lib/*/site-packages/expframe/py.typed"))
    assert "classification/distil" in cli("list", **installed)
    cli("-m", *TINY, "ranks=2", "seed=0,1,2", "hydra.sweep.dir=sweep", **installed)
    cli("baseline", "baseline.json", "sweep", **installed)
    gate = ["benchmark=full_accuracy", "benchmark.file=baseline.json", "benchmark.identical=true"]
    assert "The gate passed" in cli(*TINY, *gate, **installed)
    cli("report", "sweep", "--out", "report.html", **installed)


@pytest.mark.long
def test_a_new_plugin_keeps_the_promises(cli, tmp_path, tmp_path_factory, wheel):
    folder = tmp_path_factory.mktemp("venv")
    installed = environment_with(folder, wheel)
    cli("new", "my-task", **installed)
    assert "exists" in cli("new", "my-task", status=2, **installed)
    pip("install", tmp_path / "my-task", python=folder / "bin/python")
    assert "my_task\n  dataset=my_task" in cli("list", **installed)

    words = ["experiment=my_task", "dataset.samples=64", "train.shards=2", "train.threads=1"]
    cli(*words, "hydra.run.dir=one", **installed)
    with_faults = installed | {"env": {}}
    cli(*words, "ranks=2", *strike(6, "kill_run"), "hydra.run.dir=two", status=-9, **with_faults)
    cli("resume", "two", **with_faults)
    assert outcome_of(tmp_path / "two") == outcome_of(tmp_path / "one")
    Image.new("RGBA", (50, 40), "red").save(tmp_path / "photo.png")
    cli("predict", "one", "photo.png", "--out", "masks", **installed)
    assert Image.open(tmp_path / "masks/photo.mask.png").size == (50, 40)
    own_tests = [folder / "bin/python", "-m", "pytest", "-q", "-p", "no:xdist"]
    subprocess.run(own_tests, cwd=tmp_path / "my-task", check=True)


def test_the_shell_completes_groups_and_keys(cli):
    assert "complete -o nospace" in cli("-sc", "install=bash")
    for line, completed in {"model=res": "model=resnet9", "train.max_": "train.max_steps="}.items():
        assert completed in cli("-sc", "query=bash", env={"COMP_LINE": f"expframe {line}"})


@pytest.mark.long
def test_a_missing_extra_or_hub_says_what_to_do(cli):
    hidden = "import sys; sys.modules['onnxruntime'] = None; import expframe.__main__"
    output = cli("quantize=qat", launcher=[sys.executable, "-c", hidden], status=2)
    assert "pip install onnxruntime" in output
    words = ["model=timm", "model.name=resnet10t", "model.pretrained=true"]
    offline = {"launcher": [EXPFRAME], "env": {"HF_HUB_OFFLINE": "1"}}
    assert "give the weights' file as init.weights" in cli(*words, status=2, **offline)
