"""Formats with one annotation file for each split."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from expframe import InputError
from expframe.data.io.listed import ListedDataset
from expframe.data.io.paths import (
    SPLIT_NAMES,
    Split,
    find_child,
    list_folder,
    split_folder,
    splits_named,
)
from expframe.tasks.detection.annotations import DetectionDataset


@dataclass(eq=False)
class SplitFiles(DetectionDataset, ListedDataset):
    _file_name: ClassVar[str]  # a regex, in which SPLIT stands for the split's names
    _suffix: ClassVar[str]

    def _list_folders(self) -> list[Path]:
        return [self.root, *list_folder(self.root)]

    def _find_list(self, split: Split) -> Path | None:
        """By its name, or in the split's folder. A lone file of no other split is for training."""
        files = [file for folder in self._list_folders() for file in list_folder(folder)]

        def with_suffix(files: list[Path]) -> list[Path]:
            return [file for file in files if file.suffix.lower() == self._suffix]

        def files_of(split: Split) -> list[Path]:
            pattern = self._file_name.replace("SPLIT", "|".join(SPLIT_NAMES[split]))
            named = [file for file in files if re.fullmatch(pattern, file.name, re.IGNORECASE)]
            folder = None if named else split_folder(self.root, split)
            return with_suffix(list_folder(folder)) if folder else named

        found = files_of(split)
        if split == "train" and not found and not any(map(files_of, SPLIT_NAMES)):
            spare = (f for f in with_suffix(files) if f not in (self.val_file, self.test_file))
            found = [file for file in spare if splits_named(file.stem) not in ({"val"}, {"test"})]
        if len(found) > 1:
            names = " and ".join(map(str, found))
            raise InputError(f"There are {names}. Name the one to use as dataset.{split}_file.")
        return found[0] if found else None

    def _usual_folders(self, file: Path, split: Split) -> list[Path]:
        """A split's images lie in a folder that is named as its file or as it is, or in images/."""
        parents = [self.root, *filter(None, [find_child(self.root, "images", "JPEGImages")])]
        name = re.sub("^instances_|[_-](labels|annotations)$", "", file.stem)
        named = (find_child(parent, name) or split_folder(parent, split) for parent in parents)
        return [*filter(None, named), *parents[1:]]
