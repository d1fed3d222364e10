"""Real pairs with a known flow."""

import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from PIL import Image

from expframe import InputError, Sample
from expframe.data.io.decoding import open_image
from expframe.data.io.image_pairs import project, read_sequences
from expframe.data.io.paths import (
    FileDataset,
    Split,
    find_child,
    find_list,
    fingerprint_files,
    given_file,
    list_folder,
    require_file,
)
from expframe.data.io.tables import read_file_list
from expframe.data.transforms import Size, height_and_width
from expframe.tasks.dense_matching.flow_files import read_flow

log = logging.getLogger(__name__)


class _FlowFiles(FileDataset):
    """Samples from triples of files: (target, source, flow)."""

    def __init__(self, triples: Sequence[Sequence[Path]]) -> None:
        self._files = triples
        self.fingerprint = fingerprint_files(path for triple in triples for path in triple)

    def __getitem__(self, index: int) -> Sample:
        target_file, source_file, flow_file = self._files[index]
        target, (flow, valid) = open_image(target_file), read_flow(flow_file)
        if valid.shape != target.size[::-1]:
            raise InputError(
                f"{flow_file} is {valid.shape[1]}x{valid.shape[0]}, and its first image "
                f"{target_file} is {target.width}x{target.height}. Check that they belong together."
            )
        return {"image0": target, "image1": open_image(source_file), "flow": flow, "valid": valid}


def _check_split(name: str, split: Split) -> None:
    """For a benchmark that publishes the flow of only one split."""
    if split == "test":
        raise InputError(f"{name} does not publish its test split's flow. Drop data.test.")
    if split == "train":
        log.warning("%s has one labelled split: without data.holdout, it validates too.", name)


class FlowPairs(_FlowFiles):
    """`root/train.txt` and `root/val.txt`, with "target source flow" on each line."""

    def __init__(
        self,
        root: Path,
        split: Split = "train",
        train_file: Path | None = None,
        val_file: Path | None = None,
        test_file: Path | None = None,
    ) -> None:
        file = given_file(split, train_file, val_file, test_file) or find_list(root, split)
        super().__init__(read_file_list(root, file, "target source flow"))


class Middlebury(_FlowFiles):
    """Baker et al. (IJCV 2011): `other-data/SEQUENCE/frame1[01].png`, for each
    `other-gt-flow/SEQUENCE/flow10.flo`."""

    def __init__(self, root: Path, split: Split = "val") -> None:
        _check_split("Middlebury", split)
        if (flows := find_child(root, "other-gt-flow")) is None:
            raise InputError(f"{root} has no other-gt-flow. Set the root to the folder above it.")
        triples = []
        for folder in filter(Path.is_dir, list_folder(flows)):
            frames = [f"other-data/{folder.name}/frame{number}.png" for number in (10, 11)]
            names = [*frames, f"{flows.name}/{folder.name}/flow10.flo"]
            triples.append([require_file([root], name, folder.name) for name in names])
        super().__init__(triples)


class KittiFlow(_FlowFiles):
    """KITTI 2012 or 2015: `training/` with `colored_0` or `image_2`, and the flow of all pixels
    (`occ`) or, failing that, of those that stay in view (`noc`)."""

    def __init__(
        self, root: Path, split: Split = "val", variant: Literal["occ", "noc"] | None = None
    ) -> None:
        _check_split("KITTI", split)
        training = find_child(root, "training") or root
        names = [f"flow_{name}" for name in ([variant] if variant else ["occ", "noc"])]
        images, flows = find_child(training, "image_2", "colored_0"), find_child(training, *names)
        if images is None or flows is None:
            raise InputError(
                f"{training} needs image_2 or colored_0, and {' or '.join(names)}. Check the root."
            )
        log.info("Flow:     %s", flows)
        triples = []
        for flow in (file for file in list_folder(flows) if file.stem.endswith("_10")):
            frames = [f"{flow.stem.removesuffix('_10')}_{number}.png" for number in (10, 11)]
            triples.append([*(require_file([images], name, str(flow)) for name in frames), flow])
        super().__init__(triples)


class HPatchesFlow(FileDataset):
    """HPatches or Oxford's affine set. A sequence's first image is the source, and is resized to
    the target, or both to `size`. A pixel is valid if it lands in the source."""

    def __init__(
        self, root: Path, split: Split = "val", prefix: str = "", size: Size | None = None
    ) -> None:
        if split == "train":
            raise InputError(
                "HPatches is for scoring, and has no training split. Train on dataset=warps, then "
                "name this data set to `expframe eval RUN`."
            )
        self._pairs, self._size = read_sequences(root, prefix), size and height_and_width(size)
        self._files = [(pair.second, pair.first) for pair in self._pairs]  # target, source
        files = (path for pair in self._pairs for path in (pair.first, pair.second))
        matrices = [pair.homography.tolist() for pair in self._pairs]
        self.fingerprint = fingerprint_files(files, size, matrices)

    def __getitem__(self, index: int) -> Sample:
        pair = self._pairs[index]
        source, target = open_image(pair.first), open_image(pair.second)
        size = self._size[::-1] if self._size else target.size
        to_target = _resize_matrix(target, size) @ pair.homography
        to_source = _resize_matrix(source, size) @ np.linalg.inv(to_target)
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


def _resize_matrix(image: Image.Image, size: tuple[int, int]) -> np.ndarray:
    """The 3 x 3 matrix that takes the image's pixels to those of it resized to `size`."""
    scale_x, scale_y = size[0] / image.width, size[1] / image.height
    return np.array([[scale_x, 0, (scale_x - 1) / 2], [0, scale_y, (scale_y - 1) / 2], [0, 0, 1]])
