"""Convolutions under bf16 on the CPU, against float64. Only AVX-512 has the faulty kernels."""

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from torch import nn
from torch.utils.checkpoint import checkpoint

from expframe.utils.device import CPU, autocast


def output_and_gradients(layer, images):
    output = layer(images := images.clone().requires_grad_())
    weights = torch.rand(output.shape, generator=torch.Generator().manual_seed(0)) - 0.5
    found = output, *torch.autograd.grad(output, [images, layer.weight], weights.to(output))
    return [tensor.detach().double() for tensor in found]


@given(st.integers(1, 40), st.integers(1, 4), st.integers(1, 6), st.sampled_from([1, 24]))
@example(width=33, stride=1, dilation=2, groups=24)
@example(width=40, stride=1, dilation=2, groups=1)
@example(width=1, stride=2, dilation=1, groups=1)
def test_the_gradients_are_right(width, stride, dilation, groups):
    torch.manual_seed(0)
    layer = nn.Conv2d(24, 24, 3, stride, dilation, dilation, groups)
    images = torch.randn(2, 24, 7, width).to(memory_format=torch.channels_last)
    with autocast(CPU, "bf16"):
        found = output_and_gradients(layer.to(memory_format=torch.channels_last), images)
    for own, exact in zip(
        found, output_and_gradients(layer.double(), images.double()), strict=True
    ):
        assert (own - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize(
    ("layer", "dtype"),
    [
        (nn.Conv2d(2, 2, 3, padding=1), torch.bfloat16),
        (nn.Conv2d(2, 2, 3, padding="same", bias=False), torch.bfloat16),
        (nn.Conv2d(2, 2, 3, padding="same", dilation=2), torch.float32),
        (nn.Conv1d(2, 2, 3, stride=2), torch.float32),
        (nn.Conv3d(2, 2, 3, stride=(1, 1, 2)), torch.float32),
        (nn.ConvTranspose2d(2, 2, 3, stride=2), torch.float32),
    ],
)
def test_only_plain_ones_are_in_bf16_also_when_computed_again(layer, dtype):
    images = torch.ones(1, 2, *[5] * len(layer.stride), dtype=torch.bfloat16)
    with autocast(CPU, "bf16"):
        output = checkpoint(layer, images, use_reentrant=False)
    output.sum().backward()
    assert output.dtype == dtype
