"""Scoring one pair's matches, whatever kind of matcher made them."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat

from expframe.data.posed.cameras import Array
from expframe.data.posed.reprojection import Reprojection
from expframe.errors import InputError, require_extra
from expframe.interfaces.task import Sample
from expframe.matching.estimators import Estimator, estimate_homography, estimate_pose
from expframe.matching.geometry import (
    Homography,
    MatchedPoints,
    Pose,
    geometry_of,
    truth_of,
    view_size,
)
from expframe.matching.inputs import with_huge_images_shrunk
from expframe.matching.protocols import Protocol, published_protocol, require_known
from expframe.utils.digests import digest_of
from expframe.utils.seeding import generator

Thresholds = PositiveFloat | Annotated[tuple[PositiveFloat, ...], Field(min_length=1)]

ACCURACY_PIXELS = tuple(range(1, 11))
EPIPOLAR_LIMITS = {"1e-4": 1e-4, "5e-4": 5e-4, "1e-3": 1e-3}


@dataclass(frozen=True)
class PairScore:
    protocol: Protocol
    matches: int
    right: int
    within: dict[str, float]
    """By a metric's name, the share of the matches within its limit."""
    errors: Array
    """Of the estimate, for each RANSAC threshold and order. Infinite where there is none."""
    benchmark: str | None
    half: str | None
    pair_id: str | None


@dataclass(frozen=True)
class Scorer:
    """From the keys that both matching tasks have. What is None comes from the protocol."""

    pixel_tolerance: float = 3
    epipolar_tolerance: float = 0.005
    protocol: str | None = None
    estimator: Estimator = "opencv"
    pose_ransac_pixels: Thresholds | None = None
    homography_ransac_pixels: Thresholds | None = None
    orders: int = 1

    def __post_init__(self) -> None:
        require_known(self.protocol)
        if self.estimator == "poselib":
            require_extra("poselib", "task.estimator=poselib")

    def geometry_of(self, sample: Sample) -> Homography | Pose | None:
        return geometry_of(sample, self.pixel_tolerance, self.epipolar_tolerance)

    def protocol_of(self, sample: Sample) -> Protocol | None:
        """None for a pair without a truth."""
        if (truth := truth_of(sample)) is None:
            return None
        if self.protocol and "benchmark" not in sample:
            raise InputError(
                "task.protocol is for data sets of pairs that are only scored. Drop it here, and "
                "pass it to `expframe eval RUN dataset=NAME`."
            )
        if truth == "pose":
            plain = Protocol(truth, "epipolar", self.epipolar_tolerance, (1,))
        else:
            plain = Protocol(truth, "transfer", self.pixel_tolerance, (self.pixel_tolerance,))
        protocol = published_protocol(self.protocol, sample.get("benchmark")) or plain
        has_own_pixels = protocol.name or sample.keys() & {"features0", "matches"}
        if has_own_pixels and "from_frame0" in sample:
            raise InputError(
                "A protocol and stored keypoints need the images as they are, and transforms.eval "
                "resizes or crops them. Add 'transforms.eval=[]'."
            )
        if protocol.truth != truth:
            raise InputError(f"{protocol.name} is not for a {truth}. Change task.protocol.")
        if (truth, self.estimator) == ("pose", "dlt"):
            raise InputError("The DLT finds no pose. Set task.estimator to opencv or poselib.")
        given = self.pose_ransac_pixels if truth == "pose" else self.homography_ransac_pixels
        pixels = tuple(map(float, np.ravel(given or protocol.ransac_pixels)))
        return replace(protocol, ransac_pixels=pixels, estimator=self.estimator, orders=self.orders)

    def describe(self, protocol: Protocol) -> dict[str, Any]:
        """For result.json. Baselines hold it, so a key at its default must not be added."""
        if protocol.name:
            named = {"name": protocol.name, "resizing": str(protocol.resizing)}
            measure = {"distance": protocol.distance, "tolerance": protocol.tolerance}
            ransac = {"ransac_pixels": list(protocol.ransac_pixels), "orders": self.orders}
            return named | measure | {"estimator": self.estimator} | ransac
        changed = {
            "homography_pixels": np.asarray(self.homography_ransac_pixels).tolist(),
            "estimator": self.estimator != "opencv" and self.estimator,
            "orders": self.orders > 1 and self.orders,
        }
        return {
            "pixels": self.pixel_tolerance,
            "epipolar": self.epipolar_tolerance,
            "pose_pixels": np.asarray(self.pose_ransac_pixels or 1.0).tolist(),
        } | {key: value for key, value in changed.items() if value}

    def resized(self, sample: Sample, max_side: int | None = None) -> Sample:
        """As the protocol shows the pair to a matcher. Without one, only a huge image is shrunk."""
        if protocol := self.protocol_of(sample):
            return protocol.resizing(sample) if protocol.resizing else sample
        return with_huge_images_shrunk(sample, max_side)

    def is_right(self, matches: MatchedPoints, sample: Sample) -> Array | None:
        if (protocol := self.protocol_of(sample)) is None:
            return None
        return self._is_right(_ScoredPair.of(matches, sample, protocol), sample)

    def score(self, matches: MatchedPoints, sample: Sample) -> PairScore:
        protocol = self.protocol_of(sample)
        assert protocol is not None
        pair = _ScoredPair.of(matches, sample, protocol)
        limits: dict[str, float] = {}
        if protocol.truth == "homography" and (protocol.name or sample.get("half")):
            limits = {f"mma{pixels}": pixels for pixels in ACCURACY_PIXELS}
        elif protocol.name and protocol.distance == "epipolar":
            limits = {f"precision_{name}": limit for name, limit in EPIPOLAR_LIMITS.items()}
        distances, count = pair.distances, max(1, len(matches))
        shuffles = (generator("order", n).permutation(len(matches)) for n in range(1, self.orders))
        orders = [np.arange(len(matches)), *shuffles]
        errors = [[pair.error(order, n) for order in orders] for n in protocol.ransac_pixels]
        sizes = [sorted(view_size(sample, side)) for side in (0, 1)]  # a transform may change them
        return PairScore(
            protocol,
            matches=len(matches),
            right=int(self._is_right(pair, sample).sum()),
            within={name: (distances < limit).sum() / count for name, limit in limits.items()},
            errors=np.nan_to_num(errors, nan=math.inf, posinf=math.inf),
            benchmark=sample.get("benchmark"),
            half=sample.get("half"),
            pair_id=digest_of(sample["pair_id"], sizes) if "pair_id" in sample else None,
        )

    def _is_right(self, pair: "_ScoredPair", sample: Sample) -> Array:
        """Depth judges the matches for which either image has some, unless a protocol does."""
        is_right = pair.distances < pair.protocol.tolerance
        if pair.protocol.name or not (forward := Reprojection.of(sample)):
            return is_right
        points0, points1 = pair.matches.points0, pair.matches.points1
        offsets = forward(points0)[0] - points1, forward.inverse()(points1)[0] - points0
        errors = np.fmax(*np.linalg.norm(offsets, axis=-1))
        return np.where(np.isnan(errors), is_right, errors < self.pixel_tolerance)


@dataclass(frozen=True)
class _ScoredPair:
    """Matches and truth, in the pixels in which the protocol measures."""

    protocol: Protocol
    matches: MatchedPoints
    geometry: Homography | Pose
    size: Array  # of the first image

    @classmethod
    def of(cls, matches: MatchedPoints, sample: Sample, protocol: Protocol) -> "_ScoredPair":
        sizes = scored = [view_size(sample, side) for side in (0, 1)]
        if protocol.resizing and protocol.scores_resized:
            scored = list(map(protocol.resizing.of, sizes))
        factors0, factors1 = np.divide(scored, sizes)
        first, second = np.diag([*factors0, 1]), np.diag([*factors1, 1])
        geometry = geometry_of(sample, protocol.tolerance, protocol.tolerance)
        assert geometry is not None
        if isinstance(geometry, Homography):
            geometry = replace(geometry, matrix=second @ geometry.matrix @ np.linalg.inv(first))
        else:
            cameras = first @ geometry.intrinsics0, second @ geometry.intrinsics1
            geometry = replace(geometry, intrinsics0=cameras[0], intrinsics1=cameras[1])
        points = matches.points0 * factors0, matches.points1 * factors1
        return cls(
            protocol, MatchedPoints(*points, matches.confidence), geometry, np.array(scored[0])
        )

    @cached_property
    def distances(self) -> Array:
        ends = torch.from_numpy(self.matches.points0), torch.from_numpy(self.matches.points1)
        if isinstance(self.geometry, Pose):
            return self.geometry.errors(*ends, self.protocol.distance == "squared_epipolar").numpy()
        forward = self.geometry.errors(*ends)
        if self.protocol.distance == "transfer":
            return forward.numpy()
        return ((forward + self.geometry.inverse().errors(*ends[::-1])) / 2).numpy()

    def error(self, order: Array, pixels: float) -> float:
        matches, geometry, estimator = self.matches[order], self.geometry, self.protocol.estimator
        if isinstance(geometry, Pose):
            cameras = geometry.intrinsics0, geometry.intrinsics1
            pose = estimate_pose(matches, cameras, estimator, pixels)
            return math.inf if pose is None else geometry.angular_error(*pose)
        # glue-factory draws more samples than OpenCV would, and takes the image's outer corners.
        iterations, corner = (3000, self.size) if self.protocol.name else (2000, self.size - 1)
        matrix = estimate_homography(matches, estimator, pixels, iterations)
        return math.inf if matrix is None else geometry.corner_error(matrix, corner)
