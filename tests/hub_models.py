"""Tiny models of transformers with random weights, saved as the hub has them."""

import torch
import transformers as hub

LABELS = {"id2label": dict(enumerate(["fox", "N/A", "Dog, Canis lupus", "cat", "dog_sled"]))}
_VIT = {"hidden_size": 32, "num_hidden_layers": 4, "num_attention_heads": 2, "image_size": 56}
_RESNET = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 32], "depths": [1] * 4}
_STAGES = {"out_features": ["stage2", "stage3", "stage4"]}
_TRANSFORMER = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 2, "num_queries": 12}
_TRANSFORMER |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}
_REAL_TIME = {"encoder_in_channels": [16, 16, 32], "encoder_hidden_dim": 32, "num_denoising": 4}
_REAL_TIME |= {"decoder_in_channels": [32] * 3, **_TRANSFORMER, **LABELS}
_SQUARE = {"size": {"height": 96, "width": 96}}


def _dinov2():
    sizes = {"size": {"shortest_edge": 32}, "crop_size": {"height": 28, "width": 28}}
    processor = hub.BitImageProcessor(**sizes, image_mean=[0.2, 0.4, 0.6], image_std=[0.5, 0.3, 1])
    return hub.Dinov2ForImageClassification(hub.Dinov2Config(**_VIT, **LABELS)), processor


def _detr():
    backbone = hub.ResNetConfig(**_RESNET, out_features=["stage4"])
    config = hub.DetrConfig(backbone_config=backbone, init_std=0.3, **_TRANSFORMER, **LABELS)
    processor = hub.DetrImageProcessor(size={"shortest_edge": 64, "longest_edge": 100})
    return hub.DetrForObjectDetection(config), processor


def _rt_detr():
    config = hub.RTDetrConfig(
        backbone_config=hub.RTDetrResNetConfig(**_RESNET, **_STAGES), **_REAL_TIME
    )
    return hub.RTDetrForObjectDetection(config), hub.RTDetrImageProcessor(**_SQUARE)


def _d_fine():
    config = hub.DFineConfig(
        backbone_config=hub.RTDetrResNetConfig(**_RESNET, **_STAGES), **_REAL_TIME
    )
    return hub.DFineForObjectDetection(config), hub.RTDetrImageProcessor(**_SQUARE)


def _depth_anything(kind="metric"):
    config = hub.DepthAnythingConfig(
        backbone_config=hub.Dinov2Config(
            **_VIT, out_indices=[1, 2, 3, 4], reshape_hidden_states=False
        ),
        reassemble_hidden_size=32,
        neck_hidden_sizes=[8, 8, 16, 16],
        fusion_hidden_size=8,
        head_hidden_size=8,
        depth_estimation_type=kind,
        max_depth=10,
        initializer_range=0.1,
    )
    sizes = {
        "size": {"height": 56, "width": 56},
        "keep_aspect_ratio": True,
        "ensure_multiple_of": 14,
    }
    return hub.DepthAnythingForDepthEstimation(config), hub.DPTImageProcessor(**sizes)


_MAKERS = {"dinov2": _dinov2, "detr": _detr, "rt_detr": _rt_detr, "d_fine": _d_fine}
_MAKERS |= {"depth_anything": _depth_anything, "relative": lambda: _depth_anything("relative")}


def save(name, parent):
    """Returns the model's folder."""
    if not (folder := parent / name).exists():
        torch.manual_seed(0)
        for part in _MAKERS[name]():
            part.save_pretrained(folder)
    return folder


@torch.no_grad()
def run_plainly(folder, auto_class, image):
    """The library's own output for a PIL image, and its processor."""
    processor = hub.AutoImageProcessor.from_pretrained(folder)
    model = getattr(hub, f"AutoModelFor{auto_class}").from_pretrained(folder)
    return model(**processor(image, return_tensors="pt")), processor
