"""A model in pieces: FSDP over the replicas, tensor parallelism within each, or both.

The layout trains a copy that it has cut up. The caller's model is empty meanwhile, and gets the
scored weights at the end, so nothing outside the loop ever meets a piece.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from expframe.config.schema import Config
from expframe.distributed.device import is_exact
from expframe.distributed.group import NEVER, Ranks
from expframe.engine.layouts.base import Layout, Step
from expframe.engine.layouts.blocks import blocks_of, plan_of
from expframe.engine.layouts.dtensors import (
    count_pieces,
    gather_whole,
    is_cut,
    is_elsewhere,
    local,
    piece_of,
)
from expframe.engine.objective import Objective
from expframe.engine.weights import Weights
from expframe.errors import InputError

T = TypeVar("T")

_SMALLEST_BLOCK = 100_000  # parameters; gathering less costs more time than it saves memory
_NEED_WHOLE_TENSORS = (torch.optim.LBFGS, torch.optim.Adafactor, torch.optim.Muon)


class Root(nn.Module):
    """What a rank computes with. FSDP gathers its parameters around any call made through it."""

    def __init__(self, parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, *arguments: Any, function: Callable[..., Any]) -> Any:
        return function(*arguments)


@cache
def _mesh(device_type: str, shape: tuple[int, int, int]) -> DeviceMesh:
    mesh = init_device_mesh(device_type, shape, mesh_dim_names=("data", "pipeline", "tensor"))
    for group in mesh.get_all_groups():
        group.set_timeout(NEVER)
    return mesh


class Sharded(Layout):
    def __init__(
        self, config: Config, objective: Objective, optimizer: torch.optim.Optimizer, ranks: Ranks
    ) -> None:
        super().__init__(config, objective, ranks)
        if isinstance(optimizer, _NEED_WHOLE_TENSORS):
            told = f"{type(optimizer).__name__} needs whole tensors, and this layout cuts them up."
            raise InputError(f"{told} Use AdamW or SGD, or parallel=ddp alone.", "optimizer")
        parallel = config.parallel
        shape = (self.replicas, parallel.pipeline.size, parallel.tensor.size)
        with ranks.pulse.waiting_for_others():
            self._mesh = _mesh(ranks.device.type, shape)
        self._speaks_for_stage = self.replica == 0 and self._mesh.get_local_rank("tensor") == 0
        self._reports_terms = ranks.rank % parallel.model_ranks == parallel.model_ranks - 1
        self._whole, self._optimizer = objective, optimizer
        self._roots: dict[nn.Module, Root] = {}

        self._shapes = [parameter.shape for parameter in objective.parameters()]
        self._twin = self._cut_copy(shares_weights=False).model if config.train.ema else None
        self.objective = self._cut_copy(shares_weights=True)
        state = optimizer.state_dict()
        self._hand_optimizer(objective, self.objective)
        self.load_optimizer_state(optimizer, state)
        for parameter in objective.parameters():
            parameter.data = parameter.new_empty(0)

    def copy_of_model(self) -> nn.Module:
        assert self._twin is not None
        return self._twin

    def whole_state(self, module: nn.Module) -> Weights:
        return gather_whole(module.state_dict(), self.ranks, self._speaks_for_stage)

    def load_state(self, module: nn.Module, state: Weights) -> None:
        own = module.state_dict()
        module.load_state_dict({k: piece_of(v, own.get(k, v)) for k, v in state.items()})

    def optimizer_state(self, optimizer: torch.optim.Optimizer) -> dict[str, Any]:
        own = optimizer.state_dict()
        return own | {"state": gather_whole(own["state"], self.ranks, self._speaks_for_stage)}

    def load_optimizer_state(self, optimizer: torch.optim.Optimizer, state: dict[str, Any]) -> None:
        parameters = [p for group in optimizer.param_groups for p in group["params"]]
        pieces = {
            index: {
                name: piece_of(value, parameters[index]) if isinstance(value, Tensor) else value
                for name, value in own.items()
            }
            for index, own in state["state"].items()
            if not is_elsewhere(parameters[index])
        }
        optimizer.load_state_dict(state | {"state": pieces})
        # A GPU's grouped kernels take pieces or whole tensors, and no mixture.
        is_mixed = len({isinstance(parameter, DTensor) for parameter in parameters}) > 1
        for group in optimizer.param_groups:
            group |= {key: False for key in ["fused", *["foreach"] * is_mixed] if key in group}

    def gradient_norm(self, parameters: Sequence[Tensor]) -> Tensor:
        """Each piece counts once, however many ranks hold it."""
        holders = self.replicas * self._config.parallel.tensor.size
        total = torch.zeros((), device=self.ranks.device)
        for gradient in (p.grad for p in parameters if p.grad is not None):
            total += local(gradient).float().norm().square() * count_pieces(gradient) / holders
        with self.ranks.pulse.waiting_for_others():
            dist.all_reduce(total)
        return total.sqrt()

    def clip(self, parameters: Sequence[Tensor], limit: float, norm: Tensor) -> None:
        factor = (limit / (norm + 1e-6)).clamp(max=1)
        for gradient in (p.grad for p in parameters if p.grad is not None):
            local(gradient).mul_(factor)

    def local(self, tensor: Tensor) -> Tensor:
        return local(tensor)

    def evaluating(self, model: nn.Module, evaluate: Callable[[], T]) -> T:
        root = self._roots[model]
        with torch.no_grad(), _gathered(root, all_at_once=not plan_of(model).blocks):
            result: T = root(function=evaluate)
        return result

    def finish(self, weights: Weights) -> None:
        terms = self.whole_state(self.objective.loss)
        is_reused = self._config.script.name is not None  # a script may go on with its optimiser
        state = self.optimizer_state(self._optimizer) if is_reused else None
        state = self.ranks.from_main(lambda: state)
        self._optimizer.state.clear()
        self.objective.zero_grad()
        self._hand_optimizer(self.objective, whole := self._whole)
        for parameter, shape in zip(whole.parameters(), self._shapes, strict=True):
            parameter.data = parameter.new_empty(shape)
        if self.ranks.is_main:
            whole.model.load_state_dict(weights)
            whole.loss.load_state_dict(terms)
        self.ranks.copy_from_main([*whole.parameters(), *whole.buffers()])
        if state is not None:
            self._optimizer.load_state_dict(state)

    def _sum_gradients(self, step: Step, factor: float) -> None:
        self._run_shards(step, factor * self.replicas)  # FSDP takes the mean over the replicas
        root = self._roots[self.objective.model]
        is_fsdp = self._config.parallel.layout == "fsdp"
        rest = [p for p in root.parameters() if p.requires_grad and not (is_fsdp and p.ndim)]
        if rest and self.replicas > 1:
            self._average(rest, over="data")
        if self._config.parallel.tensor.size > 1 and not is_exact(self._config, self.ranks.device):
            # Kernels that are not deterministic would let each rank's copy drift its own way.
            whole = [p for p in root.parameters() if p.requires_grad and not is_cut(p, "tensor")]
            self._average(whole, over="tensor")

    def _average(self, parameters: Sequence[Tensor], over: str) -> None:
        for parameter in (p for p in parameters if p.grad is None):
            parameter.grad = torch.zeros_like(parameter)
        gradients = [local(p.grad) for p in parameters if p.grad is not None]
        if not gradients:
            return
        group = self._mesh.get_group(over)
        flat = torch.cat([gradient.flatten() for gradient in gradients]).div_(group.size())
        with self.ranks.pulse.waiting_for_others():
            dist.all_reduce(flat, group=group)
        for own, mean in zip(gradients, flat.split([g.numel() for g in gradients]), strict=True):
            own.copy_(mean.view_as(own))

    def _run_shards(self, step: Step, factor: float) -> None:
        through_root = partial(self._roots[self.objective.model], function=self.objective)
        for position in range(len(step.shards)):
            self._backward_shard(through_root, step, position, factor)

    def _cut_copy(self, shares_weights: bool) -> Objective:
        shared: dict[int, Any] = {id(self._whole.task): self._whole.task}
        for parameter in self._whole.parameters() if shares_weights else ():
            shared[id(parameter)] = nn.Parameter(parameter.detach(), parameter.requires_grad)
        objective = copy.deepcopy(self._whole, shared).to(memory_format=torch.contiguous_format)
        plan, blocks = plan_of(objective.model), blocks_of(objective.model)
        if self._config.parallel.tensor.size > 1:
            styles = dict.fromkeys(plan.columns, ColwiseParallel()) | dict.fromkeys(
                plan.rows, RowwiseParallel()
            )
            parallelize_module(
                objective.model, self._mesh["tensor"], dict(styles), src_data_rank=None
            )
        root = self._roots[objective.model] = Root(self._own_parts(objective))
        if self._config.parallel.layout == "fsdp":
            scalars = {parameter for parameter in root.parameters() if parameter.ndim == 0}
            held = set(root.modules())
            large = [b for b in blocks if plan.blocks or _size(b) >= _SMALLEST_BLOCK]
            for unit in [*(block for block in large if block in held), root]:
                sharded = fully_shard(unit, mesh=self._mesh["data"], ignored_params=scalars)
            sharded.set_reduce_scatter_unused_params(True)  # ranks may differ in what they use
        return objective

    def _own_parts(self, objective: Objective) -> list[nn.Module]:
        return [objective.model, objective.loss]

    def _hand_optimizer(self, old: Objective, new: Objective) -> None:
        by_name = dict(new.named_parameters())
        twins = {id(parameter): by_name[name] for name, parameter in old.named_parameters()}
        for group in self._optimizer.param_groups:
            group["params"] = [twins[id(parameter)] for parameter in group["params"]]


def _size(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


@contextmanager
def _gathered(root: Root, all_at_once: bool) -> Iterator[None]:
    """A model without a plan may call its blocks differently on each rank, as a matcher that stops
    early does. So all are gathered first, and its evaluation needs no exchange."""
    units = [module for module in root.modules() if isinstance(module, FSDPModule)]
    if all_at_once and units:
        root(function=lambda: None)  # FSDP sets itself up in its first call
        for unit in units[1:]:
            unit.set_reshard_after_forward(False, recurse=False)
            unit.unshard()
    yield
    for unit in units:
        if unit is not units[0]:
            unit.set_reshard_after_forward(True, recurse=False)
        unit.reshard()
