"""Data sets whose splits are lists of files."""

import logging
import re
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from pydantic import PositiveInt

from expframe.data.io.accounting import FileDataset, holdout_hint, unused_beside
from expframe.data.io.paths import SPLIT_NAMES, Split, find_child, split_folder
from expframe.data.io.tables import Columns, Row, Separator, read_table
from expframe.errors import InputError

log = logging.getLogger(__name__)


@dataclass(eq=False, kw_only=True)
class ListedDataset(FileDataset):
    train_file: Path | None = None
    val_file: Path | None = None
    test_file: Path | None = None

    _usual_list: ClassVar[str] = "{}.txt"
    _test_may_validate: ClassVar[bool] = False

    @property
    def is_test_split(self) -> bool:
        """Also where a list such as `eigen_test.txt` validates."""
        name = self.val_file.stem.lower() if self.split == "val" and self.val_file else ""
        return super().is_test_split or "test" in re.split("[^a-z]", name)

    def _find_list(self, split: Split) -> Path | None:
        """The split's list, where the format has it."""
        names = (name + suffix for name in SPLIT_NAMES[split] for suffix in (".txt", ".csv"))
        return find_child(self.root, *names)

    def _list_of(self, split: Split) -> Path | None:
        return getattr(self, f"{split}_file") or self._find_list(split)

    def _require_list(self, split: Split) -> Path:
        if file := self._list_of(split):
            return file
        has_no_val = split == "val" and not split_folder(self.root, "val")
        if self._test_may_validate and has_no_val and (file := self._list_of("test")):
            if self.split == "val" and not self.val_file:
                log.info("There is no list for validation, so %s is used.", file)
                self.val_file = file
            return file
        usual, remedy = self._usual_list.format(split), f"Name one as dataset.{split}_file."
        raise InputError(f"{self.root} has no {usual}. {remedy}{holdout_hint(split)}")


@dataclass(eq=False, kw_only=True)
class TableDataset(ListedDataset):
    separator: Separator | None = None
    columns: dict[str, PositiveInt | str] | None = None

    _columns: ClassVar[Columns]
    _test_may_validate = True

    def _usual_folders(self, file: Path, split: Split) -> list[Path]:
        return []

    def _rows_of(self, split: Split) -> list[Row]:
        usual = self._usual_folders(file := self._require_list(split), split)
        return read_table(file, self.root, self._columns, self.separator, self.columns, usual)

    def _read_rows(self, images: int) -> list[Row]:
        """The split's rows whose files exist. The first files of a row are its `images`."""
        rows = self._rows_of(self.split)
        unused = unused_beside(self.root, {file for row in rows for file in row.files})
        self._drop_unlisted(unused, lambda s: (f for row in self._rows_of(s) for f in row.files))
        return self._with_files(rows, images)
