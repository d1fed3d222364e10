"""The pairs of images that `predict` is given: one by one, as a folder, or as a list."""

import os
from collections.abc import Iterable, Sequence
from itertools import combinations
from pathlib import Path
from typing import NamedTuple, Self

from expframe.data.io.images import UnlabelledImages, list_images
from expframe.data.io.paths import is_file
from expframe.data.io.tables import Columns, read_table
from expframe.data.pixels import image_keys, is_huge, size_of
from expframe.data.transforms import Resize, apply_geometry
from expframe.errors import InputError, abridge, require_extra
from expframe.interfaces.task import Sample

MAX_IMAGES_OF_A_FOLDER = 500
DRAWN_PAIRS = 20

_SHRUNK_SIDE = 1600  # as hloc shrinks every image
_LIST_SUFFIXES = (".txt", ".csv", ".tsv")
_COLUMNS = Columns({"first": (), "second": ()}, files=2)


class Image(NamedTuple):
    name: str  # its path below the folder
    file: Path


class ListedPair(str):
    """The name of a pair from a folder or a list, which knows the pair's images."""

    images: tuple[Image, Image]

    @classmethod
    def of(cls, first: Image, second: Image) -> Self:
        pair = cls("+".join(image.name.replace("/", "-") for image in (first, second)))
        pair.images = first, second
        return pair


def are_listed(names: Iterable[str]) -> bool:
    return any(isinstance(name, ListedPair) for name in names)


def image_pairs(paths: Sequence[Path]) -> UnlabelledImages:
    """Each sample has `image0` and `image1`. A list's names count from the folder that is given
    with it, or else from its own."""
    if missing := next((path for path in paths if not path.exists()), None):
        raise InputError(f"There is no {missing}. Check the path.")
    folders = [path for path in paths if path.is_dir()]
    lists = [path for path in paths if path.suffix.lower() in _LIST_SUFFIXES and path.is_file()]
    if not folders and not lists:
        return _one_by_one(paths)
    if len(folders) > 1 or len(lists) > 1 or len(paths) > len(folders) + len(lists):
        raise InputError("Name images in pairs, or one folder, or one list with or without one.")
    require_extra("hdf5", "Predicting for a folder or a list of pairs")
    root = folders[0] if folders else lists[0].parent
    pairs = _listed(lists[0], root) if lists else _all_in(root)
    named = {file: Image(os.path.relpath(file, root), file) for pair in pairs for file in pair}
    samples: dict[str, dict[str, Path]] = {}
    for first, second in pairs:
        _add(samples, ListedPair.of(named[first], named[second]), first, second)
    return UnlabelledImages(samples, drawn=DRAWN_PAIRS)


def with_huge_images_shrunk(sample: Sample, max_side: int | None) -> Sample:
    side, shrunk = max_side or _SHRUNK_SIDE, dict(sample)
    shrink = Resize(side, keep_aspect=True, interpolation="area")
    for key in image_keys(sample):
        if is_huge(sample[key]) and max(size_of(sample[key])) > side:
            # As in training, a JPEG is decoded at a reduced size.
            shrunk[key] = apply_geometry([shrink], {key: sample[key]}, for_training=True)[key]
    return shrunk


def _one_by_one(files: Sequence[Path]) -> UnlabelledImages:
    if len(files) % 2:
        raise InputError("This task compares two images. Name them in pairs, or a folder or list.")
    samples: dict[str, dict[str, Path]] = {}
    for first, second in zip(files[::2], files[1::2], strict=True):
        _add(samples, str(first.with_stem(f"{first.stem}-{second.stem}")), first, second)
    return UnlabelledImages(samples)


def _add(samples: dict[str, dict[str, Path]], name: str, first: Path, second: Path) -> None:
    pair = {"image0": first, "image1": second}
    if samples.setdefault(name, pair) != pair:
        raise InputError(f"Two pairs would be named {name}. Predict them one by one.")


def _all_in(folder: Path) -> list[Sequence[Path]]:
    if not 2 <= len(files := list_images(folder)) <= MAX_IMAGES_OF_A_FOLDER:
        raise InputError(
            f"{folder} has {len(files)} images, and all pairs are made of 2 to "
            f"{MAX_IMAGES_OF_A_FOLDER}. Name a list of the pairs that you want."
        )
    return list(combinations(files, 2))


def _listed(file: Path, root: Path) -> list[Sequence[Path]]:
    if not (rows := read_table(file, root.absolute(), _COLUMNS)):
        raise InputError(f"{file} names no pair. Write two images on each line.")
    if gone := [f"{r.where}: there is no {f}" for r in rows for f in r.files if not is_file(f)]:
        listing = abridge(gone, 10, "\n")
        raise InputError(f"{listing}\nName the images' folder too, if it is not {root}.")
    return [row.files for row in rows]
