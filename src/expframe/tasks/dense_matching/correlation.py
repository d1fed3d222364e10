"""Correlation volumes between the features (N, C, H, W) of two images."""

import torch
import torch.nn.functional as F
from torch import Tensor

RADIUS = 4
WINDOW = 2 * RADIUS + 1


def l2_normalize(features: Tensor) -> Tensor:
    return features * (features.square().sum(dim=1, keepdim=True) + 1e-6).rsqrt()


def global_correlation(target: Tensor, source: Tensor) -> Tensor:
    """The cosine similarity of all pairs of positions: (N, source positions row by row, H, W)."""
    cosines = l2_normalize(source).flatten(2).mT @ l2_normalize(target).flatten(2)
    return torch.unflatten(cosines, 2, target.shape[2:]).float()


def mutually_filtered(correlation: Tensor) -> Tensor:
    """Soft mutual nearest-neighbour filtering (Rocco et al., NeurIPS 2018)."""
    correlation = correlation.relu()
    best_source, best_target = (correlation.amax(dims, keepdim=True) for dims in ([1], [2, 3]))
    return correlation**3 / ((best_source + 1e-5) * (best_target + 1e-5))


def local_correlation(target: Tensor, source: Tensor) -> Tensor:
    """(N, 81, H, W): the mean product with the source shifted by (dx, dy), in the channel
    9 (dy + 4) + dx + 4. One matrix product a row is much faster than 81 shifted products."""
    _, channels, height, width = target.shape
    rows = target.permute(0, 2, 3, 1).contiguous() / channels  # divided first, or fp16 overflows
    padded = F.pad(source, [RADIUS] * 4).permute(0, 2, 3, 1).contiguous()
    bands = []
    for dy in range(WINDOW):
        products = rows @ padded[:, dy : dy + height].mT
        # Reshaping with one more column shifts row i left by i, so the diagonal band comes first.
        skewed = F.pad(products.flatten(2), (0, width)).unflatten(2, (width, width + WINDOW))
        bands.append(skewed[..., :WINDOW].contiguous())  # a view would keep all the products
    return torch.cat(bands, dim=3).permute(0, 3, 1, 2)
