"""Backbones and layers that several tasks use."""

from expframe.models.backbone import Backbone
from expframe.models.layers import Dropout, conv_bn_relu, resize
from expframe.models.timm_models import IMAGENET_MEAN, create_timm_model, normalisation_of

__all__ = [
    "IMAGENET_MEAN",
    "Backbone",
    "Dropout",
    "conv_bn_relu",
    "create_timm_model",
    "normalisation_of",
    "resize",
]
