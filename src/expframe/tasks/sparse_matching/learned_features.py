"""Keypoints and descriptors from a network: one of kornia's, or the user's own."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor, nn

from expframe import InputError
from expframe.data.io.tensor_files import Weights, local_file, read_tensors
from expframe.data.pixels import image_tensor
from expframe.data.posed.cameras import Array
from expframe.errors import require_extra
from expframe.matching.stored import Features
from expframe.utils.device import one_thread
from expframe.utils.fingerprint import fingerprint

LearnedKind = Literal["aliked", "disk", "xfeat"]

_KEY = "task.features_weights"
_MIN_SIDE = 32  # the networks' coarsest stride


class _Aliked(nn.Module):
    """Zhao et al., IEEE TIM 2023. Its sizes are told apart by their weights."""

    def __init__(self, weights: Weights | None) -> None:
        super().__init__()
        from kornia.feature import ALIKED

        sizes = [ALIKED(f"aliked-{size}") for size in ("n16", "t16", "n32")]
        self.net = _loaded(sizes, weights) if weights else ALIKED.from_pretrained()

    def forward(self, image: Tensor, limit: int) -> Any:
        self.net.dkd.n_limit = limit  # so that no others are described
        (found,) = self.net(image[None])
        return vars(found) | {"scores": found.keypoint_scores}


class _Disk(nn.Module):
    """Tyszkiewicz et al., NeurIPS 2020."""

    def __init__(self, weights: Weights | None) -> None:
        super().__init__()
        from kornia.feature import DISK

        own = {name.removeprefix("extractor."): t for name, t in (weights or {}).items()}
        self.net = _loaded([DISK()], own) if own else DISK.from_pretrained()

    def forward(self, image: Tensor, limit: int) -> Any:
        (found,) = self.net(image[None], limit, pad_if_not_divisible=True)
        return vars(found) | {"scores": found.detection_scores}


class _XFeat(nn.Module):
    """Potje et al., CVPR 2024."""

    def __init__(self, weights: Weights | None) -> None:
        super().__init__()
        from kornia.feature import XFeat

        own = {f"net.{name}": tensor for name, tensor in (weights or {}).items()}
        self.net = _loaded([XFeat()], own) if own else XFeat.from_pretrained()

    def forward(self, image: Tensor, limit: int) -> Any:
        return self.net.detectAndCompute(image[None], limit)[0]


_NETWORKS = {"aliked": _Aliked, "disk": _Disk, "xfeat": _XFeat}


class LearnedFeatures:
    """The network maps an RGB image (3, H, W) in 0..1 and the most keypoints wanted to a dict of
    `keypoints` (n, 2), `descriptors` (n, C) and `scores` (n,). It runs where images are loaded, on
    one thread of the CPU, so that no result depends on the ranks, the workers or the cache."""

    image_mode = "RGB"

    def __init__(self, network: LearnedKind | nn.Module, source: str | None) -> None:
        weights = read_tensors(local_file(_KEY, source))[0] if source else None
        libraries = [torch.__version__, torch.backends.cpu.get_cpu_capability()]
        if isinstance(network, str):
            kind, network = str(network), _of_kornia(network, weights)
            libraries.append(version("kornia"))
        else:
            kind, network = (
                type(network).__name__,
                _loaded([network], weights) if weights else network,
            )
        self._network = network.eval()
        self.settings = {"kind": kind, "weights": fingerprint(dict(network.state_dict()))}
        self.cache_key = fingerprint(network), libraries

    def detect(self, pixels: Array, limit: int) -> Features:
        margins = [(0, max(0, _MIN_SIDE - side)) for side in pixels.shape[:2]]
        with torch.no_grad(), one_thread():
            found = self._network(image_tensor(np.pad(pixels, [*margins, (0, 0)], "edge")), limit)
        features = self._checked(found)
        is_in_margin = (features["keypoints"] > np.array(pixels.shape[1::-1]) - 0.5).any(axis=1)
        return {key: values[~is_in_margin] for key, values in features.items()}

    def expand(self, descriptors: Array) -> Array:
        return descriptors

    def _checked(self, found: Any) -> Features:
        dimensions = {"keypoints": 2, "descriptors": 2, "scores": 1, "scales": 1, "orientations": 1}
        given = found if isinstance(found, Mapping) else {}
        features = {k: np.asarray(given[k], np.float32) for k in dimensions if k in given}
        shapes = {key: values.shape for key, values in features.items()}
        is_sound = (
            shapes.keys() >= {"keypoints", "descriptors", "scores"}
            and all(len(shape) == dimensions[key] for key, shape in shapes.items())
            and all((shape[0], 2) == shapes["keypoints"] for shape in shapes.values())
        )
        if not is_sound:
            raise InputError(
                f"task.features: {self.settings['kind']} gave {shapes or type(found).__name__}. "
                "Return a dict of keypoints (n, 2), descriptors (n, C) and scores (n,)."
            )
        if not all(np.isfinite(values).all() for values in features.values()):
            raise InputError(f"task.features: {self.settings['kind']} gave a NaN. Check {_KEY}.")
        return features


def _of_kornia(kind: LearnedKind, weights: Weights | None) -> nn.Module:
    require_extra("kornia", f"task.features={kind}")
    try:
        return _NETWORKS[kind](weights)
    except (OSError, RuntimeError) as error:
        raise InputError(
            f"kornia cannot fetch the weights of {kind}: {error}\nCheck the connection, or name "
            f"the authors' file as {_KEY}."
        ) from error


def _loaded(candidates: list[Any], weights: Weights) -> Any:
    """The first network that the weights fit."""
    for network in candidates:
        wanted = network.state_dict()
        if all(name in weights and weights[name].shape == t.shape for name, t in wanted.items()):
            network.load_state_dict({name: weights[name] for name in wanted})
            return network
    name = type(candidates[0]).__name__
    raise InputError(f"{_KEY} are not weights of {name}. Check it and task.features.", _KEY)
