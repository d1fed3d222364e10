"""Low-rank adapters (Hu et al., ICLR 2022): adding peft's, and merging them into the weights."""

import re
from collections.abc import Sequence

from torch import nn

from expframe.data.io.tensor_files import Weights
from expframe.errors import InputError, require_extra
from expframe.models.trunks import Trunk
from expframe.utils.patterns import select_names

_DOWN, _UP = ".lora_A.default.weight", ".lora_B.default.weight"
_ATTENTION = re.compile(r"attn|attention")


def add_adapters(
    model: nn.Module, trunk: Trunk, targets: Sequence[str], rank: int, alpha: int
) -> None:
    """To the trunk's layers that `targets` name. Without any, to those of its attention, or if it
    has none to all. The trunk itself is frozen."""
    require_extra("transformers", "finetune=lora")
    from peft import LoraConfig, inject_adapter_in_model

    weights = [
        f"{name}.weight"
        for name, layer in model.named_modules()
        if type(layer) in (nn.Linear, nn.Conv2d) and getattr(layer, "groups", 1) == 1
        if f"{name}.weight" in trunk.parameters
    ]
    usual = list(filter(_ATTENTION.search, weights)) or weights
    if not (chosen := select_names("finetune.targets", targets, weights) or usual):
        raise InputError("The trunk has no plain Linear or Conv2d for LoRA. Use finetune=full.")
    frozen = set(trunk.parameters.values())
    trained = [p for p in model.parameters() if p.requires_grad and p not in frozen]
    layers = "|".join(re.escape(name.removesuffix(".weight")) for name in sorted(chosen))
    inject_adapter_in_model(LoraConfig(r=rank, lora_alpha=alpha, target_modules=layers), model)
    for parameter in trained:  # peft has frozen all but the adapters
        parameter.requires_grad_(True)


def without_adapters(name: str) -> str:
    return name.replace(".base_layer.", ".")


def merged(weights: Weights, scale: float) -> Weights:
    """Those of the model without adapters. `scale` is alpha over the rank."""
    plain = {
        without_adapters(name): tensor
        for name, tensor in weights.items()
        if not name.endswith((_DOWN, _UP))
    }
    for layer in (name.removesuffix(_DOWN) for name in weights if name.endswith(_DOWN)):
        base, up, down = plain[f"{layer}.weight"], weights[layer + _UP], weights[layer + _DOWN]
        change = up.flatten(1).double() @ down.flatten(1).double()
        plain[f"{layer}.weight"] = (base + scale * change.view(base.shape)).to(base.dtype)
    return plain
