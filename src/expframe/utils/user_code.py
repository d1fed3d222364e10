"""Where a user's own Python files are, found without running them.

The working folder joins `sys.path` only once a config names code that is not installed. Before
that, a file there could pose as a plugin, or as a package that a library imports if it can.
"""

import importlib.util
import site
import sys
import sysconfig
from functools import cache
from importlib.machinery import PathFinder
from pathlib import Path


def allow_imports_from(folder: Path) -> None:
    """Appends it to `sys.path`, so that a user's file shadows no package."""
    if str(folder) not in sys.path:
        sys.path.append(str(folder))


def package_path(package: str) -> Path | None:
    """The file or folder of a top-level module, also if it is in the working folder."""
    if package in sys.builtin_module_names or not package.isidentifier():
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
    paths = (Path(n).resolve() for n in names if isinstance(n, str) and not n.startswith(installed))
    return {path for path in paths if path.is_file() and not _is_installed(path)}


@cache
def _installation_folders() -> list[Path]:
    folders = [sysconfig.get_path("stdlib"), *site.getsitepackages(), site.getusersitepackages()]
    return [Path(folder).resolve() for folder in folders]
