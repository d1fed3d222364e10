"""The one rule by which a list's names become files.

A name is taken as it is given. If that finds nothing in the root, the whole list gets other leading
folders, in the way that keeps most of its own and leads into no other split.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

from expframe.data.io import paths
from expframe.data.io.paths import fold, normalized, splits_named
from expframe.errors import InputError
from expframe.utils.spacing import evenly_spaced

SUFFIX = r"\.[A-Za-z]\w{1,3}"
_NAMES_TRIED = 64


class _Way(NamedTuple):
    folder: Path
    cut: int | None = None  # how many of a name's leading folders it replaces

    def follow(self, name: str) -> Path:
        rest = name.replace("\\", "/") if self.cut is None else "/".join(_parts(name)[self.cut :])
        return normalized(self.folder / rest) if ".." in rest else self.folder / rest


class FileLocator:
    """Chooses the way from a list's `names`. They are given from the root, the list's own folder
    or one of the format's `usual` folders."""

    def __init__(
        self,
        names: Iterable[str],
        root: Path,
        listing: Path,
        usual: Sequence[Path] = (),
        exists: Callable[[Path], bool] = paths.is_file,
    ) -> None:
        self._root, self._listing, self._exists, self._index = root, listing, exists, cache(_index)
        self._names = list(dict.fromkeys(names))
        as_given = [_Way(normalized(folder)) for folder in (*usual, root, listing.parent)]
        best = self._best(as_given)
        if self._names and not best:
            outside = self._best(as_given, inside=False)
            folders = [root] if outside else [folder for folder, _ in paths.walk(root)]
            best = next(filter(None, map(self._best, self._other_ways(folders))), outside)
        self._way = best or as_given[0]

    def __call__(self, name: str) -> Path:
        """The file, or else where it is missing."""
        if len(found := self._find(self._way, name)) > 1:
            raise self._ambiguity(name, *found[:2])
        return found[0] if found else self._way.follow(name)

    def _other_ways(self, folders: Sequence[Path]) -> Iterator[list[_Way]]:
        levels = zip(*(_parts(name)[:-1] for name in self._names), strict=False)
        shared = [level[0] for level in takewhile(lambda level: len(set(level)) == 1, levels)]
        splits = {folder: splits_named(*folder.relative_to(self._root).parts) for folder in folders}
        of_root = splits_named(self._root.name) if self._root.name.isalpha() else set()
        is_inside = (listing := normalized(self._listing)).is_relative_to(self._root)
        name = listing.relative_to(self._root if is_inside else listing.parent)
        # The list's split is told by the innermost of its folders that names one, or by its name.
        own = next(filter(None, map(splits_named, reversed(shared))), splits_named(str(name)))
        for cut in range(len(shared) + 1):
            swaps_split = splits_named(*shared[:cut]) and not of_root <= own  # the root is train/
            is_free = not own and not cut  # as the bare names of a `labels.csv` are
            if ".." not in shared[cut:] and not swaps_split:
                yield [_Way(folder, cut) for folder in folders if is_free or splits[folder] <= own]

    def _best(self, ways: Sequence[_Way], inside: bool = True) -> _Way | None:
        """The way that finds most. One that finds other files for most of those is a rival."""
        spaced = evenly_spaced(len(self._names), _NAMES_TRIED) if self._names else []
        tried, fits = [self._names[n] for n in spaced], {}
        for way in ways:
            found = {name: files[0] for name in tried if (files := self._find(way, name))}
            if any(file.is_relative_to(self._root) or not inside for file in found.values()):
                fits[way] = found
        if (best := max(fits, key=lambda way: len(fits[way]), default=None)) is None:
            return None
        for found in fits.values():
            other = [n for n, file in fits[best].items() if not found.get(n, file).samefile(file)]
            if len(other) > len(fits[best]) / 2:
                raise self._ambiguity(other[0], fits[best][other[0]], found[other[0]])
        return best

    def _find(self, way: _Way, name: str) -> list[Path]:
        """Lists come from systems that ignore letter case, or compose accents differently."""
        if self._exists(exact := way.follow(name)):
            return [exact]
        found, parts = [way.folder], _parts(name)[way.cut :]
        for position, part in enumerate(parts, start=1):
            is_bare = position == len(parts) and not re.search(f"{SUFFIX}$", part)
            keys = [fold(part), f"{fold(part)}/"] if is_bare else [fold(part)]
            alike = [p for path in found for key in keys for p in self._index(path).get(key, ())]
            same = [path for path in alike if path.name == part and position < len(parts)]
            found = [path.parent for path in found] if part == ".." else same or alike
        return list(filter(self._exists, found))

    def _ambiguity(self, name: str, first: Path, second: Path) -> InputError:
        return InputError(
            f"{self._listing}: '{name}' could be {first} or {second}. Write the list's paths in "
            "full from dataset.root, or move one of the two away."
        )


def _parts(name: str) -> list[str]:
    return [part for part in re.split(r"[/\\]", name) if part not in ("", ".")]


def _index(folder: Path) -> dict[str, list[Path]]:
    """A folder's entries by name. `STEM/`, which no file can be called, has the images and maps."""
    index = defaultdict(list)
    for child in paths.list_folder(folder):
        index[fold(child.name)].append(child)
        if child.suffix.lower() in paths.PIXEL_SUFFIXES:
            index[f"{fold(child.stem)}/"].append(child)
    return index
