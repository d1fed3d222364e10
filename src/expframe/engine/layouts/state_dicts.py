"""State dicts of whole tensors, as files hold them, for a model that each rank holds whole."""

from collections.abc import Collection
from typing import Any

import torch
from torch import Tensor, nn

from expframe.engine.weights import Weights


class StateDicts:
    def gather(self, module: nn.Module) -> Weights:
        """It may be the module's own tensors, and not copies."""
        return module.state_dict()

    def load(self, module: nn.Module, state: Weights, optional: Collection[str] = ()) -> None:
        """The module keeps those of its `optional` tensors that the state lacks."""
        current = module.state_dict()
        kept = {name: current[name] for name in optional if name not in state}
        given = {name: self.placed_like(t, current.get(name, t)) for name, t in state.items()}
        module.load_state_dict(kept | given)

    def placed_like(self, whole: Tensor, like: Tensor) -> Any:
        return whole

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
