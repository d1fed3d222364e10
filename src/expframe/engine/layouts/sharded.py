"""A sharded model: FSDP over the replicas, tensor parallelism within each, or both.

The layout trains a sharded copy. The caller's model is empty meanwhile, and gets the final weights
at the end, so nothing outside the loop ever meets a DTensor.
"""

import copy
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from functools import cache, partial
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module

from expframe.data.batches import GlobalBatch
from expframe.distributed.group import NO_TIMEOUT
from expframe.engine.layouts.base import Layout
from expframe.engine.layouts.blocks import blocks_of, plan_of
from expframe.engine.layouts.dtensors import ShardedStateDicts, count_shards, is_on_mesh_axis
from expframe.engine.objective import Objective
from expframe.engine.optimizers import parts_of
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Stage
from expframe.engine.weights import Weights, count_parameters
from expframe.errors import InputError

T = TypeVar("T")

_SMALLEST_BLOCK = 100_000  # parameters; gathering fewer costs more time than it saves memory
_NEED_WHOLE_TENSORS = (torch.optim.LBFGS, torch.optim.Adafactor, torch.optim.Muon)
_SUMS_UNUSED_PARAMETERS = hasattr(FSDPModule, "set_reduce_scatter_unused_params")


class Root(nn.Module):
    """The modules that a rank holds. FSDP gathers their parameters around any call through it."""

    def __init__(self, parts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.parts = nn.ModuleList(parts)

    def forward(self, *arguments: Any, function: Callable[..., Any]) -> Any:
        return function(*arguments)


@cache
def _device_mesh(device_type: str, shape: tuple[int, int, int]) -> DeviceMesh:
    mesh = init_device_mesh(device_type, shape, mesh_dim_names=("data", "pipeline", "tensor"))
    for group in mesh.get_all_groups():
        group.set_timeout(NO_TIMEOUT)
    return mesh


class Sharded(Layout):
    def __init__(self, stage: Stage, runtime: Runtime) -> None:
        super().__init__(stage, runtime)
        self._optimization, optimizer = stage.optimization, stage.optimization.optimizer
        for part in parts_of(optimizer):
            if isinstance(part, _NEED_WHOLE_TENSORS):
                raise InputError(
                    f"{type(part).__name__} needs whole tensors, and this layout cuts them up. "
                    "Use AdamW or SGD, or parallel=ddp alone.",
                    "optimizer",
                )
        if terms := stage.objective.terms_that_want("moving_average"):
            raise InputError(f"loss.{terms[0]} needs the whole moving average. Use parallel=ddp.")
        shape = (self._replicas, self.parallelism.pipeline_size, self.parallelism.tensor_size)
        with self.group.heartbeat.waiting_for_others():
            self._mesh = _device_mesh(self.group.device.type, shape)
        is_sender = self._replica == 0 and self._mesh.get_local_rank("tensor") == 0
        self.state_dicts = ShardedStateDicts(self.group, is_sender)
        self._unsharded = stage.objective
        self._shapes = [parameter.shape for parameter in stage.objective.parameters()]
        self._roots: dict[nn.Module, Root] = {}

        if stage.optimization.ema_decay:  # now, while the caller's model still has its weights
            self._model_copy = self._sharded_copy(share_storage=False).model
        self.objective = self._sharded_copy(share_storage=True)
        optimizer_state = optimizer.state_dict()
        self._repoint_optimizer(self._unsharded, self.objective)
        self.state_dicts.load_optimizer(optimizer, optimizer_state)
        for parameter in self._unsharded.parameters():
            parameter.data = parameter.new_empty(0)

    def gradient_norm(self, parameters: Sequence[Tensor]) -> Tensor:
        """Each shard counts once, however many ranks hold it."""
        holders = self._replicas * self.parallelism.tensor_size
        total = torch.zeros((), device=self.group.device)
        for gradient in (p.grad for p in parameters if p.grad is not None):
            squared_norm = self.state_dicts.local_tensor(gradient).float().norm().square()
            total += squared_norm * count_shards(gradient) / holders
        with self.group.heartbeat.waiting_for_others():
            dist.all_reduce(total)
        return total.sqrt()

    def clip_gradients(self, parameters: Sequence[Tensor], max_norm: float, norm: Tensor) -> None:
        factor = (max_norm / (norm + 1e-6)).clamp(max=1)
        for gradient in (p.grad for p in parameters if p.grad is not None):
            self.state_dicts.local_tensor(gradient).mul_(factor)

    def copy_model(self) -> nn.Module:
        return self._model_copy

    def call_with_full_parameters(self, model: nn.Module, function: Callable[[], T]) -> T:
        root = self._roots[model]
        with torch.no_grad(), _unsharding(root, all_at_once=not plan_of(model).blocks):
            result: T = root(function=function)
        return result

    def finish(self, weights: Weights) -> None:
        optimizer, unsharded = self._optimization.optimizer, self._unsharded
        loss_state, optimizer_state = self.state_dicts.gather(self.objective.loss), None
        if self._optimization.keep_optimizer_state:
            gathered = self.state_dicts.gather_optimizer(optimizer)
            optimizer_state = self.group.broadcast_from_main(lambda: gathered)
        optimizer.state.clear()
        self.objective.zero_grad()
        self._repoint_optimizer(self.objective, unsharded)
        for parameter, shape in zip(unsharded.parameters(), self._shapes, strict=True):
            parameter.data = parameter.new_empty(shape)
        if self.group.is_main:
            unsharded.model.load_state_dict(weights)
            unsharded.loss.load_state_dict(loss_state)
        self.group.broadcast_tensors([*unsharded.parameters(), *unsharded.buffers()])
        if optimizer_state is not None:
            optimizer.load_state_dict(optimizer_state)

    def _sum_gradients(self, batch: GlobalBatch, loss_factor: float) -> None:
        parallelism = self.parallelism
        may_mismatch = parallelism.fsdp and self._replicas > 1 and not _SUMS_UNUSED_PARAMETERS
        with self._requiring_same_parameters_used() if may_mismatch else nullcontext():
            self._run_micro_batches(batch, loss_factor * self._replicas)  # FSDP takes their mean
        if (self.group.rank + 1) % parallelism.ranks_per_replica:
            self.sample_losses = []  # a replica's last rank reports them, so that they count once
        trainable = [p for p in self._roots[self.objective.model].parameters() if p.requires_grad]
        outside_fsdp = [p for p in trainable if not (parallelism.fsdp and p.ndim)]
        if self._replicas > 1:
            self._average_gradients(outside_fsdp, "data")
        if parallelism.tensor_size > 1 and not parallelism.deterministic:
            # Kernels that are not deterministic would let each rank's copy drift its own way.
            replicated = [p for p in trainable if not is_on_mesh_axis(p, "tensor")]
            self._average_gradients(replicated, "tensor")

    @contextmanager
    def _requiring_same_parameters_used(self) -> Iterator[None]:
        """An older FSDP would add one rank's gradient to that of another rank's other parameter."""
        used: list[str] = []
        with ExitStack() as hooks:
            for name, parameter in self.objective.named_parameters():
                if parameter.requires_grad and parameter.ndim:
                    hook = partial(lambda name, _: used.append(name), name)
                    hooks.enter_context(parameter.register_post_accumulate_grad_hook(hook))
            yield
        if self.group.reduce({tuple(used)}, set.union, len) > 1:
            raise InputError(
                "The ranks used different parameters in one step, which FSDP cannot sum in torch "
                f"{torch.__version__}. Upgrade to torch 2.14, or use parallel=ddp.",
                "parallel.layout",
            )

    def _average_gradients(self, parameters: Sequence[Tensor], mesh_axis: str) -> None:
        gradients = []
        for parameter in parameters:
            if parameter.grad is None:
                parameter.grad = torch.zeros_like(parameter)
            gradients.append(self.state_dicts.local_tensor(parameter.grad))
        if not gradients:
            return
        group = self._mesh.get_group(mesh_axis)
        flat = torch.cat([gradient.flatten() for gradient in gradients]).div_(group.size())
        with self.group.heartbeat.waiting_for_others():
            dist.all_reduce(flat, group=group)
        means = flat.split([gradient.numel() for gradient in gradients])
        for gradient, mean in zip(gradients, means, strict=True):
            gradient.copy_(mean.view_as(gradient))

    def _run_micro_batches(self, batch: GlobalBatch, loss_factor: float) -> None:
        through_root = partial(self._roots[self.objective.model], function=self.objective)
        for position in range(len(batch.micro_batches)):
            self._run_micro_batch(through_root, batch, position, loss_factor)

    def _sharded_copy(self, share_storage: bool) -> Objective:
        source = self._unsharded
        not_copied: dict[int, Any] = {id(source.loss_function): source.loss_function}
        if share_storage:
            for parameter in source.parameters():
                not_copied[id(parameter)] = nn.Parameter(
                    parameter.detach(), parameter.requires_grad
                )
        objective = copy.deepcopy(source, not_copied).to(memory_format=torch.contiguous_format)
        plan, blocks = plan_of(objective.model), blocks_of(objective.model)
        if self.parallelism.tensor_size > 1:
            styles: dict[str, Any] = dict.fromkeys(plan.columns, ColwiseParallel())
            styles |= dict.fromkeys(plan.rows, RowwiseParallel())
            parallelize_module(objective.model, self._mesh["tensor"], styles, src_data_rank=None)
        root = self._roots[objective.model] = Root(self._local_modules(objective))
        if self.parallelism.fsdp:
            scalars = {parameter for parameter in root.parameters() if parameter.ndim == 0}
            local = set(root.modules())
            large = [b for b in blocks if plan.blocks or count_parameters(b) >= _SMALLEST_BLOCK]
            for unit in [*(block for block in large if block in local), root]:
                sharded = fully_shard(unit, mesh=self._mesh["data"], ignored_params=scalars)
            if _SUMS_UNUSED_PARAMETERS:  # ranks may differ in what they use
                sharded.set_reduce_scatter_unused_params(True)
        return objective

    def _local_modules(self, objective: Objective) -> list[nn.Module]:
        return [objective.model, objective.loss]

    def _repoint_optimizer(self, old: Objective, new: Objective) -> None:
        by_name = dict(new.named_parameters())
        replacements = {id(parameter): by_name[name] for name, parameter in old.named_parameters()}
        for group in self._optimization.optimizer.param_groups:
            group["params"] = [replacements[id(parameter)] for parameter in group["params"]]


@contextmanager
def _unsharding(root: Root, all_at_once: bool) -> Iterator[None]:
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
