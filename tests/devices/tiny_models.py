"""Overrides for the smallest form of each task, and of each model that is expframe's own."""

from harness import TINY, TINY_DENSE, TINY_DEPTH, TINY_DETECTION, TINY_SPARSE

TINIES = {
    "classification": [*TINY, "train.max_steps=4"],
    "detection": TINY_DETECTION,
    "depth": TINY_DEPTH,
    "sparse": TINY_SPARSE,
    "dense": TINY_DENSE,
}

SCENES = ["dataset.train_samples=12", "dataset.eval_samples=1"]
SMALL = "{channels:[8,8,8,8],stem_width:8}"
BOXES = ["dataset=shape_boxes", *SCENES, "model.pretrained=false"]
DEPTH = ["dataset=shape_depth", *SCENES, "transforms.size=64", "model.width=8"]
DEPTH += ["model.encoder=resnet10t", "model.pretrained=false", f"++model.options={SMALL}"]
PAIRS = ["dataset=shape_pairs", "dataset.train_scenes=3", "dataset.eval_scenes=1"]
PAIRS += ["model.width=16", "model.layers=2", "model.heads=4"]
FLOW = ["dataset=shape_flow", *SCENES, "model.low_size=32", "model.width=0.05"]
FLOW += ["model.backbone=resnet10t", "model.pretrained=false", f"++model.options={SMALL}"]
FLOW += ["parameter_groups.backbone.frozen=false"]
MODELS = {
    "resnet9": [
        *SCENES,
        "model.width=4",
        "task.mixup=0.2",
        "transforms=photos",
        "transforms.size=32",
    ],
    "mlp": [*SCENES, "task.cutmix=1"],
    "vit": [*SCENES, "model.width=16", "model.depth=1"],
    "ssd": [*BOXES, "model.backbone=resnet10t", f"++model.options={SMALL}", "transforms.size=64"],
    "ssd300": [*BOXES, "model.backbone=resnet18"],
    "deeplabv3lite_mobilenetv2": DEPTH,
    "fpn_aspp_mobilenetv2": DEPTH,
    "light_depth": [*DEPTH, "finetune=none"],
    "sgm": [*PAIRS, "model.reseed_before=[1]"],
    "superglue": PAIRS,
    "lightglue": PAIRS,
    "glunet": FLOW,
    "pdcnet": FLOW,
}
