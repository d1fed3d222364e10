"""The weights of LightGlue, SGMNet and LoFTR, from their authors' files."""

import re
from collections.abc import Collection

import torch
from torch import Tensor

from expframe import InputError
from expframe.data.io.tensor_files import Weights
from expframe.interfaces.published import PublishedWeights, renamed, without_prefix
from expframe.tasks.sparse_matching.lightglue import LightGlue
from expframe.tasks.sparse_matching.loftr import Loftr
from expframe.tasks.sparse_matching.sgm import Sgm
from expframe.tasks.sparse_matching.superglue import SuperGlue

_HEADS = 4
_AS_TRAINED = {"descriptor_start": False, "heads": _HEADS}
_AS_SGMNET = _AS_TRAINED | {"sinkhorn": "sgmnet", "sinkhorn_iterations": 100}

_LIGHTGLUE_NAMES = {
    r"^(self_attn|cross_attn)\.(\d+)": r"transformers.\2.\1",  # as in the released files
    r"^transformers": "layers",
    r"self_attn\.Wqkv": "within",
    r"self_attn": "within_update",
    r"cross_attn\.to_qk": "across_key",
    r"cross_attn\.to_v": "across_value",
    r"cross_attn": "across_update",
    r"_update\.(out_proj|to_out)": "_update.merge",
    r"ffn\.3": "last",
    r"ffn": "hidden",
    r"^input_proj": "embedding.projection",
    r"^posenc\.Wr": "angles",
    r"^log_assignment": "assignments",
    r"final_proj": "comparison.projection",
    r"^token_confidence\.(\d+)\.token\.0": r"confidences.\1",
}
_SGMNET_NAMES = {
    r"^position_encoder\.12": "position_encoder.last",
    **{rf"^position_encoder\.{3 * n}\.": f"position_encoder.hidden.{n}." for n in range(4)},
    **{rf"^position_encoder\.{3 * n + 1}\.": f"position_encoder.norms.{n}.norm." for n in range(4)},
    r"^hybrid_block": "layers",
    r"^self_attention_block": "within",
    r"^cross_attention_block": "across",
    r"attention_block_down": "pool",
    r"attention_block_self": "within",
    r"attention_block_up": "unpool",
    r"cross_filter": "across",
    r"cluster_filter": "fuse",
    r"(cat|attention)_filter": "update",
    r"(fuse|update)\.0": r"\1.hidden.0",
    r"(fuse|update)\.1": r"\1.norms.0.norm",
    r"(fuse|update)\.3": r"\1.last",
    r"(query|key|value)_filter": r"\1",
    r"mh_filter": "merge",
    r"confidence_filter": "classifier",
    r"shot_cut": "shortcut",
    **{rf"classifier\.conv\.{4 * n + 1}": f"classifier.norms.{n}.norm" for n in range(2)},
    **{rf"classifier\.conv\.{4 * n + 3}": f"classifier.linears.{n}" for n in range(2)},
    r"^mid_final_project": "reseed_comparison.projection",
    r"^final_project": "comparison.projection",
}


def recognise_matcher(
    weights: Weights, file_name: str, features: str | None
) -> PublishedWeights | None:
    """`features` is the task's kind of them, unless the user brings their own."""
    if own := without_prefix(weights, "posenc.Wr.weight"):
        return _lightglue(own, file_name, features)
    if own := without_prefix(weights, "hybrid_block.0.cross_filter.mh_filter.weight"):
        return _sgm(_of_sgmnet(own, "SGM", features))
    if own := without_prefix(weights, "self_attention_block.0.mh_filter.weight"):
        return _sg(_of_sgmnet(own, "SG", features))
    if own := without_prefix(weights, "loftr_coarse.layers.0.q_proj.weight"):
        return _loftr(own, file_name)
    return None


def _lightglue(weights: Weights, file_name: str, features: str | None) -> PublishedWeights:
    tensors = renamed(weights, _LIGHTGLUE_NAMES)
    tensors.pop("confidence_thresholds", None)
    for name in filter(re.compile(r"\.within\.").search, tensors):
        tensors[name] = _deinterleaved(tensors[name], 3)  # query, key and value
    kinds = ["aliked", "disk"] if "embedding.projection.weight" in tensors else ["superpoint"]
    kinds = ["sift"] if tensors["angles.weight"].shape[1] == 4 else kinds
    # Nothing but its name tells the file for DISK from that for ALIKED.
    kinds = [kind for kind in kinds if f"{kind}_lightglue" in file_name] or kinds
    choice = " or ".join(f"model=lightglue_{kind}" for kind in kinds)
    fitting = ["rootsift_lightglue"] if kinds == ["sift"] else kinds
    _require_features("LightGlue", features, fitting, choice)
    return PublishedWeights("LightGlue", tensors, LightGlue, choice, _AS_TRAINED, False)


def _of_sgmnet(weights: Weights, title: str, features: str | None) -> Weights:
    """Its layers are convolutions of width 1."""
    tensors = {n: t[..., 0] if t.ndim == 3 else t for n, t in weights.items()}
    is_of_sift = len(tensors.get("final_project.weight", ())) == 128
    choice = f"model=sgmnet_{title.lower()}"
    _require_features(title, features, ["rootsift" if is_of_sift else "superpoint"], choice)
    return renamed(tensors, _SGMNET_NAMES)


def _sgm(tensors: Weights) -> PublishedWeights:
    middle = sorted(int(n.partition(".")[2]) for n in tensors if n.startswith("mid_dustbin."))
    dustbins = [*(f"mid_dustbin.{layer}" for layer in middle), "dustbin"]
    tensors["dustbins"] = torch.stack([tensors.pop(name) for name in dustbins])
    options = {"reseed_before": middle, "reseed_iterations": 10, "attention_radii": None}
    return PublishedWeights("SGM", tensors, Sgm, "model=sgmnet_sgm", _AS_SGMNET | options, False)


def _sg(tensors: Weights) -> PublishedWeights:
    for name, tensor in tensors.items():
        if re.search(r"\.(query|key|value)\.", name):
            tensors[name] = _deinterleaved(tensor, _HEADS)
        elif name.endswith(".merge.weight"):
            tensors[name] = _deinterleaved(tensor.T, _HEADS).T
    return PublishedWeights("SG", tensors, SuperGlue, "model=sgmnet_sg", _AS_SGMNET, False)


def _loftr(weights: Weights, file_name: str) -> PublishedWeights:
    """The weights called `new` were trained with another encoding of positions."""
    tensors = {f"matcher.{name}": tensor for name, tensor in weights.items()}
    named = re.search(r"outdoor|indoor(_ds_new)?", file_name)
    options = {"variant": named[0].replace("_ds", "")} if named else {}
    choice = " ".join(["model=loftr", *(f"model.variant={name}" for name in options.values())])
    return PublishedWeights("LoFTR", tensors, Loftr, choice, options)


def _deinterleaved(rows: Tensor, parts: int) -> Tensor:
    """From rows that belong to the parts in turn, to one block of rows for each part."""
    return torch.unflatten(rows, 0, (-1, parts)).transpose(0, 1).flatten(0, 1)


def _require_features(title: str, given: str | None, fitting: Collection[str], choice: str) -> None:
    if given is not None and given not in fitting:
        own = " Those features come from dataset.features_file, or a module of your own."
        raise InputError(
            f"init.weights are {title}'s for {' or '.join(fitting)}, and task.features is {given}. "
            f"Use {choice}.{own * ('superpoint' in fitting)}"
        )
