"""State dicts of whole tensors, as files hold them, for a model that each rank holds whole."""

from typing import Any

import torch
from torch import Tensor, nn

from expframe.engine.weights import Weights


class StateDicts:
    def gather(self, module: nn.Module) -> Weights:
        """It may be the module's own tensors, and not copies."""
        return module.state_dict()

    def load(self, module: nn.Module, state: Weights) -> None:
        module.load_state_dict(state)

    def gather_optimizer(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        return optimizer.state_dict()

    def load_optimizer(self, optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
        optimizer.load_state_dict(state)
        for parameter, buffers in optimizer.state.items():
            # Fused kernels need the parameter's strides, and another layout may have saved others.
            for name, value in buffers.items():
                if isinstance(value, Tensor) and value.shape == parameter.shape and value.ndim > 1:
                    buffers[name] = torch.empty_like(parameter, dtype=value.dtype).copy_(value)

    def local_tensor(self, tensor: Tensor) -> Tensor:
        """The part of a tensor that this rank holds."""
        return tensor
