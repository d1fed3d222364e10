"""Every key, choice, verb and public name has an entry, in the manual and on the command line."""

import pkgutil
import re
import runpy
import shlex

import pytest
from harness import ROOT

import expframe
from expframe.cli.arguments import parse_arguments
from expframe.cli.verbs import TRAIN, VERBS
from expframe.config.catalog import Catalog
from expframe.config.meanings import description_of
from expframe.utils.nested import flatten

CATALOG = Catalog()


@pytest.fixture(scope="module")
def generator():
    return runpy.run_path(str(ROOT / "docs/generate.py"))


@pytest.fixture(scope="module")
def pages(generator):
    return generator["pages"]()


def test_the_pages_are_current(pages):
    written = {file.name: file.read_text() for file in ROOT.glob("docs/reference/*.md")}
    assert written == pages, "run `make docs`"


def test_every_key_has_a_meaning(pages):
    rows = [row for text in pages.values() for row in re.findall(r"(?m)^\| `.*\|.*\|.*\|$", text)]
    assert len(rows) > 600
    assert [row for row in rows if row.endswith("|  |")] == []


@pytest.mark.parametrize("task", ["classification", "detection", "depth", "sparse", "dense"])
def test_every_key_of_a_composed_config_is_in_the_reference(pages, task):
    text, config = "".join(pages.values()), expframe.compose(f"experiment=demo_{task}")
    in_general = re.compile(r".*\._target_|dataset\.task|task\.name|parameter_groups\..*")
    keys = [key for key in flatten(config.plain()) if not in_general.fullmatch(key)]
    assert [key for key in keys if f"| `{key}` |" not in text and ".options." not in key] == []


def test_every_transform_that_a_config_names_has_an_entry(pages):
    configs = "".join(file.read_text() for file in ROOT.glob("conf/transforms/**/*.yaml"))
    named = set(re.findall(r"(expframe\.[\w.]*transforms)\.(\w+)", configs))
    assert len(named) > 15
    for module, name in named:
        section = pages["transforms.md"].partition(f"## {module}\n")[2].partition("\n#")[0]
        assert re.search(rf"(?m)^\| `{name}\(.*` \| \w", section), f"{module}.{name}"


def test_every_choice_has_a_description():
    files = [
        CATALOG.file_of(f"{group}/{choice}")
        for group in CATALOG.groups()
        for choice in [*CATALOG.choices(group), *CATALOG.tuned_choices(group)]
    ]
    assert len(files) > 150
    assert [f.name for f in files if not description_of(f) or "its own," in description_of(f)] == []


def test_every_public_name_has_a_description(generator, pages):
    for module in generator["PUBLIC_MODULES"]:
        for name in pkgutil.resolve_name(module).__all__:
            entry = pages["api.md"].partition(f"### {module}.{name}\n")[2].partition("\n#")[0]
            assert re.search(r"(?m)^([A-Z]|`[^`]+` \w)", entry), f"{name} needs a docstring"


@pytest.mark.parametrize("name", [None, *VERBS])
def test_a_verb_has_its_own_help_with_examples_that_parse(cli, pages, name):
    verb = VERBS[name] if name else TRAIN
    output = cli(*filter(None, [name]), "--help")
    assert output.startswith(" ".join(filter(None, ["usage: expframe", name, verb.usage])))
    assert verb.examples
    for example in verb.examples:
        assert example in output and example in pages["verbs.md"]
        assert parse_arguments(name, shlex.split(example)).verb == name


def test_every_flag_is_in_some_help():
    added = re.findall(
        r'add_argument\("(--\w+)', (ROOT / "src/expframe/cli/arguments.py").read_text()
    )
    described = {flag.split()[0] for verb in VERBS.values() for flag in verb.flags}
    assert added and set(added) <= described


def test_list_describes_choices_with_the_tuned_and_the_users(cli, tmp_path):
    (tmp_path / "conf/optimizer").mkdir(parents=True)
    (tmp_path / "conf/optimizer/mine.yaml").write_text("---\n# My best. It took weeks.\nlr: 1\n")
    lines = [line.split(maxsplit=1) for line in cli("list", "optimizer").splitlines()]
    assert ["optimizer=mine", "My best."] in lines
    assert ["optimizer=tuned/ssd300", "The values of NVIDIA's SSD300 v1.1."] in lines
    assert "Did you mean 'model'?" in cli("list", "modle", status=2)


@pytest.mark.parametrize(
    ("words", "value", "meaning", "origin"),
    [
        (["train.shards"], '"auto"', "Micro-batches", "expframe's default"),
        (["model.width"], "8", "first layer", "experiment/demo_classification.yaml"),
        (["model.width", "model=vit"], "192", "each token", "model/vit.yaml"),
        (["optimizer.lr"], "0.2", "learning rate", "optimizer/tuned/resnet9.yaml"),
        (["optimizer.lr", "optimizer.lr=3"], "3", "learning rate", "the override of optimizer.lr"),
        (["model.size", "model=mine"], "5", "how big it is", "conf/model/mine.yaml"),
        (["hydra.launcher.nodes"], "1", "Machines", "default"),
    ],
)
def test_explain_gives_the_value_the_meaning_and_the_origin(
    cli, tmp_path, words, value, meaning, origin
):
    (tmp_path / "conf/model").mkdir(parents=True)
    (tmp_path / "conf/model/mine.yaml").write_text("_target_: a.B\nsize: 5  # how big it is\n")
    first, *middle, last = cli("explain", *words).splitlines()
    assert first == f"{words[0]} = {value}"
    assert meaning in " ".join(middle)
    assert origin in last


def test_explain_takes_a_section_names_a_near_key_and_keeps_secrets(cli):
    assert cli("explain", "schedule", "schedule=cosine").count("Set by") == 4
    assert "Did you mean 'optimizer.lr'" in cli("explain", "optimizer.lrr", status=2)
    assert "A key must follow" in cli("explain", "model=mlp", status=2)
    url = "dataset.url=https://me:${oc.env:PW}@mirror.example/a"
    output = cli("explain", "dataset.url", "dataset=cifar10", url, env={"PW": "hunter2-x"})
    assert "oc.env:PW" in output and "hunter2" not in output
    typed = "dataset.url=https://me:hunter2-x@mirror.example/a"
    assert "hunter2" not in cli("explain", "dataset.url", "dataset=cifar10", typed)
