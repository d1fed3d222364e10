"""The examples of today's manual, and the frozen ones of each release."""

import re
import shlex
from pathlib import Path

import pytest
from harness import ROOT

RELEASES = sorted(file.parent for file in Path(__file__).parent.glob("*/examples.md"))


class Manual:
    def __init__(self, *pages):
        self.text = "\n".join(page.read_text() for page in pages)
        tested = r"<!-- tested: (\S+) -->\n```\w*\n(.*?)```"
        self.examples = dict(re.findall(tested, self.text, re.DOTALL))

    def blocks(self, language):
        return re.findall(rf"```{language}\n(.*?)```", self.text, re.DOTALL)

    def commands(self, name):
        return commands_in(self.examples[name])

    def save(self, folder, *names):
        for name in names:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(self.examples[name])


TODAY = Manual(ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md")))
RELEASED = {release.name: Manual(release / "examples.md") for release in RELEASES}


def commands_in(block):
    lines = block.replace("\\\n", " ").splitlines()
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("expframe ")]


def distinct_manuals(*names):
    """Today's, and each release's that words these examples otherwise: no text runs twice."""
    by_text = {}
    for version, manual in {"today": TODAY, **RELEASED}.items():
        if version == "today" or manual.examples.keys() >= set(names):
            text = tuple(manual.examples.get(name) for name in names)
            by_text.setdefault(text, (version, manual))
    return dict(by_text.values())


def for_each(manuals):
    return pytest.mark.parametrize("manual", manuals.values(), ids=manuals.keys())


def for_each_wording(*names):
    return for_each(distinct_manuals(*names))
