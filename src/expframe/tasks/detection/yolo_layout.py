"""Where a YOLO data set names its classes, and each split's images."""

import os
from itertools import chain
from pathlib import Path
from typing import Any

from expframe import InputError
from expframe.data.io import paths
from expframe.data.io.accounting import holdout_hint
from expframe.data.io.locator import FileLocator
from expframe.data.io.paths import SPLIT_NAMES, Split, find_child, list_folder, split_of_name
from expframe.data.io.tables import read_lines
from expframe.utils.files import read_text, read_yaml
from expframe.utils.problems import read_each


class YoloLayout:
    """A YAML file says both. Without one, the classes are the lines of a text file, and a split is
    a list or folder of its name."""

    def __init__(self, root: Path, config_name: str | None) -> None:
        found = [root / config_name] if config_name else list_folder(root) or [root]
        found = [file for file in found if config_name or file.suffix.lower() in (".yaml", ".yml")]
        if len(found) > 1:
            names = ", ".join(file.name for file in found)
            raise InputError(f"{root} has {names}. Name the one to use as dataset.config_name.")
        self.root = root.parent if root.is_file() else root
        self.files = found  # those that describe the set, and so are no labels
        config = read_yaml(found[0], as_text=True) if found else {}  # a class named "no" stays one
        if not isinstance(config, dict):
            raise InputError(f"{found[0]} needs the keys 'train', 'val' and 'names'. Add them.")
        self.config: dict[str, Any] = {str(key).lower(): value for key, value in config.items()}

    def class_names(self) -> dict[int, str]:
        if isinstance(names := self.config.get("names") or self._listed_names(), list):
            names = {str(number): name for number, name in enumerate(names)}
        is_valid = isinstance(names, dict) and all(
            number.isdecimal() and isinstance(name, str) for number, name in names.items()
        )
        if not names or not is_valid or len(set(names.values())) < len(names):
            raise InputError(f"{self.files[-1]} must name each class once, in order or by number.")
        return dict(sorted((int(number), name) for number, name in names.items()))

    def images(self, split: Split) -> list[Path]:
        """With the missing ones that a list names."""
        images, is_stated = list[Path](), any(map(self._entries, SPLIT_NAMES))
        base, sources = self._stated(split) if is_stated else (self.root, self._usual(split))
        for source in sources:
            if source.is_dir():
                images += filter(paths.is_image, paths.list_files(source))
            else:
                self.files.append(source)
                lines = [line.strip(' \t,;"') for _, line in read_lines(source)]
                images += read_each(FileLocator(lines, self.root, source, [base]), lines)
        return images

    def _entries(self, split: Split) -> list[str]:
        listed: Any = next(filter(None, map(self.config.get, SPLIT_NAMES[split])), [])
        return list(map(str, listed if isinstance(listed, list) else [listed]))

    def _stated(self, split: Split) -> tuple[Path, list[Path]]:
        """The YAML file's `path`, and the split's folders and lists."""
        file, exists = self.files[0], os.path.exists
        if not (entries := self._entries(split)):
            remedy = f"Set it to a folder or a list of images.{holdout_hint(split)}"
            raise InputError(f"{file} has no '{split}' key. {remedy}")
        base = file.parent / str(self.config.get("path", "")).replace("\\", "/")
        # `test` has no say in the way, since exports have that key even without such images.
        names = [*self._entries("train"), *self._entries("val")] or entries
        sources = list(map(FileLocator(names, self.root, file, [base], exists), entries))
        for missing in (source for source in sources if not exists(source)):
            raise InputError(f"{file}: '{split}' names {missing}, which is missing. Correct it.")
        return base, sources

    def _usual(self, split: Split) -> list[Path]:
        """The lists that are named for the split, or else the folders."""
        images = find_child(self.root, "images", "data") or self.root
        lists = [file for file in list_folder(self.root) if file.suffix.lower() == ".txt"]
        folders = [list(filter(Path.is_dir, list_folder(top))) for top in (self.root, images)]
        named = {file: split_of_name(file.stem) for file in lists}
        named |= {folder: split_of_name(folder.name) for folder in chain(*folders)}
        for places in (lists, *folders):
            if sources := [place for place in places if named[place] == split]:
                return sources
        if split == "train" and not any(named.values()):
            return [images]
        remedy = f"Add one.{holdout_hint(split)}"
        raise InputError(f"{self.root} has neither {split}.txt nor a folder {split}. {remedy}")

    def _listed_names(self) -> list[str]:
        files = [
            folder / name
            for folder, names in sorted(paths.walk(self.root))
            for name in sorted(names)
            if name.lower().endswith(("classes.txt", ".names", ".labels"))
        ]
        if not files:
            raise InputError(
                f"{self.root} has no YAML file with 'names', and no obj.names or classes.txt. "
                "Add one that lists the classes."
            )
        lists = [list(filter(None, map(str.strip, read_text(f).split("\n")))) for f in files]
        for file, names in zip(files, lists, strict=True):
            if names != lists[0]:
                raise InputError(f"{files[0]} and {file} list different classes. Remove one.")
        self.files += files
        return lists[0]
