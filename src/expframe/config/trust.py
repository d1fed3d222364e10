"""Which code a stored config may name. Someone else may have written it.

Nothing is imported to decide. What a plugin defines, and the classes of torch.optim, torch.nn and
torchvision.transforms, are always allowed. All else must have been run on this account before: a
Python file from the same path, edited since or not, and anything installed with the same arguments.
"""

import ast
import hashlib
import json
import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from typing import Any

from platformdirs import user_state_path

from expframe.config.instantiate import GIVEN
from expframe.config.schema import Config
from expframe.config.scripts import built_in_scripts, checksum
from expframe.config.secrets import stored_form
from expframe.errors import InputError
from expframe.redaction import VARIABLE
from expframe.utils.nested import walk
from expframe.utils.user_code import is_user_code, package_path

_TORCH_CLASS = re.compile(r"(torch\.optim|torch\.nn|torchvision\.transforms(\.v2)?)\.[A-Z]\w*")
_BUILT_IN_MODULES = re.compile(
    r"expframe\.(tasks|trackers|models|data\.(samplers|transforms|unlabelled)|engine\.schedules"
    r"|interfaces\.task)\."
)

CodeReferences = dict[str, list[Any]]
"""Maps a description for the user to the JSON records that must have been marked as trusted."""


def code_references(config: Config) -> CodeReferences:
    references = {
        f"{key}._target_={node['_target_']}": _records_for(node)
        for key, node in walk(stored_form(config))
        if isinstance(node, Mapping) and "_target_" in node
    }
    script = config.script
    if script.name and script.sha256 not in map(checksum, built_in_scripts().values()):
        references["script.py"] = [script.sha256, {"file": script.file}]
    for key, secret in config.metadata.secrets.items():
        if VARIABLE.search(secret.placeholder):  # it could send a variable to a stranger's URL
            references[f"{key}={secret.placeholder}"] = [{key: secret.placeholder}]
    return references


def mark_trusted(references: CodeReferences) -> None:
    """Called for what the user runs by their own command, or allows with --trust."""
    for records in references.values():
        for marker in map(_marker_file, records):
            with suppress(OSError):  # without a home, the user is asked again
                marker.parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                marker.touch()


def is_trusted(references: CodeReferences) -> bool:
    return all(_marker_file(r).exists() for records in references.values() for r in records)


def require_trusted(references: CodeReferences, folder: Path, trust: bool) -> None:
    if trust:  # the user's --trust
        mark_trusted(references)
        return
    refused = [name for name, records in references.items() if not is_trusted({name: records})]
    if refused:
        raise InputError(
            f"{folder} would run or read what this account has not, and no plugin brings:\n  "
            + "\n  ".join(refused)
            + "\nIf you wrote it, or have read it and its arguments, add --trust."
        )


def _records_for(node: Mapping[str, Any]) -> list[Any]:
    """Nothing for built-in and plugin code, the file for a user's code, and else the whole node."""
    target = str(node["_target_"]).replace(":", ".", 1)
    # A download would unpack an archive of the writer's choice, wherever its root points.
    downloads = node.get("download") and (node.get("url") or node.get("checksum"))
    if _is_built_in(target):
        return [node] if downloads else []
    package, file = target.partition(".")[0], _module_file(target)[0]
    is_plugin = package != "expframe" and package in _plugin_packages()
    records = [{"file": str(file)}] if file and is_user_code(file) and not is_plugin else []
    allows_any_arguments = (records or is_plugin) and _definition(target) and not downloads
    return records if allows_any_arguments else [*records, node]


@cache
def _plugin_packages() -> set[str]:
    return {entry.module.partition(".")[0] for entry in entry_points(group="expframe.plugins")}


@cache
def _is_built_in(target: str) -> bool:
    if _TORCH_CLASS.fullmatch(target) or target == GIVEN:  # the second is never called
        return True
    definition = _definition(target) if _BUILT_IN_MODULES.match(target) else None
    if isinstance(definition, ast.ImportFrom):  # a task's name for a general transform
        return _is_built_in(f"{definition.module}.{target.rpartition('.')[2]}")
    if definition is None or isinstance(definition, ast.ClassDef):
        return definition is not None
    # A function of expframe's is allowed only if a built-in config names it.
    configs = Path(str(files("expframe.conf"))).rglob("*.yaml")
    return any(f"_target_: {target}\n" in config.read_text() for config in configs)


def _module_file(target: str) -> tuple[Path | None, list[str]]:
    """The file that importing a target ends in, and the names that are then looked up in it."""
    package, *names = target.split(".")
    if (path := package_path(package)) is None:
        return None, names
    while path.is_dir() and len(names) > 1 and (inner := _submodule(path, names[0])):
        path, names = inner, names[1:]
    return (path / "__init__.py" if path.is_dir() else path).resolve(), names


def _definition(target: str) -> ast.stmt | None:
    """The statement that defines a target. None for what its file merely imports from another
    package, as in `mine.os.system`."""
    file, names = _module_file(target)
    if file is None or not re.fullmatch(r"[A-Za-z]\w*(\.(?!__)\w+)+", target):
        return None
    with suppress(OSError, SyntaxError, ValueError):
        for statement in ast.parse(file.read_bytes()).body:
            if _defines(statement, names, target.partition(".")[0]):
                return statement
    return None


def _submodule(folder: Path, name: str) -> Path | None:
    """In Python's order: a package, a module, and then a folder without `__init__.py`."""
    if (folder / name / "__init__.py").exists():
        return folder / name
    return next((path for path in (folder / f"{name}.py", folder / name) if path.exists()), None)


def _defines(statement: ast.stmt, names: list[str], package: str) -> bool:
    if isinstance(statement, ast.ClassDef | ast.FunctionDef) and statement.name == names[0]:
        methods = (part.name for part in statement.body if isinstance(part, ast.FunctionDef))
        return len(names) == 1 or (len(names) == 2 and names[1] in methods)
    if isinstance(statement, ast.If | ast.Try):
        inner = [*statement.body, *statement.orelse]
        return any(_defines(part, names, package) for part in inner)
    if isinstance(statement, ast.Assign):
        return names in ([ast.unparse(target)] for target in statement.targets)
    if isinstance(statement, ast.ImportFrom) and len(names) == 1:
        source = package if statement.level else str(statement.module).partition(".")[0]
        return source == package and names[0] in (a.asname or a.name for a in statement.names)
    return False


def _marker_file(record: Any) -> Path:
    digest = hashlib.sha256(json.dumps(record, sort_keys=True).encode()).hexdigest()
    return user_state_path("expframe") / "trusted" / digest
