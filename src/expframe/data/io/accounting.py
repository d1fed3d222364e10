"""A data set of files, each of which is used, counted with a reason, or stops the run."""

import os
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from itertools import filterfalse
from pathlib import Path
from typing import ClassVar, Literal, TypeVar

from expframe.data.io import paths
from expframe.data.io.paths import Split
from expframe.data.io.tables import Row
from expframe.errors import InputError, abridge
from expframe.utils.problems import ignoring_data_errors, read_each, reading_on
from expframe.utils.spacing import evenly_spaced

T = TypeVar("T")

StartFlaw = Literal["stray_labels", "unlabelled_images", "two_labels", "no_labels", "far_depth"]
"""What is found before the first step, or never."""
Flaw = Literal[StartFlaw, "mixed_units", "odd_geometry"]

_EXAMPLES, _NAMES_SHOWN, _SAMPLES_PROBED = 5, 20, 32


@dataclass(eq=False)
class FileDataset:
    """A subclass declares its config keys as fields, and its `_read` finds each sample's `_files`.
    The first of those names the sample in messages."""

    root: Path
    split: Split = "train"
    _: KW_ONLY
    accept: Sequence[Flaw] | None = None

    has_label_files: ClassVar[bool] = True

    def __post_init__(self) -> None:
        self.root = paths.normalized(self.root)
        self.dropped: dict[str, int] = {}
        self.dropped_examples: dict[str, list[str]] = {}
        self._files: Sequence[Sequence[Path]] = []
        self._read()

    def _read(self) -> None:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._files)

    def describe(self, index: int) -> str:
        return str(self._files[index][0])

    def files_of(self, index: int) -> Sequence[Path]:
        return self._files[index]

    @property
    def is_test_split(self) -> bool:
        return self.split == "test"

    def _split_folder(self, remedy: str = "Add one.") -> Path:
        """The folder that is named for the split. A root with no such folders is for training."""
        if self.split == "train" and not paths.has_split_folders(self.root):
            return self.root
        if folder := paths.split_folder(self.root, self.split):
            return folder
        raise InputError(
            f"{self.root} has no '{self.split}' folder. {remedy}{holdout_hint(self.split)}\n"
            "To score all of a folder with `expframe eval`, add +dataset.split=train."
        )

    def _images_in(self, folder: Path) -> list[Path]:
        files = paths.list_files(folder)
        self._drop("files that are no images", [file for file in files if not paths.is_image(file)])
        return list(filter(paths.is_image, files))

    def _drop(self, reason: str, items: Sequence[Path | str]) -> None:
        if items:
            self.dropped[reason] = self.dropped.get(reason, 0) + len(items)
            names = [str(item).replace(f"{self.root}/", "") for item in items[:_EXAMPLES]]
            self.dropped_examples.setdefault(reason, names)

    def _require_accepted(self, flaw: Flaw, problem: str) -> None:
        if flaw not in (accepted := self.accept or ()):
            flaws = ",".join([*accepted, flaw])
            raise InputError(f"{problem} If you mean it, add 'dataset.accept=[{flaws}]'.")

    def _refuse(self, flaw: Flaw, reason: str, items: Sequence[Path | str], remedy: str) -> None:
        """Stops the run for these items, or counts them if the user accepts their flaw."""
        if items:
            listing = abridge(list(map(str, items)), _NAMES_SHOWN, "\n  ")
            heading = f"{reason.capitalize()}: {len(items)}"
            with reading_on():
                self._require_accepted(flaw, f"{heading}\n  {listing}\n{remedy}")
                self._drop(reason, items)

    def _refuse_strays(self, labels: Sequence[Path | str]) -> None:
        remedy = "Restore their images, give each the name and place of one image, or remove them."
        self._refuse("stray_labels", "labels that reach no image", labels, remedy)

    def _refuse_unlabelled(self, images: Sequence[Path | str]) -> None:
        remedy = "Restore their labels, or take them out of the split."
        self._refuse("unlabelled_images", "images whose labels are missing", images, remedy)

    def _with_files(self, rows: Iterable[Row], images: int) -> list[Row]:
        """The rows whose files exist. A row has its `images` first, and then its label's file."""
        whole, strays, unlabelled = [], list[str](), list[str]()
        for row in rows:
            if (file := next(filterfalse(paths.is_file, row.files), None)) is None:
                whole.append(row)
            else:
                lacking = strays if file in row.files[:images] else unlabelled
                lacking.append(f"{row.where}: there is no {file}")
        self._refuse_strays(strays)
        self._refuse_unlabelled(unlabelled)
        return whole

    def _drop_unlisted(
        self, unused: Collection[Path], files_of: Callable[[Split], Iterable[Path]] = lambda _: ()
    ) -> None:
        """Counts the files that this split leaves `unused`, unless another split has them."""
        left = set(unused)
        for split in paths.SPLIT_NAMES:
            if left and split != self.split:
                with ignoring_data_errors():
                    left.difference_update(files_of(split))
        self._drop("files that no list names", sorted(left))

    def _probed_indices(self, count: int) -> Sequence[int]:
        return evenly_spaced(len(self), count)

    def _probe(self, read_labels: Callable[[int], T | None]) -> list[T]:
        """The labels of a few samples from all over the split. `read_labels` gives None for a
        sample that has none, and a split with only such samples is refused."""
        probed = read_each(read_labels, self._probed_indices(_SAMPLES_PROBED) if self else [])
        if (found := [labels for labels in probed if labels is not None]) or not probed:
            return found
        for index in range(len(self)):
            if found := [x for x in read_each(read_labels, [index]) if x is not None]:
                return found
        with reading_on():
            self._require_accepted(
                "no_labels",
                f"There is no label in {self.files_of(0)[-1]} or the rest of its split: all are "
                "marked as missing, or are impossible. Export them again.",
            )
        return []


def holdout_hint(split: Split) -> str:
    """To follow the remedy for a split that is missing."""
    hint = " Or validate on a share of the training set with data.holdout=0.1."
    return hint if split == "val" else ""


def folders_of(root: Path, files: Iterable[Path]) -> set[Path]:
    """What holds a split's files: the outermost folder that is named for a split, or else a child
    of the root."""
    folders, parents = set(), {os.path.split(file)[0] for file in files if paths.is_file(file)}
    for parent in map(Path, parents):
        parts = parent.relative_to(root).parts if parent.is_relative_to(root) else ()
        depth = next((n for n, part in enumerate(parts, start=1) if paths.splits_named(part)), 1)
        folders.add(root.joinpath(*parts[:depth]) if parts else parent)
    return folders


def files_in(tops: Iterable[Path], apart_from: Iterable[Path]) -> set[Path]:
    """They are compared as text, since making a `Path` of each would take most of the time."""
    walked = (entry for top in tops for entry in paths.walk(top))
    found = {f"{folder}{os.sep}{name}" for folder, names in walked for name in names}
    return set(map(Path, found.difference(map(str, apart_from))))


def unused_beside(root: Path, used: Collection[Path]) -> set[Path]:
    """The images and maps in the folders of the `used` files, apart from those."""
    others = files_in(folders_of(root, used), apart_from=used)
    return {file for file in others if file.suffix.lower() in paths.PIXEL_SUFFIXES}
