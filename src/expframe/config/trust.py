"""Which code a stored config may name. Someone else may have written it.

Nothing is imported to decide. A target is allowed if it is a class of a plugin, of torch.optim,
torch.nn or torchvision.transforms, or is defined in the user's own files. Whatever else a user has
run on this account is remembered by its hash, and allowed again with the same arguments.
"""

import ast
import hashlib
import importlib.util
import json
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path
from typing import Any

from expframe.config.schema import Config
from expframe.config.scripts import checksum, known_scripts
from expframe.errors import InputError

_TORCH_CLASS = re.compile(r"(torch\.optim|torch\.nn|torchvision\.transforms(\.v2)?)\.[A-Z]\w*")
_OWN_COMPONENTS = re.compile(
    r"expframe\.(tasks|trackers|models|data\.samplers|data\.transforms|engine\.schedules)\."
)

Claims = dict[str, Any]
"""What would run, each under the words that tell the user of it."""


def claims_of(config: Config) -> Claims:
    nodes = _nodes(config.plain(), "")
    claims: Claims = {f"{key}._target_={node['_target_']}": node for key, node in nodes}
    if config.script.name:
        claims["script.py"] = config.script.sha256
    return claims


def remember(claims: Claims) -> None:
    """The user runs these by their own command."""
    for claim in claims.values():
        if not (
            isinstance(claim, Mapping)
            and _is_built_in(str(claim.get("_target_")))
            and not _downloads(claim)
        ):
            with suppress(OSError):  # without a home, the user is asked again
                _marker(claim).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
                _marker(claim).touch()


def require_trusted(claims: Claims, folder: Path) -> None:
    refused = [told for told, claim in claims.items() if not _is_allowed(claim, folder)]
    if refused:
        raise InputError(
            f"{folder} would run what is not known to be a plugin's or your own:\n  "
            + "\n  ".join(refused)
            + "\nIf you wrote it, or have read it and its arguments, add --trust."
        )


def _nodes(value: Any, key: str) -> Iterator[tuple[str, Mapping[str, Any]]]:
    if isinstance(value, Mapping) and "_target_" in value:
        yield key, value
    if isinstance(value, Mapping | list):
        for name, item in value.items() if isinstance(value, Mapping) else enumerate(value):
            yield from _nodes(item, f"{key}.{name}".lstrip("."))


def _is_allowed(claim: Any, folder: Path) -> bool:
    if _marker(claim).exists():
        return True
    if isinstance(claim, str):
        own = (file for file in known_scripts().values() if folder not in file.resolve().parents)
        return claim in map(checksum, own)
    target = claim.get("_target_") if isinstance(claim, Mapping) else None
    if not isinstance(target, str) or _downloads(claim):
        return False
    return _is_built_in(target) or _is_users(target.replace(":", ".", 1), folder)


def _downloads(node: Mapping[str, Any]) -> bool:
    """It would unpack an archive of the writer's choice, wherever its root points."""
    return bool(node.get("download") and (node.get("url") or node.get("checksum")))


@cache
def _is_built_in(target: str) -> bool:
    if _TORCH_CLASS.fullmatch(target):
        return True
    found = _definition(target) if _OWN_COMPONENTS.match(target) else None
    if found is None or isinstance(found[1], ast.ClassDef):
        return found is not None
    configs = Path(str(files("expframe.conf"))).rglob(
        "*.yaml"
    )  # a function, if one of them names it
    return any(f"_target_: {target}\n" in config.read_text() for config in configs)


def _is_users(target: str, folder: Path) -> bool:
    package = target.partition(".")[0]
    if package == "expframe" or (found := _definition(target)) is None:
        return False
    plugins = {entry.module.partition(".")[0] for entry in entry_points(group="expframe.plugins")}
    installed = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    if any(Path(own).resolve() in found[0].parents for own in installed):
        return package in plugins
    return folder not in found[0].parents


def _definition(target: str) -> tuple[Path, ast.stmt] | None:
    """The file and the statement that define a target. What a file merely imports, as in
    `mine.os.system`, is not its own, unless it comes from the same package."""
    if not re.fullmatch(r"[A-Za-z]\w*(\.(?!__)\w+)+", target):
        return None
    package, *names = target.split(".")
    spec = None if package in sys.builtin_module_names else importlib.util.find_spec(package)
    if spec is None or not (places := spec.submodule_search_locations or [str(spec.origin)]):
        return None
    path = Path(str(next(iter(places))))
    while path.is_dir() and len(names) > 1 and (inner := _inner(path, names[0])):
        path, names = inner, names[1:]
    file = path / "__init__.py" if path.is_dir() else path
    with suppress(OSError, SyntaxError, ValueError):
        for statement in ast.parse(file.read_bytes()).body:
            if _defines(statement, names, package):
                return file.resolve(), statement
    return None


def _inner(folder: Path, name: str) -> Path | None:
    return next((path for path in (folder / name, folder / f"{name}.py") if path.exists()), None)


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
        is_own = statement.level > 0 or (statement.module or "").partition(".")[0] == package
        return is_own and names[0] in (alias.asname or alias.name for alias in statement.names)
    return False


def _marker(claim: Any) -> Path:
    state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state")
    digest = hashlib.sha256(json.dumps(claim, sort_keys=True).encode()).hexdigest()
    return state / "expframe" / "trusted" / digest
