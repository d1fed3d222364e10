"""What keys and choices mean: the schema's docstrings, and the comments in the YAML files."""

import ast
import inspect
import re
from collections.abc import Iterator
from itertools import pairwise, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from expframe.config.schema import Config, ParameterGroup, Section
from expframe.config.sweeps import Search, Slurm
from expframe.utils.files import read_text

_TARGET = "The class or function that is built, with the keys beside it as its arguments."
_READ_BY_EXPFRAME = {
    "dataset.name": "The name under which the root is looked up, if `dataset.root` is null.",
    "dataset.task": "The tasks that the data set is for.",
    "task.name": "The task's name, under which a plugin has registered its class.",
}


class Key(NamedTuple):
    name: str
    default: Any  # `...` if it has none
    meaning: str


def schema_keys() -> list[Key]:
    """Those that every config has."""
    return list(_keys_of(Config, ""))


def hydra_keys() -> list[Key]:
    return [
        Key("hydra.run.dir", "outputs/DATE/TIME", "The run's folder."),
        Key("hydra.sweep.dir", "multirun/DATE/TIME", "A sweep's folder, with one for each job."),
        *_keys_of(Slurm, "hydra.launcher."),
        *_keys_of(Search, "hydra.sweeper."),
    ]


def keys_in(file: Path, package: str) -> list[Key]:
    """Those that a YAML file sets, under Hydra's `package`. A key's meaning is the comment beside
    it, so a user's files and a plugin's explain themselves in the same way."""
    text, keys = read_text(file), []
    for name, node in _leaves(yaml.compose(text), f"{package}." if package else ""):
        is_on_one_line = node.start_mark.line == node.end_mark.line
        rest = text[node.end_mark.index :].partition("\n")[0] if is_on_one_line else ""
        known = _TARGET if name.endswith("._target_") else _READ_BY_EXPFRAME.get(name, "")
        value = yaml.safe_load(yaml.serialize(node))
        keys.append(Key(name, value, known or rest.partition("#")[2].strip()))
    return keys


def description_of(file: Path) -> str:
    """The first sentence of the comment at a YAML file's top."""
    lines = (line for line in read_text(file).splitlines() if line.strip() not in ("", "---"))
    header = takewhile(lambda line: line.startswith("#"), lines)
    text = " ".join(line.lstrip("# ") for line in header if "@package" not in line)
    return re.split(r"(?<=\.)(?<!et al\.) ", text)[0]


def docstrings_of_fields(kind: type) -> dict[str, str]:
    """Python drops the string that follows an attribute, so this reads the source."""
    (definition,) = ast.parse(inspect.getsource(kind)).body
    assert isinstance(definition, ast.ClassDef)
    return {
        re.split("[ :]", ast.unparse(field))[0]: " ".join(ast.literal_eval(after.value).split())
        for field, after in pairwise(definition.body)
        if isinstance(field, ast.Assign | ast.AnnAssign) and isinstance(after, ast.Expr)
    }


def _keys_of(section: type[Section], prefix: str) -> Iterator[Key]:
    meanings = docstrings_of_fields(section)
    for name, field in section.model_fields.items():
        default = ... if field.is_required() else field.get_default(call_default_factory=True)
        if isinstance(default, Section):
            yield from _keys_of(type(default), f"{prefix}{name}.")
            continue
        yield Key(prefix + name, default, meanings.get(name, ""))
        if name == "parameter_groups":
            yield from _keys_of(ParameterGroup, f"{name}.NAME.")


def _leaves(node: yaml.Node | None, prefix: str) -> Iterator[tuple[str, yaml.Node]]:
    for key, value in node.value if isinstance(node, yaml.MappingNode) else []:
        if isinstance(value, yaml.MappingNode) and value.value:
            yield from _leaves(value, f"{prefix}{key.value}.")
        elif key.value != "defaults":
            yield prefix + key.value, value
