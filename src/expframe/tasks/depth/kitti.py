"""KITTI's raw images (Geiger et al., 2013) with the annotated depth of Uhrig et al. (3DV 2017)."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Literal, get_args

from pydantic import PositiveFloat

from expframe import InputError
from expframe.data.io.listed import ListedDataset
from expframe.data.io.paths import SPLIT_NAMES, Split, list_files, list_folder, walk
from expframe.data.io.tables import read_lines
from expframe.tasks.depth.depth_files import DepthFiles
from expframe.tasks.depth.metrics import Crop
from expframe.utils.files import read_text
from expframe.utils.problems import ignoring_data_errors, read_each

Camera = Literal["image_02", "image_03"]
Frame = tuple[str, str, int]  # drive, camera, number

_IMAGES, _DEPTHS = "{}/data", "proj_depth/groundtruth/{}"
_DRIVE = re.compile(r"\d{4}_\d\d_\d\d_drive_\d{4}_sync")
_KITTIS_OWN = re.compile(r"_drive_\d{4}_(sync|extract)|depth_selection")
_FRAME_AS_PATH = re.compile(r"[/\\](?P<camera>image_0[23])[/\\](data[/\\])?(?P<frame>\d+)\.\w+")
_FRAME_AS_FIELDS = re.compile(r'[/\\]?"?[\s,;]+(?P<frame>\d+)([\s,;]+(?P<side>[lr23]))?[\s,;]*')


@dataclass(eq=False, kw_only=True)
class KittiDepth(DepthFiles, ListedDataset):
    """The drives' folders lie anywhere up to three levels below `root`: those with `image_02/data`,
    and those with `proj_depth/groundtruth`, which may be the same.

    Without a list, a split is the drives under a folder of its name. A line of a list is a drive,
    a frame as "drive number l|r", or a frame's path.
    """

    all_splits: str | None = None  # one list, in the root, for every split
    cameras: tuple[Camera, ...] = ("image_02", "image_03")
    scale: PositiveFloat = 256
    max_depth: PositiveFloat = 80
    crop: Crop = "garg"

    @property
    def holdout_groups(self) -> list[str]:
        """A drive's frames are nearly copies of each other."""
        return [_DRIVE.findall(str(image))[-1] for image, _ in self._files]

    def _find_list(self, split: Split) -> Path | None:
        return self.root / self.all_splits if self.all_splits else None

    def _find_pairs(self) -> list[tuple[Path, Path]]:
        index = _DriveIndex(self.root)
        frames = self._frames(index, self.split)
        drives = {drive for drive, _, _ in frames}
        if not self._list_of(self.split):
            absent = {drive for drive in drives if not index.files(drive, _IMAGES)}
            self._drop("drives that were not downloaded", sorted(absent))
            frames, drives = [frame for frame in frames if frame[0] not in absent], drives - absent
        pairs, strays, without_depth, lost = [], list[str](), list[Path](), list[Path]()
        for drive, camera, number in frames:
            depths = index.by_frame(drive, _DEPTHS.format(camera))
            if not (image := index.by_frame(drive, _IMAGES.format(camera)).get(number)):
                strays.append(f"there is no {drive}/{camera}/data/{number:010d}.png")
            elif number in depths:
                pairs.append((image, depths[number]))
            else:  # KITTI has none for a drive's first and last five frames
                (without_depth if depths or self.split == "train" else lost).append(image)
        misplaced = [file for drive in sorted(drives) for file in index.misplaced(drive)]
        self._refuse_strays([*strays, *misplaced, *self._loose_depths(without_depth)])
        self._refuse_unlabelled(lost)
        self._drop("images without a depth file", without_depth)

        for split in SPLIT_NAMES:
            with ignoring_data_errors():
                frames += self._frames(index, split)
        self._drop("drives of no split", sorted(index.folders.keys() - {f[0] for f in frames}))
        unused = {frame for d in drives for frame in index.frames(d, get_args(Camera))} - {*frames}
        self._drop("frames of no split", [" ".join(map(str, frame)) for frame in sorted(unused)])
        return pairs

    def _loose_depths(self, images: list[Path]) -> Iterator[Path]:
        """Files that are named as these images' depth, and lie in no drive."""
        wanted = {f"{image.stem}.png" for image in images}
        for folder, names in walk(self.root) if wanted else ():
            if not _KITTIS_OWN.search(str(folder)):
                yield from (folder / name for name in sorted(wanted.intersection(names)))

    def _frames(self, index: "_DriveIndex", split: Split) -> list[Frame]:
        if file := self._list_of(split):
            lines = ((line, f"{file}, line {number}") for number, line in read_lines(file))
            listed = read_each(lambda line: self._frames_of_line(index, *line), lines)
            return [frame for frames in listed for frame in frames]
        drives = [
            drive
            for drive, folders in sorted(index.folders.items())
            if any(folder.parent.name.lower() in SPLIT_NAMES[split] for folder in folders)
        ]
        if not drives:
            raise InputError(
                f"{self.root} has no drives in a folder named {split}. Set the root to what holds "
                f"the raw and the annotated tree, or name a list as dataset.{split}_file."
            )
        # Leave out every drive that the list of another split mentions.
        others = map(read_text, filter(None, map(self._list_of, SPLIT_NAMES)))
        taken = {drive for text in others for drive in _DRIVE.findall(text)}
        return [frame for d in drives if d not in taken for frame in index.frames(d, self.cameras)]

    def _frames_of_line(self, index: "_DriveIndex", line: str, where: str) -> list[Frame]:
        if drive := _DRIVE.search(line):
            rest = line[drive.end() :]
            if path := _FRAME_AS_PATH.search(rest):
                return [(drive[0], path["camera"], int(path["frame"]))]
            if fields := _FRAME_AS_FIELDS.fullmatch(rest):
                camera = "image_03" if fields["side"] in ("r", "3") else "image_02"
                return [(drive[0], camera, int(fields["frame"]))]
            if not rest.strip('/\\" \t,;'):
                if index.files(drive[0], _DEPTHS):
                    return index.frames(drive[0], self.cameras)
                raise InputError(
                    f"{where}: there is no {drive[0]}/proj_depth/groundtruth under {self.root}. "
                    "Fetch the annotated depth, or remove the line."
                )
        raise InputError(
            f"{where}: write a drive such as 2011_09_26_drive_0001_sync, that with a frame's "
            "number and l or r, or the path of a frame."
        )


class _DriveIndex:
    def __init__(self, root: Path) -> None:
        self.folders: dict[str, list[Path]] = {}
        for folder in _drive_folders(root, levels=3):
            self.folders.setdefault(folder.name, []).append(folder)
        self.by_frame = cache(self._list_frames)

    def files(self, drive: str, kind: str) -> list[Path]:
        return [f for c in get_args(Camera) for f in self.by_frame(drive, kind.format(c)).values()]

    def frames(self, drive: str, cameras: tuple[str, ...]) -> list[Frame]:
        """Those with an image or a depth file."""
        frames = []
        for camera in cameras:
            images, depths = (self.by_frame(drive, k.format(camera)) for k in (_IMAGES, _DEPTHS))
            frames += [(drive, camera, number) for number in sorted(images | depths)]
        return frames

    def misplaced(self, drive: str) -> list[Path]:
        """The depth files that are no frame's."""
        tops = (folder / _DEPTHS.format("") for folder in self.folders.get(drive, ()))
        maps = {file for top in tops for file in list_files(top) if ".png" in file.name.lower()}
        return sorted(maps.difference(self.files(drive, _DEPTHS)))

    def _list_frames(self, drive: str, subfolder: str) -> dict[int, Path]:
        files = (
            f for folder in self.folders.get(drive, ()) for f in list_folder(folder / subfolder)
        )
        return {int(file.stem): file for file in files if file.stem.isdecimal() and file.suffix}


def _drive_folders(folder: Path, levels: int) -> Iterator[Path]:
    for child in list_folder(folder):
        if _DRIVE.fullmatch(child.name):
            yield child
        elif levels > 1:
            yield from _drive_folders(child, levels - 1)
