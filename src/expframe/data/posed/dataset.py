"""Posed images as a data set: pairs for the matching tasks, and single views for depth."""

import hashlib
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import PositiveFloat, PositiveInt
from pydantic.functional_validators import AfterValidator

from expframe.data.io.listed import ListedDataset
from expframe.data.io.paths import SPLIT_NAMES, Split, fingerprint_files, is_file
from expframe.data.posed.cameras import Array, camera_defect, rotation_defect, size_defect
from expframe.data.posed.selection import Selection, read_selection
from expframe.data.posed.views import PosedImage, Scene
from expframe.errors import InputError
from expframe.interfaces.task import Sample
from expframe.utils.constraints import Probability
from expframe.utils.problems import read_each
from expframe.utils.seeding import generator


def _rising(edges: tuple[float, ...]) -> tuple[float, ...]:
    if len(edges) < 2 or (np.diff(edges) <= 0).any():
        raise ValueError("it needs two or more rising numbers")
    return edges


@dataclass(frozen=True)
class _Anchor:
    """A sample's first view. Its second is drawn from one of the `bins`."""

    scene: str
    view: PosedImage
    bins: Sequence[Array] = ()  # positions in `others`
    others: Sequence[PosedImage] = ()


@dataclass(eq=False, kw_only=True)
class PosedImages(ListedDataset):
    """A split's list names scenes, images or pairs of images. Where it names no pairs, each view is
    a sample, with a partner from one of the bins of `overlap`. Training draws that anew each time.

    A subclass finds and reads the scenes of its format.
    """

    overlap: Annotated[tuple[Probability, ...], AfterValidator(_rising)] = (0.1, 0.3, 0.5, 0.7)
    pairs_per_view: PositiveInt = 1
    every: PositiveInt = 1
    val_frames: PositiveInt | None = None
    max_depth: PositiveFloat = 10
    for_task: str = "sparse_matching"

    def _find_scenes(self) -> Mapping[str, Sequence[Path]]:
        """By name, what each is read from."""
        raise NotImplementedError

    def _read_scene(self, sources: Sequence[Path]) -> Scene:
        raise NotImplementedError

    def _image_folders(self) -> list[Path]:
        """Where the names in the format's lists begin, beside the root."""
        return []

    def _place_of(self, scene: str) -> str:
        """Scenes of one place are held out together."""
        return scene

    def _test_scenes(self) -> set[str]:
        """Those that the format itself keeps for testing."""
        return set()

    def _read(self) -> None:
        self._sources, self._gives_pairs = self._find_scenes(), self.for_task != "depth"
        if self.val_frames and any(map(self._list_of, SPLIT_NAMES)):
            raise InputError(f"The lists of {self.root} set its splits. Drop dataset.val_frames.")
        selection = self._selection_of(self.split)
        if selection.pairs and self.pairs_per_view > 1:
            raise InputError("The list names its pairs. Set dataset.pairs_per_view=1.")
        names = selection.scenes_among(self._sources)
        scenes = {name: self._read_scene(self._sources[name]) for name in names}
        known = {view.image for scene in scenes.values() for view in scene.views.values()}
        self._refuse_unlabelled(sorted(selection.images - known))
        chosen = {name: self._choose(name, scene, selection) for name, scene in scenes.items()}
        self._anchors = list(self._find_anchors(scenes, chosen, selection))

        views = [scenes[name].views[n] for name, numbers in chosen.items() for n in numbers]
        self.shared_files = [file for view in views for file in view.files]
        self._files = [self._files_of(anchor) for anchor in self._anchors]
        self.holdout_groups = [self._place_of(anchor.scene) for anchor in self._anchors]
        self.fingerprint = fingerprint_files(self.shared_files, self._digest(views))
        self._probe(self._check_view)

    def __getitem__(self, index: int) -> Sample:
        anchor = self._anchors[index]
        if not self._gives_pairs:
            (image, camera), depth = anchor.view.open(), anchor.view.depth_map().values
            sample = {"image": image, "depth": torch.from_numpy(depth), "K": camera}
            return sample | {"max_depth": self.max_depth}
        views = anchor.view, anchor.others[random.choice(random.choice(anchor.bins))]
        sample = {"pose": views[1].pose @ np.linalg.inv(views[0].pose)}
        for side, view in enumerate(views):
            sample[f"image{side}"], sample[f"K{side}"] = view.open()
            if all(view.depth for view in views):
                sample[f"depth{side}"] = view.depth_map()
        return sample

    def _selection_of(self, split: Split) -> Selection:
        if file := self._list_of(split):
            return read_selection(file, self.root, self._sources, self._image_folders())
        if split == "train" or (split == "val" and self.val_frames):
            return Selection(self._sources.keys() - self._test_scenes())
        if split == "test" and (scenes := self._test_scenes()):
            return Selection(scenes)
        others = (
            " Or validate on the end of each scene with dataset.val_frames=N, or on a share of the "
            "scenes with data.holdout=0.1."
        )
        remedy = f"Name a list as dataset.{split}_file.{others if split == 'val' else ''}"
        raise InputError(f"{self.root} has no {split}.txt. {remedy}")

    @cached_property
    def _scored(self) -> list[Selection]:
        """What training must not see, not even as a partner."""
        own = self._list_of("train")
        splits: list[Split] = ["val", "test"] if self.split == "train" else []
        return [self._selection_of(s) for s in splits if self._list_of(s) not in (None, own)]

    def _choose(self, name: str, scene: Scene, selection: Selection) -> list[int]:
        """The numbers of the scene's views that this split can use."""
        views = scene.views
        numbers = [n for n in views if selection.has(name, views[n].image)]
        numbers = numbers[:: self.every if selection.scenes else 1]
        if self.val_frames:
            cut = max(0, len(numbers) - self.val_frames)
            numbers = numbers[:cut] if self.split == "train" else numbers[cut:]
        self._refuse_strays([views[n].image for n in numbers if not is_file(views[n].image)])
        lacks_depth = (views[n].depth for n in numbers)
        self._refuse_unlabelled([file for file in lacks_depth if file and not is_file(file)])
        numbers = [n for n in numbers if all(map(is_file, views[n].files))]
        has_depth = not self._gives_pairs or any(view.depth for view in views.values())
        flaws = {
            "frames whose pose is not finite": lambda view: not np.isfinite(view.pose).all(),
            "frames without depth": lambda view: has_depth and not view.depth,
            "frames of a scored split": lambda v: any(s.has(name, v.image) for s in self._scored),
        }
        for reason, is_flawed in flaws.items():
            flawed = {n: views[n].image for n in numbers if is_flawed(views[n])}
            self._drop(reason, list(flawed.values()))
            numbers = [n for n in numbers if n not in flawed]
        read_each(_require_sound_camera, (views[n] for n in numbers))
        return numbers

    def _find_anchors(
        self, scenes: Mapping[str, Scene], chosen: Mapping[str, list[int]], selection: Selection
    ) -> Iterator[_Anchor]:
        usable = [_Anchor(name, scenes[name].views[n]) for name in chosen for n in chosen[name]]
        if not self._gives_pairs:
            yield from usable
        elif selection.pairs:
            by_image = {anchor.view.image: anchor for anchor in usable}
            for where, (first, second) in selection.pairs.items():
                if first not in by_image or second not in by_image:
                    self._drop("pairs with a frame that was dropped", [where])
                elif by_image[first].scene != by_image[second].scene:
                    raise InputError(f"{where} names images of two scenes. Correct it.")
                else:
                    yield _paired(by_image[first], by_image[second].view)
        else:
            for name, numbers in chosen.items():
                yield from self._by_overlap(name, scenes[name], numbers) if numbers else ()

    def _by_overlap(self, name: str, scene: Scene, numbers: list[int]) -> Iterator[_Anchor]:
        views, shares = [scene.views[n] for n in numbers], scene.overlaps_of(numbers)
        for position, view in enumerate(views):
            places = np.digitize(shares[position], self.overlap, right=True)
            places[position] = 0
            bins = (np.flatnonzero(places == n) for n in range(1, len(self.overlap)))
            anchor = _Anchor(name, view, [b.astype(np.int32) for b in bins if len(b)], views)
            if not anchor.bins:
                self._drop("frames without a partner within dataset.overlap", [view.image])
            elif self.split == "train":
                yield from [anchor] * self.pairs_per_view
            else:
                rng = generator("partners", view.image.name)
                drawn = rng.permutation(np.concatenate(anchor.bins))[: self.pairs_per_view]
                yield from (_paired(anchor, views[n]) for n in drawn)

    def _files_of(self, anchor: _Anchor) -> list[Path]:
        return anchor.view.files + (anchor.others[0].files if len(anchor.others) == 1 else [])

    def _digest(self, views: Sequence[PosedImage]) -> str:
        digest = hashlib.sha256(repr((self._gives_pairs, self.max_depth)).encode())
        for view in views:
            digest.update(view.camera.tobytes() + view.pose.tobytes())
            digest.update(b"" if view.image_camera is None else view.image_camera.tobytes())
        for anchor in self._anchors:
            digest.update(b"|".join(positions.tobytes() for positions in anchor.bins))
        return digest.hexdigest()

    def _check_view(self, index: int) -> bool | None:
        """None if its depth map is empty."""
        image, camera = (view := self._anchors[index].view).open()
        if defect := size_defect(image.size, camera):
            self._require_accepted("odd_geometry", f"{view.image}: {defect}")
        if view.depth is None:
            return True
        if not len(depths := (values := view.depth_map().values)[values > 0]):
            return None
        if not self._gives_pairs and (median := np.median(depths)) > self.max_depth:
            self._require_accepted(
                "far_depth",
                f"{view.depth} has a median of {median:.4g}, and depths over {self.max_depth:g} "
                "would not be scored. Check their unit, or raise dataset.max_depth.",
            )
        return True


def _paired(anchor: _Anchor, partner: PosedImage) -> _Anchor:
    return _Anchor(anchor.scene, anchor.view, [np.zeros(1, np.int32)], [partner])


def _require_sound_camera(view: PosedImage) -> None:
    if defect := camera_defect(view.camera) or rotation_defect(view.pose):
        raise InputError(f"{view.image}: {defect}. Are its matrices written row by row?")
