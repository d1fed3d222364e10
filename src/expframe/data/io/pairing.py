"""Formats with a label file for each image, which has the image's name."""

import unicodedata
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from expframe.data.io.accounting import FileDataset, holdout_hint
from expframe.data.io.paths import Split, fold, split_of_name
from expframe.errors import InputError


@dataclass(eq=False)
class PairedDataset(FileDataset):
    _image_folders: ClassVar[Sequence[str]]
    _label_folders: ClassVar[Sequence[str]]

    def _under(self, names: Sequence[str], files: Sequence[Path]) -> list[Path]:
        """The files under folders with the first of `names` that has any."""
        folders = {parent: self._folders(parent) for parent in {file.parent for file in files}}
        found = ([file for file in files if name in folders[file.parent]] for name in names)
        return next(filter(None, found), [])

    def _find_images(self, images: Sequence[Path], labels: Sequence[Path]) -> dict[Path, Path]:
        """By label, its one image. Folders matter only where names recur within a split."""
        has_splits = any(map(self._split_of, labels))
        roles = {*self._image_folders, *self._label_folders}

        def name(file: Path) -> Hashable:
            return has_splits and self._split_of(file), fold(file.stem)

        def place(file: Path) -> Hashable:
            folders = (folder for folder in self._folders(file.parent) if folder not in roles)
            return *folders, unicodedata.normalize("NFC", file.stem)

        image, label = _single(images, name), _single(labels, name)
        if len(image) < len(images) or len(label) < len(labels):
            image, label = _single(images, place), _single(labels, place)
        return {label[key]: image[key] for key in label if key in image}

    def _pair_split(
        self, files: Sequence[Path], images: Sequence[Path], labels: Sequence[Path]
    ) -> list[tuple[Path, Path]]:
        """(image, label) for the split's folders. Labels that lie in none are all for training."""
        image_of, has_splits = self._find_images(images, labels), any(map(self._split_of, labels))

        def is_own(file: Path) -> bool:
            return (self._split_of(file) if has_splits else "train") == self.split

        if not (own := list(filter(is_own, labels))):
            raise InputError(
                f"{self.root} has no label files in a folder named {self.split}. Add some, or name "
                f"a list as dataset.{self.split}_file.{holdout_hint(self.split)}"
            )
        unlabelled = sorted(set(filter(is_own, images)).difference(image_of.values()))
        misplaced = _lost_labels(unlabelled, own, set(files).difference(images, image_of, own))
        self._refuse_strays([*(label for label in own if label not in image_of), *misplaced])
        if self.split == "train":  # as tools export the images that nobody has labelled yet
            self._drop("images without a label file", unlabelled)
        else:
            self._refuse_unlabelled(unlabelled)
        if has_splits:
            self._drop(
                "files of no split", [f for f in (*labels, *images) if not self._split_of(f)]
            )
        pairs = [(image_of[label], label) for label in own if label in image_of]
        return sorted(pairs, key=lambda pair: (pair[1].name, pair[0]))

    def _folders(self, folder: Path) -> list[str]:
        return list(map(fold, folder.parts[len(self.root.parts) :]))

    def _split_of(self, file: Path) -> Split | None:
        return next(filter(None, map(split_of_name, self._folders(file.parent))), None)


def _single(files: Sequence[Path], key: Callable[[Path], Hashable]) -> dict[Hashable, Path]:
    """By key, the files that share theirs with no other."""
    groups = defaultdict(list)
    for file in files:
        groups[key(file)].append(file)
    return {key: group[0] for key, group in groups.items() if len(group) == 1}


def _lost_labels(images: Sequence[Path], labels: Sequence[Path], spare: set[Path]) -> list[Path]:
    """The `spare` files that may be these images' labels, by two of name, kind and place."""
    names, suffixes = set(map(_first_word, images)), {fold(label.suffix) for label in labels}
    folders = {folder for label in labels for folder in label.parents}

    def signs(file: Path) -> int:
        is_of_kind = any(suffix in fold(file.name) for suffix in suffixes)
        return (_first_word(file) in names) + is_of_kind + (file.parent in folders)

    return sorted(file for file in spare if signs(file) > 1) if images else []


def _first_word(file: Path) -> str:
    return fold(file.name).partition(".")[0]
