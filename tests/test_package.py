import tomllib

from harness import ROOT


def test_every_package_is_listed_for_the_wheel():
    """An unlisted one imports in a checkout, and is silently left out of the wheel."""
    listed = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["setuptools"]["packages"]
    folders = [path.parent.relative_to(ROOT / "src") for path in ROOT.glob("src/**/__init__.py")]
    assert set(listed) == {
        "expframe.conf",
        "expframe.experiments",
        *(".".join(folder.parts) for folder in folders),
    }
