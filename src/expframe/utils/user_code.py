"""Where a user's own Python files are, and what they hold, found without running them.

The working folder joins `sys.path` only once a config names code that is not installed. Before
that, a file there could pose as a plugin, or as a package that a library imports if it can.
"""

import importlib.util
import site
import sys
import sysconfig
from contextlib import suppress
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from expframe.utils.digests import digest_of, file_digests

# Libraries whose versions a run records. Any other package that a config names is the user's.
_FRAMEWORK = {"expframe", "timm", "torch", "torchvision", *sys.stdlib_module_names}
# The command itself, and a run's copy of its script, whose checksum is in the config.
_ENTRY_POINTS = {"__main__", "__mp_main__", "expframe_script"}


class SourceFile(NamedTuple):
    path: str
    digest: str


Code = dict[str, SourceFile]
"""By the module's name, which stays when a project moves."""

_named_packages: set[str] = set()
_imported: Code = {}


def allow_imports_from(folder: Path) -> None:
    """Appends it to `sys.path`, so that a user's file shadows no package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def package_path(package: str) -> Path | None:
    """The file or folder of a top-level module, also if it is in the working folder."""
    if package in (*sys.builtin_module_names, "__main__") or not package.isidentifier():
        return None
    spec = importlib.util.find_spec(package) or PathFinder.find_spec(package, [str(Path.cwd())])
    if spec is None:
        return None
    locations = spec.submodule_search_locations or [str(spec.origin)]
    return Path(next(iter(locations))).resolve() if spec.origin != "frozen" else None


def is_user_code(path: Path) -> bool:
    """False for the standard library, for installed packages and for expframe."""
    return not _is_installed(path) and not path.is_relative_to(Path(__file__).parents[1].resolve())


def _is_installed(path: Path) -> bool:
    return any(path.is_relative_to(folder) for folder in _installation_folders())


def imported_files() -> set[Path]:
    """The source files of the loaded modules, except installed ones."""
    installed = tuple(f"{folder}/" for folder in _installation_folders())
    names = (getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()])
    paths = (_own_path(n) for n in names if isinstance(n, str) and not n.startswith(installed))
    return {path for path in paths if path and path.is_file()}


@cache
def _own_path(file: str) -> Path | None:
    return None if _is_installed(path := Path(file).resolve()) else path


def note_target(package: str) -> None:
    """Called once a config's `_target_` in this package is imported, before it can be edited."""
    if package not in _FRAMEWORK:
        _named_packages.add(package)
        imported_code()


def imported_code() -> Code:
    """The user's modules in this process, each as it was when it was first seen here."""
    installed, new = tuple(f"{folder}/" for folder in _installation_folders()), {}
    for name in sys.modules.keys() - _imported.keys() - _ENTRY_POINTS:
        package = name.partition(".")[0]
        if package in _FRAMEWORK or not (file := _file_of(name)) or _is_generated(name, file):
            continue
        is_library = file.startswith(installed) or _file_of(package).startswith(installed)
        if package in _named_packages or (not is_library and is_user_code(Path(file).resolve())):
            new[name] = file
    digests = file_digests(new.values()) if new else {}
    _imported.update({name: SourceFile(file, digests[file]) for name, file in new.items()})
    return dict(sorted(_imported.items()))


def code_today(recorded: Code) -> Code:
    """The same modules as an import would find them now, without those that are gone."""
    paths = {name: _find_module(name, Path(file.path)) for name, file in recorded.items()}
    digests = file_digests(path for path in paths.values() if path)
    found = {name: SourceFile(str(p), digests[str(p)]) for name, p in paths.items() if p}
    return found | imported_code()


@cache
def own_code_digest() -> str:
    """expframe's own source, whose version number says little in a checkout."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest_of([file.read_text("utf-8") for file in files])


def _file_of(module: str) -> str:
    file = getattr(sys.modules.get(module), "__dict__", {}).get("__file__")
    return file if isinstance(file, str) and file.startswith("/") else ""


def _is_generated(module: str, file: str) -> bool:
    """torch writes the first into a temporary folder, and compilers write the others."""
    return module.startswith("_remote_module") or not file.endswith(".py")


def _find_module(name: str, before: Path) -> Path | None:
    """Where it was `before` serves for a folder that the user's code adds to `sys.path`."""
    (package, *inner), candidates = name.split("."), [before]
    with suppress(ValueError):  # a loaded module without a spec
        if top := package_path(package):
            place = top.joinpath(*inner)
            candidates = [place / "__init__.py", place.with_name(before.name), before]
    return next((path for path in candidates if path.is_file()), None)


@cache
def _installation_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    # Those of other environments too, which a cluster's modules put on the path.
    folders += [entry for entry in sys.path if entry.endswith(("/site-packages", "/dist-packages"))]
    return [Path(folder).resolve() for folder in folders]
