"""The rendered sets on which flow networks are trained and scored, through torchvision's readers.

These pair images with flow by their places in sorted lists, so one missing file would shift all
later ones. Each pair's names are therefore checked.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, ClassVar, Literal

from torchvision import datasets

from expframe import InputError
from expframe.data.io.paths import find_child
from expframe.data.io.tables import Row
from expframe.tasks.dense_matching.benchmarks import FlowFiles

Pass = Literal["clean", "final", "both"]


@dataclass(eq=False)
class _Rendered(FlowFiles):
    _layout: ClassVar[str]
    _frames_apart: ClassVar[int] = 1

    def _rows_of(self, reader: Any, **options: str) -> list[Row]:
        folder = find_child(self.root, reader.__name__) or self.root
        with TemporaryDirectory() as parent:  # a reader insists on its own name for the folder
            (link := Path(parent, reader.__name__)).symlink_to(folder.absolute())
            try:
                found = reader(parent, **options)
                listed = zip(found._image_list, found._flow_list, strict=True)
                triples = [[folder / Path(f).relative_to(link) for f in (*a, b)] for a, b in listed]
            except (IndexError, OSError, ValueError):
                triples = []
        if not triples:
            raise InputError(f"{folder} lacks files of {reader.__name__}. It needs {self._layout}.")
        for triple in triples:
            if not self._belong_together(*triple):
                names = ", ".join(map(str, triple))
                raise InputError(f"A file is missing or extra near these: {names}. Mend the set.")
        return [Row(str(triple[0]), [], files=triple) for triple in sorted(triples)]

    def _belong_together(self, *files: Path) -> bool:
        first, second, flow = (int((re.findall(r"\d+", file.stem) or [-9])[0]) for file in files)
        is_of_scene = self._scene_of(files[0]) == self._scene_of(files[2])
        return is_of_scene and first == flow and abs(second - first) == self._frames_apart

    def _scene_of(self, file: Path) -> str:
        return file.parent.name

    def _refuse_test_split(self) -> None:
        if self.split == "test":
            raise InputError(f"{type(self).__name__} has no test split with flow. Drop data.test.")


@dataclass(eq=False, kw_only=True)
class Sintel(_Rendered):
    """Butler et al., ECCV 2012. Only its training split has public flow, and serves as both."""

    render_pass: Pass = "clean"

    _layout = "training/clean, training/final and training/flow, whole"

    def _find_rows(self) -> list[Row]:
        self._refuse_test_split()
        return self._rows_of(datasets.Sintel, pass_name=self.render_pass)

    @property
    def holdout_groups(self) -> Sequence[str]:
        return [self._scene_of(files[0]).partition("_")[0] for files in self._files]


@dataclass(eq=False)
class FlyingChairs(_Rendered):
    """Dosovitskiy et al., ICCV 2015."""

    _layout = "FlyingChairs_train_val.txt and data/, whole"
    _frames_apart = 0

    def _find_rows(self) -> list[Row]:
        self._refuse_test_split()
        rows = self._rows_of(datasets.FlyingChairs, split=self.split)
        numbers = sorted(int(file.stem[:5]) for file in rows[0].files[2].parent.glob("[0-9]*.flo"))
        if gap := next((n for n, found in enumerate(numbers, 1) if n != found), None):
            raise InputError(f"{self.root} lacks pair {gap}, which shifts the splits. Restore it.")
        return rows


@dataclass(eq=False, kw_only=True)
class FlyingThings3D(_Rendered):
    """Mayer et al., CVPR 2016. Its test split validates."""

    render_pass: Pass = "clean"
    camera: Literal["left", "right", "both"] = "left"

    _layout = "frames_cleanpass or frames_finalpass, and optical_flow, whole"

    def _find_rows(self) -> list[Row]:
        split = "train" if self.split == "train" else "test"
        options = {"split": split, "pass_name": self.render_pass, "camera": self.camera}
        return self._rows_of(datasets.FlyingThings3D, **options)

    def _scene_of(self, file: Path) -> str:
        return "/".join(file.parents[2 if file.suffix == ".pfm" else 1].parts[-2:])

    @property
    def holdout_groups(self) -> Sequence[str]:
        return [self._scene_of(files[0]) for files in self._files]

    @property
    def is_test_split(self) -> bool:
        return self.split != "train"
