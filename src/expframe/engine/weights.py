"""A model's weights: copies, hashes and expframe's own file of them."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from expframe.data.io.tensor_files import Weights
from expframe.migration import with_version
from expframe.utils.files import write_atomically


def copy_to_cpu(weights: Weights) -> Weights:
    return {
        name: value.to("cpu", copy=True, memory_format=torch.contiguous_format)
        for name, value in weights.items()
    }


def weights_sha256(weights: Weights) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(weights.items()):
        digest.update(f"{name} {tensor.dtype} {list(tensor.shape)}\n".encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def model_sha256(model: nn.Module) -> str:
    return weights_sha256(copy_to_cpu(model.state_dict()))


def count_parameters(model: nn.Module) -> int:
    return sum(parameter.numel() for parameter in model.parameters())


def write_weights(path: Path, weights: Weights, metadata: Mapping[str, Any]) -> None:
    metadata = {**metadata, "sha256": weights_sha256(weights)}
    header = {"expframe": json.dumps(with_version("weights", metadata))}
    write_atomically(path, safetensors.torch.save(weights, header))
