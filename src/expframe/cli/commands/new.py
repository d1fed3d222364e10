"""`expframe new NAME`: a small working plugin package."""

import importlib.util
import keyword
import re
from importlib.resources import files
from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.errors import InputError
from expframe.runs.console import show
from expframe.utils.terminal import shell_word


def new(args: Arguments) -> None:
    if len(args.overrides) != 1:
        raise InputError("Name the package: expframe new NAME")
    folder = Path(args.overrides[0]).expanduser()
    name, catalog = folder.name.replace("-", "_").lower(), args.composer.catalog
    if not re.fullmatch(r"[a-z]([a-z0-9_]*[a-z0-9])?", name) or keyword.iskeyword(name):
        raise InputError(f"'{folder.name}' cannot name a package. Use letters, digits and _.")
    if name in ("null", "true", "false", "yes", "no", "on", "off", "inf", "nan"):
        raise InputError(f"A config would not read '{name}' as a name. Choose another.")
    if folder.exists() and not (folder.is_dir() and not any(folder.iterdir())):
        raise InputError(f"{folder} exists. Choose another name, or remove it.")
    groups = ("task", "model", "dataset", "experiment")
    module = importlib.util.find_spec(name)
    if (module and module.origin) or any(name in catalog.choices(group) for group in groups):
        raise InputError(f"A module or a config is named '{name}' already. Choose another name.")

    template = Path(str(files("expframe.cli") / "template"))
    for source in template.rglob("*.template"):
        target = folder / str(source.relative_to(template).with_suffix("")).replace("NAME", name)
        target.parent.mkdir(parents=True, exist_ok=True)
        target.write_text(source.read_text().replace("NAME", name))
    show(f"Wrote {folder}. Next:\n  pip install --editable {shell_word(folder.resolve())}")
    show(f"  expframe experiment={name}")
