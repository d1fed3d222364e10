"""Data sets with next to nothing in them."""

from expframe.tasks.depth.shapes import ShapeDepth
from expframe.tasks.detection.shapes import ShapeBoxes
from expframe.tasks.sparse_matching.homographies import ShapePairs


class OddImagesEmpty(ShapeBoxes):
    """In sequential order on two shards, the second never sees an object."""

    def __getitem__(self, index):
        sample = super().__getitem__(index)
        return sample | {key: sample[key][:0] for key in ("boxes", "labels") if index % 2}


class OddDepthsMissing(ShapeDepth):
    def __getitem__(self, index):
        sample = super().__getitem__(index)
        return sample | {"depth": sample["depth"] * (index % 2 == 0)}


class FewKeypoints(ShapePairs):
    """In sequential order on two shards, the second sees no keypoint, or one."""

    def __getitem__(self, index):
        sample = super().__getitem__(index)
        limit = [96, 0, 5, 0, 96, 1, 5, 0][index % 8]
        if limit == 0:
            return sample | {key: sample[key].point(lambda _: 0) for key in ("image0", "image1")}
        return sample | {"keypoints": limit}
