"""Backbones and layers that several tasks use."""

from expframe.models.layers import conv_bn_relu

__all__ = ["conv_bn_relu"]
