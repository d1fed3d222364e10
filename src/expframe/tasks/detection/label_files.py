"""Formats with an annotation file for each image, which names its own classes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import ClassVar

from expframe import InputError
from expframe.data.io.listed import ListedDataset
from expframe.data.io.locator import FileLocator
from expframe.data.io.pairing import PairedDataset
from expframe.data.io.paths import SPLIT_NAMES, Split, find_child, is_image, list_files
from expframe.data.io.tables import Row, read_lines
from expframe.tasks.detection.annotations import Annotations, DetectionDataset
from expframe.tasks.detection.boxes import ImageAnnotation
from expframe.utils.problems import read_each


@dataclass(eq=False)
class LabelFiles(DetectionDataset, PairedDataset, ListedDataset):
    """A split is its list of names, or else its folders. With neither, all is for training."""

    _suffix: ClassVar[str]
    _image_folders, _label_folders = ("jpegimages", "images", "data"), ("annotations", "labels")

    def _parse(self, file: Path) -> ImageAnnotation | None:
        """None for a file of another kind. The image that a file states is often outdated."""
        raise NotImplementedError

    def _find_list(self, split: Split) -> Path | None:
        return None

    def _read_annotations(self) -> Annotations:
        files = list_files(self.root)
        candidates = [file for file in files if file.suffix.lower() == self._suffix]
        labels = self._under(self._label_folders, candidates) or candidates
        parsed = dict(read_each(lambda file: (file, self._parse(file)), labels))
        if not (labels := [file for file in labels if parsed.get(file, True)]):  # the damaged too
            kind = type(self).__name__
            raise InputError(f"{self.root} has no {self._suffix} files of {kind}. Check the root.")
        files = [file for file in files if parsed.get(file, True)]
        self._drop(f"other {self._suffix} files", sorted(set(candidates).difference(labels)))
        images, folders = list(filter(is_image, files)), {file.parent for file in candidates}
        if usual := set(self._under(self._image_folders, images)):  # without masks and previews
            images = [image for image in images if image in usual or image.parent in folders]

        if self._list_of(self.split) or any(map(self._find_list, SPLIT_NAMES)):
            pairs = self._pair_listed(self._find_images(images, labels), {*images, *labels})
        else:
            listed = filter(self._list_of, SPLIT_NAMES)
            taken = {row.files[0] for split in listed for row in self._listed(split)}
            pairs = [p for p in self._pair_split(files, images, labels) if p[1] not in taken]
        entries = [replace(e, image=image) for image, label in pairs if (e := parsed.get(label))]
        return entries, {box.name for entry in parsed.values() if entry for box in entry.boxes}

    def _listed(self, split: Split) -> list[Row]:
        """A row with the label file for each name, which may be an image's."""
        listing, names = self._require_list(split), {}
        for number, line in read_lines(listing):
            name = line.strip(' \t,;"')
            is_whole = is_image(Path(name)) or name.lower().endswith(self._suffix)
            names[(name.rpartition(".")[0] if is_whole else name) + self._suffix] = number
        usual = find_child(self.root, *self._label_folders) or self.root
        locate = FileLocator(names, self.root, listing, [usual])
        return [Row(f"{listing}, line {n}", [], files=[locate(name)]) for name, n in names.items()]

    def _pair_listed(
        self, image_of: Mapping[Path, Path], files: set[Path]
    ) -> list[tuple[Path, Path]]:
        def files_of(split: Split) -> set[Path]:
            labels = {row.files[0] for row in self._listed(split)}
            return labels | {image_of[label] for label in labels if label in image_of}

        labels = dict.fromkeys(r.files[0] for r in self._with_files(self._listed(self.split), 0))
        self._refuse_strays([label for label in labels if label not in image_of])
        if not self._list_of("train"):  # which then has all that no list or folder takes
            files = {file for file in files if self._split_of(file) == self.split}
        self._drop_unlisted(files - files_of(self.split), files_of)
        return [(image_of[label], label) for label in labels if label in image_of]
