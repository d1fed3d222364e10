"""The list that says which scenes, images or pairs of images make a split."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from expframe.data.io.paths import is_file, is_image
from expframe.data.io.tables import Columns, read_lines, read_table
from expframe.errors import InputError, abridge
from expframe.utils.problems import reading_on

_IMAGES = Columns({"image": ["image"]})
PAIR_COLUMNS = Columns({"name0": (), "name1": ()}, files=2)


@dataclass(frozen=True)
class Selection:
    scenes: Collection[str] = ()
    images: set[Path] = field(default_factory=set)
    pairs: Mapping[str, Sequence[Path]] = field(default_factory=dict)  # by their lines

    def has(self, scene: str, image: Path) -> bool:
        return scene in self.scenes or image in self.images

    def scenes_among(self, names: Collection[str]) -> list[str]:
        """Those that must be read: the listed ones, or else those that the images' paths name."""
        if self.scenes:
            return [name for name in names if name in self.scenes]
        folders = {f"{image.parent}/" for image in self.images}
        named = [name for name in names if any(f"/{name}/" in folder for folder in folders)]
        is_whole = all(any(f"/{name}/" in folder for name in named) for folder in folders)
        return named if is_whole else list(names)


def read_selection(
    file: Path, root: Path, scenes: Collection[str], image_folders: Sequence[Path]
) -> Selection:
    """A scene may be named by the end of its path."""
    lines = [line.strip('\t",;').replace("\\", "/").strip("/") for _, line in read_lines(file)]
    if not lines:
        raise InputError(f"{file} is empty. Write a scene, an image or two images on each line.")
    if not any(is_image(Path(word)) for line in lines for word in re.split(r'[\s,;"]', line)):
        found = {line: [s for s in scenes if f"/{s}".endswith(f"/{line}")] for line in lines}
        if unknown := [line for line, fits in found.items() if len(fits) != 1]:
            raise InputError(
                f"{file} names {abridge(unknown, 5)}, and {root} has no such scene or several. "
                f"Its scenes are {abridge(list(scenes), 5)}. Correct the list."
            )
        return Selection({fits[0] for fits in found.values()})
    rows = read_table(file, root, _IMAGES, usual=image_folders)
    if rows and rows[0].extra:
        rows = read_table(file, root, PAIR_COLUMNS, usual=image_folders)
    for row in rows:
        for image in (image for image in row.files if not is_file(image)):
            with reading_on():
                raise InputError(f"{row.where}: there is no {image}. Restore it, or drop the line.")
    pairs = {row.where: row.files for row in rows if len(row.files) == 2}
    return Selection((), {image for row in rows for image in row.files if is_file(image)}, pairs)
