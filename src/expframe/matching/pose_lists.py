"""Lists of pairs with their cameras, in the forms of SuperGlue, glue-factory and LoFTR."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from expframe.data.io.locator import FileLocator
from expframe.data.io.npz import read_npz
from expframe.data.io.tables import Row, Separator, read_rows, read_table
from expframe.data.posed.cameras import Array, Size, camera_defect, pose_defect, pose_matrix
from expframe.data.posed.colmap import pinhole_matrix
from expframe.data.posed.megadepth import SceneInfo
from expframe.data.posed.selection import PAIR_COLUMNS
from expframe.errors import InputError
from expframe.utils.problems import read_each


@dataclass(frozen=True)
class ListedPair:
    row: Row
    truth: dict[str, Array]  # `turns`, `K0`, `K1` and `pose`
    size: Size | None = None  # that the cameras are for; None for the images' own

    @classmethod
    def of(
        cls, row: Row, cameras: Sequence[Array], pose: Array, turns: Sequence[float] = (0, 0)
    ) -> "ListedPair":
        defects = (
            "" if np.isfinite(pose).all() else "the pose is not finite",
            "" if set(turns) <= {0, 1, 2, 3} else "turns must be 0 to 3",
            *map(camera_defect, cameras),
        )
        if defect := next(filter(None, defects), None) or pose_defect(pose):
            raise InputError(f"{row.where}: {defect}. Are the matrices written row by row?")
        turned = np.array(turns, np.float64)
        return cls(row, {"turns": turned, "K0": cameras[0], "K1": cameras[1], "pose": pose})


def read_pose_list(file: Path, root: Path, separator: Separator | None) -> list[ListedPair]:
    """Two names, SuperGlue's two numbers of quarter turns, K0, K1, and the pose as a 4x4 matrix.
    glue-factory has no turns, and may have R and t. Or it has the names alone, and `views.txt`."""
    rows = read_table(file, root, PAIR_COLUMNS, separator, usual=[file.parent / "images"])
    if rows and not rows[0].extra and (views := file.with_name("views.txt")).is_file():
        return _with_views(rows, views)
    return read_each(_with_own_cameras, rows)


def read_megadepth_pairs(files: Sequence[Path], root: Path) -> list[ListedPair]:
    """LoFTR's scene files."""
    pairs = []
    for info in map(SceneInfo.read, files):
        if "pair_infos" not in info.arrays:
            raise InputError(f"{info.file} lists no pairs. Name LoFTR's as dataset.pairs_file.")
        for number, (first, second, _) in enumerate(info.pairs()):
            (name0, _, camera0, pose0), (name1, _, camera1, pose1) = map(info.view, (first, second))
            row = Row(f"{info.file}, pair {number}", [name0, name1])
            pairs.append(ListedPair.of(row, (camera0, camera1), pose1 @ np.linalg.inv(pose0)))
    return _located(pairs, root, files[0])


def read_scannet_pairs(file: Path, root: Path) -> list[ListedPair]:
    """LoFTR's `test.npz`, with its `intrinsics.npz`, which is for 640x480."""
    listed, cameras = read_npz(file), read_npz(file.with_name("intrinsics.npz"))
    if not {"name", "rel_pose"} <= listed.keys():
        raise InputError(f"{file} has no 'name' and 'rel_pose'. Name LoFTR's test.npz.")
    pairs = []
    for number, (name, matrix) in enumerate(zip(listed["name"], listed["rel_pose"], strict=True)):
        if (scene := f"scene{name[0]:04d}_{name[1]:02d}") not in cameras:
            raise InputError(f"{file.with_name('intrinsics.npz')} has no {scene}. Replace it.")
        row = Row(f"{file}, pair {number}", [f"{scene}/color/{frame}.jpg" for frame in name[2:]])
        pose = np.vstack([np.reshape(matrix, (3, 4)), [0, 0, 0, 1]])
        truth = ListedPair.of(row, [np.asarray(cameras[scene], np.float64)] * 2, pose).truth
        pairs.append(ListedPair(row, truth, (640, 480)))
    return _located(pairs, root, file)


def _located(pairs: list[ListedPair], root: Path, listing: Path) -> list[ListedPair]:
    locate = FileLocator((name for pair in pairs for name in pair.row.cells), root, listing)
    for pair in pairs:
        pair.row.files = list(map(locate, pair.row.cells))
    return pairs


def _with_own_cameras(row: Row) -> ListedPair:
    if (fields := 2 + len(row.extra)) not in (32, 36, 38):
        raise InputError(
            f"{row.where} has {fields} fields, not 38. Write two names, two numbers of quarter "
            "turns, and K0, K1 and T_0to1 row by row. glue-factory's 32 or 36 are read too."
        )
    numbers = _numbers(row.extra, row.where)
    turns, numbers = (numbers[:2], numbers[2:]) if fields == 38 else ((0, 0), numbers)
    cameras, rest = list(numbers[:18].reshape(2, 3, 3)), numbers[18:]
    pose = pose_matrix(rest[:9], rest[9:]) if fields == 32 else rest.reshape(4, 4)
    return ListedPair.of(row, cameras, pose, list(turns))


def _with_views(rows: Sequence[Row], file: Path) -> list[ListedPair]:
    views = {}
    for number, (name, *cells) in read_rows(file):
        if len(cells) < 18:
            raise InputError(f"{file}, line {number}: write a name, R, t and a COLMAP camera.")
        numbers = _numbers([*cells[:12], *cells[15:]], where := f"{file}, line {number}")
        camera = pinhole_matrix(cells[12], list(numbers[12:]), where)
        views[name] = camera, pose_matrix(numbers[:9], numbers[9:12])

    def with_cameras(row: Row) -> ListedPair:
        if missing := [name for name in row.cells if name not in views]:
            raise InputError(f"{row.where}: {file} has no {missing[0]}. Add it.")
        cameras, poses = zip(*(views[name] for name in row.cells), strict=True)
        return ListedPair.of(row, cameras, poses[1] @ np.linalg.inv(poses[0]))

    return read_each(with_cameras, rows)


def _numbers(cells: Sequence[str], where: str) -> Array:
    try:
        return np.array([cell.replace(",", ".") for cell in cells], np.float64)
    except ValueError as error:
        raise InputError(f"{where}: {error}. Correct it.") from None
