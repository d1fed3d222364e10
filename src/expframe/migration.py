"""The version of every stored format, and the steps that upgrade an older one as it is read.

No other module knows a version. A change to a config key, to its default's meaning or to a
`_target_` path needs a step here, or stored runs would count as changed.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from expframe.errors import InputError
from expframe.utils.files import parse_json, write_json

NUMERICS_VERSION = 5
"""Raise it when a change gives an unchanged config other weights. A run that is resumed across the
change goes on, and reports `exact: false`."""

SPLIT_RULES = 2
"""A run keeps the splits that it began with. Under 1, a holdout of files was drawn by sample,
copies of scored samples were trained on, and a test split could choose the weights."""

DECAY_RULES = 2
"""A run keeps the optimiser's groups that it began with. Under 1, what a model lists in
`no_weight_decay()` was decayed."""

Content = dict[str, Any]
Kind = Literal[
    "analysis", "baseline", "checkpoint", "config", "identity", "manifest", "metrics", "onnx",
    "predictions", "predictor", "provenance", "queue", "result", "samples", "study", "sweep",
    "trace", "weights",
]  # fmt: skip


def _move_fused_to_optimizer(config: Content) -> None:
    fusable = [f"torch.optim.{name}" for name in ("Adam", "AdamW", "SGD")]
    if config["train"].pop("fused", True) is False and config["optimizer"]["_target_"] in fusable:
        config["optimizer"].setdefault("fused", False)


def _move_fused_override(study: Content) -> None:
    replacements = {"train.fused=false": "++optimizer.fused=false", "train.fused=true": None}
    overrides = (replacements.get(o.lower(), o) for o in study["command"]["overrides"])
    study["command"]["overrides"] = list(filter(None, overrides))


_OWN, _TORCHVISION = "expframe.data.transforms.", "torchvision.transforms."
_DEPTH_RESIZE = "expframe.tasks.depth.transforms.Resize"
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


def _keep_transforms(config: Content) -> None:
    """Until format 3, depth was resized by area, and no range was measured."""
    transforms = config["transforms"]
    for node in (*transforms["train"], *transforms["eval"]):
        if node["_target_"] == _DEPTH_RESIZE:
            node["interpolation"] = "area"
    if todays_transforms(transforms) != transforms | {"range": "auto"}:
        transforms["range"] = None


def todays_transforms(old: Content) -> Content:
    """How today's built-in choices spell the `transforms` of a config from before format 3. Such a
    run keeps its own, and the command that began it must still find it."""
    return old | {"range": "auto", **{key: _todays_nodes(old[key]) for key in ("train", "eval")}}


def _todays_nodes(old: list[Content]) -> list[Content]:
    nodes: list[Content] = []
    for node in old:
        name = node["_target_"].removeprefix(_TORCHVISION)
        names_other_code = str(node).count("_target_") > 1
        if names_other_code or (name == node["_target_"] and name != _DEPTH_RESIZE):
            nodes.append(node)
        elif name == "RandomHorizontalFlip" and nodes and "pixels" in nodes[-1]:
            nodes[-1] = nodes[-1] | {"flip": node.get("p", 0.5)}
        elif name == "RandomHorizontalFlip":
            flips = {"horizontal": node.get("p", 0.5), "vertical": 0}
            nodes.append({"_target_": f"{_OWN}RandomFlip", **flips})
        elif name == "Normalize":
            kept = {
                key: None if node[key] == usual else node[key] for key, usual in _IMAGENET.items()
            }
            nodes.append({"_target_": f"{_OWN}Normalize", **kept})
        elif name in ("Resize", "CenterCrop", "RandomResizedCrop", "ColorJitter"):
            renamed = {"Resize": "CenterSquare", "CenterCrop": "Resize"}.get(name, name)
            nodes.append(node | {"_target_": _OWN + renamed})
        elif name != "ToTensor":
            is_added = name == _DEPTH_RESIZE
            nodes.append({k: v for k, v in node.items() if not (is_added and k == "interpolation")})
    return sorted(nodes, key=lambda node: node["_target_"] == f"{_OWN}ColorJitter")


NEW_DATASET_KEYS = ("accept", "class_case", "columns", "separator")
"""Since format 4. Their default is null, and they are not added to an older config."""
# By data set, a key whose default changed in format 4: the value that means what the old default
# did, and today's default.
_RENEWED_DEFAULTS: dict[str, tuple[str, Any, Any]] = {
    "expframe.tasks.detection.coco.Coco": ("keep_parents", True, False),
    "expframe.tasks.detection.voc.Voc": ("one_based", False, None),
    "expframe.tasks.depth.nyu.Nyu": ("scale", "by_type", None),
    "expframe.tasks.depth.pairs.DepthPairs": ("scale", "by_type", None),
}


def _keep_dataset_defaults(config: Content) -> None:
    data = config["data"]
    for node in (config["dataset"], *data["mix"].values(), *data["eval"].values()):
        if renewed := _RENEWED_DEFAULTS.get(node["_target_"]):
            key, former, _ = renewed
            if node.get(key) is None:
                node[key] = former


def former_defaults(old: Content, new: Content) -> Content:
    """What a data set's node from before format 4 has by default, where `new` has today's default.
    Such a run keeps its own, and the command that began it must still find it."""
    renewed = _RENEWED_DEFAULTS.get(new["_target_"])
    if not renewed or "accept" in old or old.get("_target_") != new["_target_"]:
        return {}
    key, former, today = renewed
    return {key: former} if old.get(key) == former and new.get(key, today) == today else {}


def _find_unused_parameters(config: Content) -> None:
    """It was off by default, and changes no result."""
    config["parallel"]["find_unused_parameters"] = True


def _drop_task_target(config: Content) -> None:
    """Until format 6 it was accepted and had no effect."""
    config["task"].pop("_target_", None)


_PAIRS = ("expframe.tasks.sparse_matching.benchmarks.", "expframe.matching.pairs.")
_SCORING = {"homography_ransac_pixels": None, "protocol": None, "estimator": "opencv", "orders": 1}
_TASK_KEYS_OF_FORMAT_7: dict[str, Content] = {
    "depth": {"align": None, "flip": False, "intrinsics": None},
    "sparse_matching": _SCORING,
    "dense_matching": {
        **{"matches": 5000, "min_confidence": 0.1, "pixel_tolerance": 3.0},
        **{"epipolar_tolerance": 0.005, "pose_ransac_pixels": None, **_SCORING},
    },
}


def _share_pairs_between_matchers(config: Content) -> None:
    """A RANSAC threshold of 1 is what null gives outside the benchmarks, which bring their own."""
    task, data = config["task"], config["data"]
    for key, default in _TASK_KEYS_OF_FORMAT_7.get(task["name"], {}).items():
        task.setdefault(key, default)
    if task["name"] == "sparse_matching" and task.get("pose_ransac_pixels") == 1:
        task["pose_ransac_pixels"] = None
    for node in (config["dataset"], *data["mix"].values(), *data["eval"].values()):
        if node["_target_"].startswith(_PAIRS[0]):
            node |= {"_target_": node["_target_"].replace(*_PAIRS), "matches_file": None}


_MATCHERS = "expframe.tasks.sparse_matching."
_MODEL_KEYS_OF_FORMAT_8: dict[str, Content] = {
    f"{_MATCHERS}lightglue.LightGlue": {"use_scale_and_orientation": False},
    f"{_MATCHERS}sgm.Sgm": {"sinkhorn": "balanced"},
    f"{_MATCHERS}superglue.SuperGlue": {"sinkhorn": "balanced"},
}


def _add_keys_of_published_models(config: Content) -> None:
    if config["task"]["name"] == "sparse_matching":
        config["task"].setdefault("features_weights", None)
    for key, default in _MODEL_KEYS_OF_FORMAT_8.get(config["model"]["_target_"], {}).items():
        config["model"].setdefault(key, default)


# Each step changes its content in place. The first leads from format 1 to 2. The configs inside a
# sweep or a baseline carry versions of their own.
_STEPS: dict[Kind, list[Callable[[Content], object]]] = {
    "config": [
        _move_fused_to_optimizer,
        _keep_transforms,
        _keep_dataset_defaults,
        _find_unused_parameters,
        _drop_task_target,
        _share_pairs_between_matchers,
        _add_keys_of_published_models,
    ],
    "baseline": [lambda baseline: None],  # it may now hold a trace, and predictions
    "study": [_move_fused_override],
    "checkpoint": [
        lambda checkpoint: checkpoint.update(arithmetic=1),
        lambda checkpoint: checkpoint.update(contents={}),
        lambda checkpoint: checkpoint.update(left_out=None),
    ],
    "weights": [
        lambda metadata: metadata.update(split_rules=1),
        lambda metadata: None,  # a file may now have adapters, or leave tensors out
    ],
    "onnx": [lambda metadata: None],  # `preprocessing` has more keys; a file is never rewritten
}


def with_version(kind: Kind, content: Mapping[str, Any]) -> Content:
    return {"format": None, **content} | {"format": len(_STEPS.get(kind, [])) + 1}


def upgrade(kind: Kind, content: Any, source: Path | str, remedy: str) -> Content:
    """Brings what was read from `source` to today's format, in place."""
    if not isinstance(content, dict) or "format" not in content:
        raise InputError(f"{source} has no 'format' key, so expframe did not write it. {remedy}")
    steps = _STEPS.get(kind, [])
    if type(content["format"]) is not int or not 1 <= content["format"] <= len(steps) + 1:
        raise InputError(
            f"{source} has format {content['format']!r} and this expframe reads format "
            f"{len(steps) + 1}. Upgrade expframe."
        )
    try:
        for step in steps[content["format"] - 1 :]:
            step(content)
    except (AttributeError, KeyError, TypeError) as error:
        raise InputError(f"{source} is not as expframe wrote it ({error!r}). {remedy}") from None
    return with_version(kind, content)


def read_stored(
    kind: Kind, path: Path, remedy: str, shape: type[BaseModel] | None = None
) -> Content:
    """`shape` declares what the caller relies on."""
    content = upgrade(kind, parse_json(path, remedy), path, remedy)
    if shape is not None:
        require_shape(content, shape, path, remedy)
    return content


def require_shape(content: Any, shape: type[BaseModel], source: Path, remedy: str) -> None:
    try:
        shape.model_validate(content)
    except ValidationError as error:
        first = error.errors()[0]
        fault = f"{'.'.join(map(str, first['loc']))}: {first['msg']}".removeprefix(
            ": Value error, "
        )
        raise InputError(f"{source} is not as expframe wrote it ({fault}). {remedy}") from None


def write_stored(kind: Kind, path: Path, content: Mapping[str, Any]) -> None:
    write_json(path, with_version(kind, content))
