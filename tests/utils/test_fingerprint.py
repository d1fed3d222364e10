"""Live objects that compute differently have different fingerprints."""

import itertools
import os
import subprocess
import sys
from types import ModuleType

import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from expframe.utils.fingerprint import fingerprint

LAYERS = st.lists(st.sampled_from([nn.ReLU, nn.SiLU, nn.Tanh]), max_size=4)
VALUES = st.recursive(
    st.integers(0, 2) | st.text("a,", max_size=2), lambda v: st.lists(v, max_size=3)
)


@given(LAYERS, LAYERS)
def test_layers(first, second):
    one, other = (nn.Sequential(*(kind() for kind in kinds)) for kinds in (first, second))
    assert (fingerprint(one) == fingerprint(other.eval())) == (first == second)


def test_layers_that_come_again():
    orders = [(nn.ReLU, nn.SiLU, last) for last in (nn.ReLU, nn.SiLU)]
    assert len({fingerprint([kind() for kind in kinds]) for kinds in orders}) == 2


@given(VALUES, VALUES)
def test_nested_values(first, second):
    assert (fingerprint(first) == fingerprint(second)) == (first == second)


@pytest.mark.parametrize(
    "code",
    [
        "import settings; settings.SCALE = {}\ndef f(): return settings.SCALE",
        "import functools\n@functools.lru_cache\ndef g(): return {}\ndef f(): return g()",
        "import torch\n@torch.no_grad()\ndef f(): return {}",
        "import functools\nf = functools.partial(round, ndigits={})",
        "def make(n): return lambda: n\nf = make({})",
        "import argparse\nargs = argparse.Namespace(n={})\ndef f(): return [args.n for _ in 'a']",
        "class Base:\n  @property\n  def n(self): return {}\nclass Mine(Base): pass\nf = Mine()",
        "def g(): return hooks, {}\ndef f(): return hooks\nhooks = {{f, g}}",
    ],
)
def test_what_a_function_reads(code, monkeypatch):
    (module := ModuleType("settings")).__file__ = __file__
    monkeypatch.setitem(sys.modules, "settings", module)
    found = []
    for number in (1, 2, 1):
        exec(code.format(number), cell := {"__name__": "__main__"})
        found.append(fingerprint(cell["f"]))
    assert found[0] == found[2] != found[1]


@pytest.mark.long
def test_a_package_of_another_environment_is_known_by_its_names(tmp_path):
    found = {}
    for folder, number in itertools.product(["site-packages", "project"], [1, 22]):
        (tmp_path / folder).mkdir(exist_ok=True)
        (tmp_path / folder / "library.py").write_text(f"def f(): return {number}")
        code = "import library, expframe.utils.fingerprint as f; print(f.fingerprint(library.f))"
        environment = os.environ | {"PYTHONPATH": str(tmp_path / folder)}
        output = subprocess.check_output([sys.executable, "-c", code], env=environment)
        found.setdefault(folder, set()).add(output)
    assert {folder: len(own) for folder, own in found.items()} == {"site-packages": 1, "project": 2}


def test_a_graph_whose_nodes_keep_their_neighbours_in_sets():
    class Node:
        pass

    def complete_graph(names):
        nodes = [Node() for _ in names]
        for node, name in zip(nodes, names, strict=True):
            node.name, node.neighbours = name, set(nodes) - {node}
        return set(nodes)

    forward, backward, other = map(complete_graph, [range(30), range(30)[::-1], range(1, 31)])
    assert fingerprint(forward) == fingerprint(backward) != fingerprint(other)


@pytest.mark.parametrize("container", [list, set])
def test_the_bytes_of_listed_files(tmp_path, container):
    found = set()
    for text in "ab":
        (tmp_path / "1.png").write_text(text)
        found.add(fingerprint(container([(str(tmp_path / "1.png"), 0)]), with_files=True))
    assert len(found) == 2
