"""Finding a Python experiment, and reading its defaults without running it."""

import ast
from importlib.resources import files
from pathlib import Path

from expframe.config.identity import with_values
from expframe.config.schema import Config
from expframe.errors import InputError, suggest
from expframe.utils.files import sha256_of


def known_scripts() -> dict[str, Path]:
    """Files by `MODULE/NAME`. A script in the working folder hides a built-in one of that name."""
    return built_in_scripts() | _scripts_in(Path("experiments").resolve())


def built_in_scripts() -> dict[str, Path]:
    return _scripts_in(Path(str(files("expframe.experiments"))))


def _scripts_in(folder: Path) -> dict[str, Path]:
    scripts = (file for file in sorted(folder.glob("*/*.py")) if file.name[0] != ".")
    return {f"{f.parent.name}/{f.stem}": f for f in scripts if not f.name.startswith("__")}


def _find_script(name: str) -> Path:
    scripts = known_scripts()
    if (file := scripts.get(name.removeprefix("experiments/").removesuffix(".py"))) is None:
        raise InputError(f"There is no experiments/{name}.py. {suggest(name, scripts)}")
    return file


def script_defaults(name: str) -> list[str]:
    """The overrides in the file's `DEFAULTS`."""
    file = _find_script(name)
    try:
        tree = ast.parse(file.read_bytes(), file)
    except (SyntaxError, ValueError) as error:
        raise InputError(f"{file} is not valid Python: {error}. Correct it.") from None
    values = [
        node.value
        for node in tree.body
        if isinstance(node, ast.Assign | ast.AnnAssign) and node.value
        if ast.unparse(node.targets[0] if isinstance(node, ast.Assign) else node.target)
        == "DEFAULTS"
    ]
    try:
        defaults = ast.literal_eval(values[-1]) if values else []
    except ValueError:
        defaults = None
    uses = sum(isinstance(node, ast.Name) and node.id == "DEFAULTS" for node in ast.walk(tree))
    is_text = isinstance(defaults, list | tuple) and all(isinstance(d, str) for d in defaults)
    if not is_text or uses > len(values[:1]):
        raise InputError(
            f'{file}: write DEFAULTS as plain text, such as ["model=mlp", "seed=1"], and only '
            "once. It is read before the file runs."
        )
    return list(defaults or ())


def with_script_checksum(config: Config) -> Config:
    """Records the script's path and checksum, unless a stored config has them already."""
    if config.script.name is None or config.script.sha256 is not None:
        return config
    file = _find_script(config.script.name)
    return with_values(config, {"script.file": str(file), "script.sha256": checksum(file)})


def checksum(file: Path) -> str | None:
    return sha256_of(file) if file.is_file() else None
