"""Annotations in Pascal VOC's XML format."""

import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from expframe import InputError
from expframe.data.io.paths import SPLIT_NAMES, Split, find_child
from expframe.tasks.detection.annotations import Annotations
from expframe.tasks.detection.boxes import Box, ImageAnnotation, stated_size, to_number, turned
from expframe.tasks.detection.label_files import LabelFiles
from expframe.utils.files import read_text
from expframe.utils.limits import require_text_size

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FROM_ONE, _FROM_ZERO = (1, 1, 0, 0), (0, 0, 0, 0)
# By a file's <database>, what its maker has added to the corners.
_OFFSETS = {r"The VOC20\d\d Database": _FROM_ONE, r"roboflow\.(ai|com)": (1, 1, 1, 1)}


@dataclass(eq=False, kw_only=True)
class Voc(LabelFiles):
    """XML files in `Annotations/` or beside the images, and lists in `ImageSets/Main/`. The classes
    are those of all the XML files, sorted."""

    one_based: bool | None = None
    """Whether corners name the first and last pixel counted from 1. None asks each file."""

    _suffix, _usual_list = ".xml", "ImageSets/Main/{}.txt"

    def _read_annotations(self) -> Annotations:
        if not find_child(self.root, "Annotations"):  # such as VOCdevkit/, with several years
            for sets in sorted([*self.root.glob("*/ImageSets"), *self.root.glob("*/*/ImageSets")]):
                raise InputError(f"{sets.parent} has splits of its own. Set dataset.root to it.")
        return super()._read_annotations()

    def _find_list(self, split: Split) -> Path | None:
        sets = find_child(self.root, "ImageSets")
        names = (f"{name}.txt" for name in SPLIT_NAMES[split])
        return sets and find_child(find_child(sets, "Main") or sets, *names)

    def _parse(self, file: Path) -> ImageAnnotation:
        tree = _parse_xml(file)
        size = stated_size(tree.findtext("size/width"), tree.findtext("size/height"), str(file))
        database = (tree.findtext("source/database") or "").strip()
        stated = next((o for name, o in _OFFSETS.items() if re.match(name, database)), _FROM_ZERO)
        offsets = {None: stated, True: _FROM_ONE, False: _FROM_ZERO}[self.one_based]
        entry = ImageAnnotation(file, file, size)
        for number, element in enumerate(tree.findall("object"), start=1):
            where, name = f"{file}, object {number}", (element.findtext("name") or "").strip()
            values = [element.findtext(f"bndbox/{corner}") for corner in _CORNERS]
            if not name or None in values:
                raise InputError(f"{where} needs a <name>, and a <bndbox> of {' '.join(_CORNERS)}.")
            corners = tuple(to_number(v, where) - o for v, o in zip(values, offsets, strict=True))
            degrees = element.findtext("attributes/attribute[name='rotation']/value")  # CVAT's
            corners = turned(corners, to_number(degrees or 0, where))
            is_difficult = (element.findtext("difficult") or "").strip().lower() in ("1", "true")
            entry.boxes.append(Box(f"object {number}", name, corners, difficult=is_difficult))
        return entry


def _parse_xml(file: Path) -> ElementTree.Element:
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
