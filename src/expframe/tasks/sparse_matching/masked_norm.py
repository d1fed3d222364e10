"""BatchNorm over padded keypoints, whose statistics leave the padding out."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class MaskedBatchNorm(nn.Module):
    """In training the padding comes out as 0 on every device, so that their traces compare."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.norm = nn.BatchNorm1d(channels)

    def forward(self, features: Tensor, mask: Tensor) -> Tensor:
        rows, is_real = features.flatten(0, -2), mask.flatten()
        if not self.norm.training:
            normalised: Tensor = self.norm(rows)
        elif rows.is_cpu or isinstance(self.norm, nn.SyncBatchNorm):
            normalised = self._by_selection(rows, is_real)
        else:
            normalised = self._by_weights(rows, is_real)
        return normalised.view_as(features)

    def _by_selection(self, rows: Tensor, is_real: Tensor) -> Tensor:
        """The faster way, but on a GPU the host would wait for the count."""
        norm = self.norm
        if (count := int(is_real.sum())) == len(rows):
            whole: Tensor = norm(rows)
            return whole
        if count < 2:  # too few for batch statistics
            stored = norm.running_mean, norm.running_var
            return F.batch_norm(rows, *stored, norm.weight, norm.bias) * is_real[:, None]
        indices = is_real.nonzero()[:, 0]
        real: Tensor = norm(rows.index_select(0, indices))
        return real.new_zeros(rows.shape).index_copy(0, indices, real)

    def _by_weights(self, rows: Tensor, is_real: Tensor) -> Tensor:
        norm, values, count = self.norm, rows.float(), is_real.sum()
        stored_mean, stored_variance = norm.running_mean, norm.running_var
        assert stored_mean is not None and stored_variance is not None and norm.momentum
        is_enough, weights = count > 1, (is_real / count.clamp(min=1))[:, None]
        mean = (values * weights).sum(dim=0).where(is_enough, stored_mean)
        centred = values - mean
        variance = (centred.square() * weights).sum(dim=0).where(is_enough, stored_variance)
        with torch.no_grad():
            unbiased = variance * (count / (count - 1)).where(is_enough, 1)
            torch._foreach_lerp_([stored_mean, stored_variance], [mean, unbiased], norm.momentum)
            norm.get_buffer("num_batches_tracked").add_(is_enough)
        gain = norm.weight * (variance + norm.eps).rsqrt()
        return torch.addcmul(norm.bias, centred, gain).to(rows.dtype) * is_real[:, None]
