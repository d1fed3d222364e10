"""Failures name their cause in a few lines, and what is printed is safe to see and to paste."""

import json
import shutil
import subprocess

import pytest
from harness import TINY, strike
from hydra.core.override_parser.overrides_parser import OverridesParser
from hypothesis import given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from expframe.utils.terminal import command, override

pieces = st.sampled_from([*"ab /'\"\\$(){}`!*=,;\n\té\x1b\u202e", "${"])
texts = st.lists(pieces, min_size=1, max_size=8).map("".join)


def as_the_shell_reads(line):
    output = subprocess.check_output(["bash", "-c", f"printf '%s\\0' {line}"]).decode()
    return output.split("\0")[:-1]


@settings(max_examples=40)
@given(texts)
def test_a_printed_command_can_be_pasted(text):
    line = f"{command('resume', text)} {override('init.weights', f'/{text}')}"
    assert line.isprintable()
    *words, last = as_the_shell_reads(line)
    assert words == ["expframe", "resume", text]
    value = OverridesParser.create().parse_override(last).value()
    assert OmegaConf.create({"path": value}).path == f"/{text}"


def test_the_hint_of_a_stopped_run_names_its_folder(cli, tmp_path):
    output = cli(*TINY, *strike(2, "terminate"), "hydra.run.dir='my run $(echo x)'", status=143)
    hint = output.rpartition("Go on with: ")[2].strip()
    assert as_the_shell_reads(hint) == ["expframe", "resume", str(tmp_path / "my run $(echo x)")]


def test_control_characters_are_not_printed_raw(cli, make_photos):
    make_photos(classes=("cat", "\x1b]0;dog\x07"))
    words = ["model=mlp", "dataset=image_folder", "dataset.root=photos", "train.threads=1"]
    output = cli("check", *words) + cli(*words, "train.epochs=1", "hydra.run.dir='a\x1b[2J'")
    output += cli("report", "a\x1b[2J") + cli("resume", "b\x1b[2J", status=2)
    assert "\x1b" not in output
    assert "\\x1b]0;dog\\x07" in output


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["ranks=2", *strike(2, "exit_quietly", rank=1)], "rank 1 exited with status 0"),
        (strike(2, "call_exit"), "rank 0 exited with status 0"),
        (
            [
                "transforms=none",
                "train.workers=1",
                "dataset._target_=leaky.KillsItsWorker",
            ],
            "A loader worker of rank 0",
        ),
        (["model._target_=faults.BadlyBuilt"], "torch.nn.Conv2d(3, 4, 3, groups=2)"),
    ],
)
def test_a_failure_is_told_in_a_few_lines(cli, words, cause):
    message = cli(*TINY, *words, status=1).partition("error: ")[2]
    assert cause in message
    assert len(message.splitlines()) <= 7
    assert "It comes from" not in message


def test_a_misspelt_override_in_a_defaults_list_is_named(cli, tmp_path):
    (file := tmp_path / "conf/experiment/mine.yaml").parent.mkdir(parents=True)
    file.write_text("# @package _global_\ndefaults:\n  - overide /model: mlp\n")
    output = cli("--config-dir", "conf", "experiment=mine", status=2)
    assert "'- override /model: NAME'" in output


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("result.json", {"metrics": [1]}),
        ("result.json", {"stages": {"train": {}}}),
        ("result.json", {"directions": None}),
        ("identity.json", {"code": "mine"}),
    ],
)
def test_a_stored_file_of_another_shape_is_named_and_stops_no_report(
    cli, tmp_path, unbroken, name, change
):
    file = shutil.copytree(unbroken, tmp_path / "odd") / name
    file.write_text(json.dumps(json.loads(file.read_text()) | change))
    output = cli("report", "odd", unbroken)
    assert f"{name} is not as expframe wrote it" in output
    assert "accuracy" in output
    assert f"{file} is not as expframe wrote it" in cli("resume", "odd", status=2)


def test_a_provenance_of_another_shape_is_named(cli, tmp_path, unbroken):
    file = shutil.copytree(unbroken, tmp_path / "odd") / "provenance.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"starts": [3]}))
    assert "provenance.json is not as expframe" in cli("baseline", "base.json", "odd", status=2)
