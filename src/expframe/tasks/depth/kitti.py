"""KITTI's raw images (Geiger et al., 2013) with the annotated depth of Uhrig et al. (3DV 2017)."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Literal

from pydantic import PositiveFloat

from expframe import InputError
from expframe.data.io.paths import SPLIT_NAMES, Split, given_file, list_folder
from expframe.data.io.tables import read_lines
from expframe.tasks.depth.depth_files import DepthFiles
from expframe.tasks.depth.metrics import Crop
from expframe.utils.files import read_text

Camera = Literal["image_02", "image_03"]

_DRIVE = re.compile(r"\d{4}_\d\d_\d\d_drive_\d{4}_sync")
_FRAME_AS_PATH = re.compile(r"[/\\](?P<camera>image_0[23])[/\\](data[/\\])?(?P<frame>\d+)\.\w+")
_FRAME_AS_FIELDS = re.compile(r'[/\\]?"?[\s,;]+(?P<frame>\d+)([\s,;]+(?P<side>[lr23]))?[\s,;]*')


class KittiDepth(DepthFiles):
    """The drives' folders lie anywhere up to three levels below `root`: those with `image_02/data`,
    and those with `proj_depth/groundtruth`, which may be the same.

    Without a list, a split is the drives under a folder of its name. A line of a list is a drive,
    a frame as "drive number l|r", or a frame's path. `all_splits` names one list, in the root, for
    every split.
    """

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        train_file: Path | None = None,
        val_file: Path | None = None,
        test_file: Path | None = None,
        all_splits: str | None = None,
        cameras: tuple[Camera, ...] = ("image_02", "image_03"),
        scale: PositiveFloat = 256,
        max_depth: PositiveFloat = 80,
        crop: Crop = "garg",
    ) -> None:
        index = _DriveIndex(root)
        given = given_file(split, train_file, val_file, test_file)
        if file := given or (root / all_splits if all_splits else None):
            frames = [
                frame
                for number, line in read_lines(file)
                for frame in _frames_of_line(line, f"{file}, line {number}", index, cameras)
            ]
        else:
            # Leave out every drive that the list of another split mentions.
            others = (read_text(file) for file in (train_file, val_file, test_file) if file)
            taken = {drive for text in others for drive in _DRIVE.findall(text)}
            drives = [drive for drive in index.drives_of(split) if drive not in taken]
            frames = [frame for drive in drives for frame in index.frames(drive, cameras)]
        pairs = [pair for frame in frames if (pair := index.pair(*frame))]
        self._report_missing_depth(file, len(frames) - len(pairs))
        super().__init__(pairs, max_depth, crop, scale)


class _DriveIndex:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.folders: dict[str, list[Path]] = defaultdict(list)
        for folder in _drive_folders(root, levels=3):
            self.folders[folder.name].append(folder)
        self._files_by_frame = cache(self._list_frames)

    def drives_of(self, split: str) -> list[str]:
        drives = [
            drive
            for drive, folders in sorted(self.folders.items())
            if any(folder.parent.name.lower() in SPLIT_NAMES[split] for folder in folders)
        ]
        if not drives:
            raise InputError(
                f"{self.root} has no drives in a folder named {split}. Set the root to what holds "
                f"the raw and the annotated tree, or name a list as dataset.{split}_file."
            )
        return drives

    def frames(self, drive: str, cameras: Sequence[str]) -> list[tuple[str, str, int]]:
        return [(drive, c, number) for c in cameras for number in sorted(self._depths(drive, c))]

    def pair(self, drive: str, camera: str, number: int) -> tuple[Path, Path] | None:
        """None for a frame that KITTI has no depth for, such as a drive's first five."""
        if (image := self._files_by_frame(drive, f"{camera}/data").get(number)) is None:
            raise InputError(
                f"There is no {drive}/{camera}/data/{number:010d}.png under {self.root}. "
                "Fetch that drive's raw data, or list only what you have."
            )
        depth = self._depths(drive, camera).get(number)
        return (image, depth) if depth else None

    def _depths(self, drive: str, camera: str) -> dict[int, Path]:
        return self._files_by_frame(drive, f"proj_depth/groundtruth/{camera}")

    def _list_frames(self, drive: str, subfolder: str) -> dict[int, Path]:
        files = (file for folder in self.folders[drive] for file in list_folder(folder / subfolder))
        return {int(file.stem): file for file in files if file.stem.isdecimal()}


def _drive_folders(folder: Path, levels: int) -> Iterator[Path]:
    for child in list_folder(folder):
        if _DRIVE.fullmatch(child.name):
            yield child
        elif levels > 1:
            yield from _drive_folders(child, levels - 1)


def _frames_of_line(
    line: str, where: str, index: _DriveIndex, cameras: Sequence[str]
) -> list[tuple[str, str, int]]:
    if drive := _DRIVE.search(line):
        rest = line[drive.end() :]
        if path := _FRAME_AS_PATH.search(rest):
            return [(drive[0], path["camera"], int(path["frame"]))]
        if fields := _FRAME_AS_FIELDS.fullmatch(rest):
            camera = "image_03" if fields["side"] in ("r", "3") else "image_02"
            return [(drive[0], camera, int(fields["frame"]))]
        if not rest.strip('/\\" \t,;'):
            if frames := index.frames(drive[0], cameras):
                return frames
            raise InputError(
                f"{where}: there is no {drive[0]}/proj_depth/groundtruth under {index.root}. "
                "Fetch the annotated depth, or remove the line."
            )
    raise InputError(
        f"{where}: write a drive such as 2011_09_26_drive_0001_sync, that with a frame's number "
        "and l or r, or the path of a frame."
    )
