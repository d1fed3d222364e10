"""Real pairs with a known flow."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image

from expframe import InputError, Sample
from expframe.data.io.accounting import FileDataset, unused_beside
from expframe.data.io.decoding import open_image
from expframe.data.io.image_pairs import project
from expframe.data.io.listed import TableDataset
from expframe.data.io.paths import Split, find_child, fingerprint_files, list_files, list_folder
from expframe.data.io.sequences import SequenceDataset
from expframe.data.io.tables import Columns, Row
from expframe.data.posed.cameras import resize_matrix
from expframe.data.transforms import Size, height_and_width
from expframe.tasks.dense_matching.flow_files import flow_size, read_flow
from expframe.utils.problems import read_each

log = logging.getLogger(__name__)

_MAX_FLOW = 4  # in sides of the larger image: a point may leave the view, but not by so much
_MIDDLEBURY_WITHOUT_FLOW = ("Beanbags", "DogDance", "MiniCooper", "Walking")


@dataclass(eq=False)
class FlowFiles(FileDataset):
    """Samples from rows of three files: target, source and flow."""

    def _find_rows(self) -> list[Row]:
        raise NotImplementedError

    def _read(self) -> None:
        triples = [row.files for row in self._find_rows()]
        self.fingerprint = fingerprint_files(path for triple in triples for path in triple)
        self._files = read_each(_with_one_size, triples)
        self._probe(lambda index: bool(self[index]["valid"].any()) or None)

    def __getitem__(self, index: int) -> Sample:
        *images, flow_file = self._files[index]
        (target, source), (flow, valid) = map(open_image, images), read_flow(flow_file)
        if (longest := float(flow.abs().max())) > _MAX_FLOW * max(*target.size, *source.size):
            self._require_accepted(
                "odd_geometry",
                f"{flow_file} has flow of {longest:g} pixels, on an image of {target.width}x"
                f"{target.height}. Save it in pixels, with NaN where it is unknown.",
            )
        return {"image0": target, "image1": source, "flow": flow, "valid": valid}

    def _published(self, rows: list[Row], flows: Path) -> list[Row]:
        """For a benchmark that publishes the flow of only one split, all of it in `flows`."""
        name = type(self).__name__
        if self.split == "test":
            raise InputError(f"{name} does not publish its test split's flow. Drop data.test.")
        used, suffixes = {f for row in rows for f in row.files}, {r.files[2].suffix for r in rows}
        strays = [
            file for file in list_files(flows) if file not in used and file.suffix in suffixes
        ]
        self._refuse_strays(strays)
        self._drop_unlisted(unused_beside(self.root, used).difference(strays))
        return self._with_files(rows, images=2)


def _with_one_size(files: Sequence[Path]) -> Sequence[Path]:
    if flow_size(files[2]) != (size := open_image(files[0]).size):
        height, width = read_flow(files[2])[1].shape  # it may be no flow at all
        raise InputError(
            f"{files[2]} is {width}x{height}, and its first image {files[0]} is "
            f"{size[0]}x{size[1]}. Check that they belong together."
        )
    return files


def _child(folder: Path, name: str) -> Path:
    return find_child(folder, name) or folder / name


@dataclass(eq=False)
class FlowPairs(FlowFiles, TableDataset):
    """`root/train.txt` and `root/val.txt`, with "target source flow" on each line."""

    # No title decides, since people call either image the source.
    _columns = Columns({"target": (), "source": (), "flow": ()}, files=3)

    def _find_rows(self) -> list[Row]:
        return self._read_rows(images=2)


@dataclass(eq=False)
class Middlebury(FlowFiles):
    """Baker et al. (IJCV 2011): `other-data/SEQUENCE/frame1[01].png`, and
    `other-gt-flow/SEQUENCE/flow10.flo`."""

    split: Split = "val"

    def _find_rows(self) -> list[Row]:
        images, flows = _child(self.root, "other-data"), _child(self.root, "other-gt-flow")
        if not flows.is_dir():
            raise InputError(f"There is no {flows}. Set the root to the folder above it.")
        names = {f.name for f in list_folder(images) if f.is_dir()} - {*_MIDDLEBURY_WITHOUT_FLOW}
        rows = []
        for name in sorted(names | {f.name for f in list_folder(flows) if f.is_dir()}):
            frames = [_child(images / name, f"frame{number}.png") for number in (10, 11)]
            rows.append(Row(name, [], files=[*frames, _child(flows / name, "flow10.flo")]))
        return self._published(rows, flows)


@dataclass(eq=False)
class KittiFlow(FlowFiles):
    """KITTI 2012 or 2015: `training/` with `colored_0` or `image_2`, and the flow of all pixels
    (`occ`) or, failing that, of those that stay in view (`noc`)."""

    split: Split = "val"
    variant: Literal["occ", "noc"] | None = None

    def _find_rows(self) -> list[Row]:
        training = find_child(self.root, "training") or self.root
        names = [f"flow_{name}" for name in ([self.variant] if self.variant else ["occ", "noc"])]
        images, flows = find_child(training, "image_2", "colored_0"), find_child(training, *names)
        if images is None or flows is None:
            raise InputError(
                f"{training} needs image_2 or colored_0, and {' or '.join(names)}. Check the root."
            )
        log.info("Flow:     %s", flows)
        rows, maps = [], {file.stem: file for file in list_folder(flows)}
        for first in (file for file in list_folder(images) if file.stem.endswith("_10")):
            second = first.with_stem(f"{first.stem[:-1]}1")
            flow = maps.get(first.stem, flows / first.name)
            rows.append(Row(first.stem, [], files=[first, second, flow]))
        return self._published(rows, flows)


@dataclass(eq=False)
class HPatchesFlow(SequenceDataset):
    """HPatches or Oxford's affine set. A sequence's first image is the source, and is resized to
    the target, or both to `size`. A pixel is valid if it lands in the source."""

    split: Split = "val"
    size: Size | None = None

    def _read(self) -> None:
        if self.split == "train":
            raise InputError(
                "HPatches is for scoring, and has no training split. Train on dataset=warps, then "
                "name this data set to `expframe eval RUN`."
            )
        self._pairs, self._size = self._read_sequences(), self.size and height_and_width(self.size)
        self._files = [(pair.second, pair.first) for pair in self._pairs]  # target, source
        files = (path for pair in self._pairs for path in (pair.first, pair.second))
        matrices = [pair.homography.tolist() for pair in self._pairs]
        self.fingerprint = fingerprint_files(files, self.size, matrices)

    def __getitem__(self, index: int) -> Sample:
        pair = self._pairs[index]
        source, target = open_image(pair.first), open_image(pair.second)
        size = self._size[::-1] if self._size else target.size
        to_target = resize_matrix(target.size, size) @ pair.homography
        to_source = resize_matrix(source.size, size) @ np.linalg.inv(to_target)
        grid = np.stack(np.meshgrid(*map(np.arange, size)), axis=-1)
        points = project(grid, to_source)
        valid = ((points >= 0) & (points <= np.array(size) - 1)).all(axis=-1)
        flow = np.where(valid[..., None], points - grid, 0)
        return {
            "image0": target.resize(size, Image.Resampling.BILINEAR),
            "image1": source.resize(size, Image.Resampling.BILINEAR),
            "flow": torch.from_numpy(flow).permute(2, 0, 1).float(),
            "valid": torch.from_numpy(valid),
        }
