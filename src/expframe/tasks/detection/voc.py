"""Annotations in Pascal VOC's XML format."""

from collections import defaultdict
from pathlib import Path
from typing import Literal
from unicodedata import normalize
from xml.etree import ElementTree

from expframe import InputError
from expframe.data.io.images import list_images
from expframe.data.io.paths import SPLIT_NAMES, Split, find_child, given_file, list_folder
from expframe.data.io.tables import read_lines
from expframe.tasks.detection.annotations import (
    CORNERS,
    BadBoxes,
    Box,
    DetectionDataset,
    ImageAnnotation,
    assign_ids,
    stated_size,
    to_number,
)
from expframe.utils.files import read_text
from expframe.utils.limits import require_text_size
from expframe.utils.problems import reading_on

_UNICODE_FORMS: tuple[Literal["NFC", "NFD"], ...] = ("NFC", "NFD")  # macOS decomposes accents


class Voc(DetectionDataset):
    """`Annotations/*.xml`, `JPEGImages/` or `images/`, and `ImageSets/Main/SPLIT.txt`. Without that
    list, all images that no other list names are for training.
    The classes are those of all the XML files, sorted.

    With `one_based`, corners name the first and last pixel counted from 1, as in VOC's devkit.
    """

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        train_file: Path | None = None,
        val_file: Path | None = None,
        test_file: Path | None = None,
        classes: list[str] | None = None,
        bad_boxes: BadBoxes = "drop",
        one_based: bool = False,
    ) -> None:
        folder = find_child(root, "Annotations") or root
        files = {file.stem: file for file in list_folder(folder) if file.suffix.lower() == ".xml"}
        if not files:
            raise InputError(f"{folder} has no XML files. Set the root to what holds Annotations/.")
        images = defaultdict(list)
        for image in list_images(find_child(root, "JPEGImages", "images") or root, ignore=[".xml"]):
            images[normalize("NFC", image.stem)].append(image)
        given = given_file(split, train_file, val_file, test_file)
        entries = {}
        for stem, file in files.items():
            with reading_on():
                entries[stem] = _entry(file, images[normalize("NFC", stem)], one_based)
        names = (box.name for entry in entries.values() for box in entry.boxes)
        categories = assign_ids([*names, *(classes or ())])
        if (listing := given or _split_list(root, split)) is not None:
            entries = {
                stem: entries[stem] for stem in _read_list(listing, files) if stem in entries
            }
        else:
            held_out = {
                s for file in (val_file, test_file) if file for s in _read_list(file, files)
            }
            entries = {stem: entry for stem, entry in entries.items() if stem not in held_out}
        super().__init__(list(entries.values()), categories, classes, bad_boxes)


def _split_list(root: Path, split: str) -> Path | None:
    sets = find_child(root, "ImageSets")
    lists = sets and (find_child(sets, "Main") or sets)
    if lists and (found := find_child(lists, *(f"{name}.txt" for name in SPLIT_NAMES[split]))):
        return found
    if split == "train" and lists is None:
        return None
    remedy = " Or validate on a share of the training set with data.holdout=0.1."
    raise InputError(
        f"{root} has no ImageSets/Main/{split}.txt. Name a list of images as "
        f"dataset.{split}_file.{remedy if split == 'val' else ''}"
    )


def _read_list(listing: Path, entries: dict[str, Path]) -> list[str]:
    stems = []
    for number, line in read_lines(listing):
        name = line.strip(' \t,;"').replace("\\", "/").rpartition("/")[2]
        spellings = (normalize(form, s) for s in (name, Path(name).stem) for form in _UNICODE_FORMS)
        with reading_on():
            if (stem := next((s for s in spellings if s in entries), None)) is None:
                raise InputError(
                    f"{listing}, line {number}: there is no {name}.xml. Write one image's name a "
                    "line; an image without objects needs an XML file too."
                )
            stems.append(stem)
    return stems


def _entry(file: Path, images: list[Path], one_based: bool) -> ImageAnnotation:
    """`images` share the XML file's stem, since its <filename> and <path> are often outdated."""
    tree = _parse(file)
    stated = (tree.findtext("filename") or "").strip()
    fallback = images[0] if images else file.with_suffix(Path(stated).suffix or ".jpg")
    image = next((image for image in images if image.name == stated), fallback)
    size = stated_size(tree.findtext("size/width"), tree.findtext("size/height"), str(file))
    entry = ImageAnnotation(image, file.stem, file, size)
    for number, element in enumerate(tree.findall("object"), start=1):
        where = f"{file}, object {number}"
        name, *values = (element.findtext(t) for t in ("name", *(f"bndbox/{c}" for c in CORNERS)))
        if not name or not name.strip() or None in values:
            raise InputError(f"{where} needs a <name>, and a <bndbox> with {', '.join(CORNERS)}.")
        left, top, right, bottom = (to_number(value, where) for value in values)
        corners = (left - one_based, top - one_based, right, bottom)
        is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
        entry.boxes.append(Box(f"object {number}", name.strip(), corners, difficult=is_difficult))
    return entry


def _parse(file: Path) -> ElementTree.Element:
    """Python's parser fetches no external entity, and its expat stops entity expansion bombs."""
    try:
        require_text_size(file)
        tree = ElementTree.parse(file).getroot()  # obeys a declared encoding, such as Latin-1
    except (ElementTree.ParseError, OSError, ValueError, LookupError):
        try:  # an editor may have put a blank line first, or left a wrong encoding declared
            tree = ElementTree.fromstring(read_text(file).lstrip())
        except ElementTree.ParseError as error:
            raise InputError(f"{file} is cut off or is not XML ({error}). Save it again.") from None
    if tree.tag != "annotation":
        raise InputError(f"{file} begins with <{tree.tag}>, and VOC's XML with <annotation>.")
    return tree
