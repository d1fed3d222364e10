"""Images in one folder a class, or named with their classes in a list."""

import hashlib
import re
from collections import defaultdict
from dataclasses import dataclass, fields
from pathlib import Path

from expframe import InputError, Sample
from expframe.data.io.class_names import ClassCase, sort_classes, spell_classes
from expframe.data.io.decoding import open_image
from expframe.data.io.listed import TableDataset
from expframe.data.io.paths import Split, split_folder
from expframe.data.io.tables import LABEL_TITLES, PATH_TITLES, Columns, Row
from expframe.errors import abridge
from expframe.utils.problems import read_each, reading_on

Labelled = list[tuple[Path, str]]

_ROOT_HINT = "Set the root to the folder that holds train/ and val/, or the classes' folders."

_FURTHER_COLUMNS = re.compile(r"[,;]|^[-+.\d]+( [-+.\d]+)+$")


@dataclass(eq=False, kw_only=True)
class ImageFolder(TableDataset):
    """`root/train/CLASS/...`, `root/val/CLASS/...`; or `root/CLASS/...`, which is all for training.

    A list file replaces its split's folder. Each line is a path below `root`, then a class.
    """

    classes: list[str] | None = None
    class_case: ClassCase | None = None

    has_label_files, _test_may_validate = False, False
    _columns = Columns({"path": PATH_TITLES, "label": LABEL_TITLES})

    def _read(self) -> None:
        labelled = self._read_list() if self._list_of(self.split) else self._read_folder()
        has_train = self.split != "train" and (self.train_file or split_folder(self.root, "train"))
        if self.classes is None and has_train:  # another split may lack some
            keys = {key.name: getattr(self, key.name) for key in fields(ImageFolder)}
            keys["split"] = "train"
            self.classes = ImageFolder(**keys).classes
        spelt = spell_classes((name for _, name in labelled), self.classes or (), self.class_case)
        self.classes = classes = self.classes or _sort_classes(set(spelt.values()), self.root)
        indices = {name: number for number, name in enumerate(classes)}
        labelled = [(path, spelt[name]) for path, name in labelled]
        for name, path in {name: path for path, name in labelled if name not in indices}.items():
            with reading_on():
                raise InputError(
                    f"{path} has the class '{name}', which is not among the model's classes "
                    f"({abridge(classes, 20)}). Rename or remove it."
                )
        labelled = self._with_one_label([pair for pair in labelled if pair[1] in indices])
        self.labels = [indices[name] for _, name in labelled]
        self._files = [(path,) for path, _ in labelled]
        listing = "\n".join(f"{p.name} {p.stat().st_size} {name}" for p, name in labelled)
        self.fingerprint = hashlib.sha256(listing.encode(errors="replace")).hexdigest()

    def __getitem__(self, index: int) -> Sample:
        return {"image": open_image(self._files[index][0]), "label": self.labels[index]}

    def _find_list(self, split: Split) -> None:
        """A list is used only if a key names it."""

    def _read_list(self) -> Labelled:
        if not (rows := self._read_rows(images=1)):
            file = self._list_of(self.split)
            raise InputError(f"{file} lists no images. Write a path and a class on each line.")
        return [(row.files[0], _class_of(row)) for row in rows]

    def _rows_of(self, split: Split) -> list[Row]:
        rows = super()._rows_of(split)
        if odd := [row.where for row in rows if not self._has_one_class(row)]:
            with reading_on():
                raise InputError(
                    f"{abridge(odd, 5, '; ')}: write an image's path and its class, and no more. "
                    "Or name the two columns by title or position, as in "
                    "'dataset.columns={path:1,label:3}'."
                )
        return list(filter(self._has_one_class, rows)) if odd else rows

    def _has_one_class(self, row: Row) -> bool:
        """Between spaces a class may be several words, unless they look like further columns."""
        if not row.has_spaces:
            return bool(row.cells[1]) and not row.extra
        name = _class_of(row)
        return bool(name) and (bool(self.separator) or not _FURTHER_COLUMNS.search(name))

    def _read_folder(self) -> Labelled:
        folder = self._split_folder(f"Add one, or name a list as dataset.{self.split}_file.")
        if not (images := self._images_in(folder)):
            raise InputError(f"{folder} holds no images. Put them in one folder for each class.")
        labelled = read_each(lambda path: _with_folders_name(path, folder), images)
        if folder == self.root and labelled:
            _refuse_splits_as_classes(self.root, labelled)
        return labelled

    def _with_one_label(self, labelled: Labelled) -> Labelled:
        first = dict(reversed(labelled))
        second = {path: name for path, name in labelled if name != first[path]}
        with reading_on():
            if lines := [f"{path}: '{first[path]}' and '{name}'" for path, name in second.items()]:
                listing = abridge(lines, 20, "\n  ")
                message = f"Files with two labels:\n  {listing}\nKeep one line for each."
                self._require_accepted("two_labels", message)
            return labelled
        return [pair for pair in labelled if pair[0] not in second]


def _class_of(row: Row) -> str:
    return " ".join([row.cells[1], *row.extra])


def _sort_classes(names: set[str], root: Path) -> list[str]:
    if len(names) < 2:
        found = f"the one class '{min(names)}'" if names else "no class"
        raise InputError(f"{root} has {found}. {_ROOT_HINT}")
    return sort_classes(names)


def _with_folders_name(path: Path, folder: Path) -> tuple[Path, str]:
    if path.parent == folder:
        raise InputError(f"{path} is in no class's folder. Move or remove it.")
    if not path.is_file():
        raise InputError(f"{path} is a link to nothing. Repair or remove it.")
    return path, path.parts[len(folder.parts)]


def _refuse_splits_as_classes(root: Path, labelled: Labelled) -> None:
    """Folders such as training/ and testing/ are no classes: they have the same subfolders."""
    subfolders: dict[str, set[str]] = defaultdict(set)
    for path, name in labelled:
        subfolders[name].update(path.parent.relative_to(root / name).parts[:1])
    if len(subfolders) <= 3 and len(shared := set.intersection(*subfolders.values())) > 1:
        raise InputError(
            f"The classes in {root} would be {', '.join(subfolders)}, which each hold "
            f"{', '.join(sorted(shared)[:3])}. Name splits train, val and test. {_ROOT_HINT}"
        )
