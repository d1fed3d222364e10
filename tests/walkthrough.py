"""Follows a page of the manual as a reader would: saves its files and runs its commands."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from harness import ROOT, Command

from expframe.cli.verbs import VERBS

PAGES = [ROOT / "docs/tutorial.md", *sorted(ROOT.glob("docs/guides/*.md"))]
_BLOCK = re.compile(r"(?:<!-- tested: (\S+) -->\n)?```(\w+)\n(.*?)```", re.DOTALL)
_SHORTER = ["train.max_steps=4", "log.pictures=0", "eval.at_start=false"]


def follow(page, folder, shorten, programs=None):
    """Each command with its output. `programs` is the bin/ of an installed copy to use."""
    path = f"{programs or Path(sys.executable).parent}:{os.environ['PATH']}"
    variables, outputs = {"PATH": path, "PYTHONPATH": ""}, []
    for name, language, text in _BLOCK.findall(page.read_text()):
        if name.endswith((".py", ".yaml")):
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(text)
        for line in text.replace("\\\n", " ").splitlines() if language == "sh" else []:
            program, *words = shlex.split(line, comments=True)
            if program == "export":
                variables.update(word.split("=") for word in words)
                continue
            words += _shortening([program, *words]) if shorten else []
            launcher = None if program == "expframe" and not programs else ["env", program]
            status = int(stated[1]) if (stated := re.search(r"# exits with (\d)", line)) else 0
            # After four steps, a verdict on accuracy means nothing.
            is_open = shorten and "benchmark=full_accuracy" in words
            done = Command(words, folder, variables, launcher).wait(None, timeout=900)
            assert done.status in ((0, 3) if is_open else (status,)), f"{line}\n{done.output}"
            outputs.append((line, done.output))
    return outputs


def _shortening(words):
    if "expframe" not in words:
        return []
    verb, *rest = words[words.index("expframe") + 1 :]
    if verb == "baseline":
        return [*_SHORTER, "benchmark.seeds=2"] * any("=" in word for word in rest)
    is_gated = "benchmark=full_accuracy" in words
    return [] if verb in VERBS else _SHORTER + ["benchmark.candidates=1"] * is_gated


def make_history(folder):
    """A repository of three commits, whose first is tagged v1.0."""

    def git(*words):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        subprocess.run(["git", *identity, *words], cwd=folder, check=True, capture_output=True)

    git("init")
    for message in ("Begin", "Change nothing", "Change nothing again"):
        git("commit", "--allow-empty", "-m", message)
    git("tag", "v1.0", "HEAD~2")
