"""A model cut into consecutive pipeline stages, through which a step's micro-batches pass."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from expframe.data.batches import GlobalBatch
from expframe.engine.layouts.blocks import plan_of
from expframe.engine.layouts.sharded import Sharded
from expframe.engine.objective import Objective, SampleLosses
from expframe.engine.weights import count_parameters
from expframe.errors import InputError
from expframe.utils.seeding import seed_all

_CONTRACT = "A pipeline needs a task whose loss calls the model once, with one tensor."


class _CapturedInput(BaseException):
    """Carries the model's input out of the task's loss."""


class Pipelined(Sharded):
    _schedules: dict[tuple[object, ...], Schedule1F1B | ScheduleGPipe] | None = None

    def _local_modules(self, objective: Objective) -> list[nn.Module]:
        stages = split_evenly(plan_of(objective.model).layers, self.parallelism.pipeline_size)
        self._stage_index = self._mesh.get_local_rank("pipeline")
        self._is_last = self._stage_index == len(stages) - 1
        layers = nn.Sequential(*stages[self._stage_index])
        modules: list[nn.Module] = [layers, objective.loss] if self._is_last else [layers]
        local = {parameter for module in modules for parameter in module.parameters()}
        for module in objective.modules():
            for name, parameter in list(module.named_parameters(recurse=False)):
                if parameter not in local:
                    empty = torch.empty(0, device=self.group.device)
                    setattr(module, name, nn.Parameter(empty, parameter.requires_grad))
        objective.model.forward = partial(self._inference_forward, layers)
        return modules

    def _run_micro_batches(self, batch: GlobalBatch, loss_factor: float) -> None:
        positions = range(len(batch.micro_batches))
        inputs = [self._model_input(batch, position) for position in positions]
        # The stages agree on one shape, so a micro-batch that is a sample short repeats its last.
        rows = torch.arange(max(map(len, inputs)), device=self.group.device)
        padded = [(values[rows.clamp(max=len(values) - 1)],) for values in inputs]
        forwards = [partial(self._stage_forward, batch, p, loss_factor) for p in positions]
        self.sample_losses = [{} for _ in positions]
        with self.group.heartbeat.waiting_for_others():
            self._schedule(padded[0][0].shape, len(padded)).step(
                arg_mbs=padded if self._stage_index == 0 else None,
                kwarg_mbs=[{"function": forward} for forward in forwards],
                target_mbs=[rows for _ in positions] if self._is_last else None,
                return_outputs=False,
            )
        if not all(map(torch.equal, self.objective.buffers(), self._buffers_at_start)):
            raise InputError("A pipeline cannot train buffers that change. Use parallel=fsdp.")

    def _schedule(self, shape: torch.Size, micro_batches: int) -> Schedule1F1B | ScheduleGPipe:
        """One for each shape, since an epoch's last batch has its own."""
        self._schedules = self._schedules or {}
        key = (shape, *(parameter.requires_grad for parameter in self.objective.parameters()))
        if key not in self._schedules:
            root, stages = self._roots[self.objective.model], self.parallelism.pipeline_size
            group = self._mesh.get_group("pipeline")
            stage = PipelineStage(root, self._stage_index, stages, self.group.device, group=group)
            kind = Schedule1F1B if micro_batches >= stages else ScheduleGPipe  # 1F1B needs so many
            self._schedules[key] = kind(
                stage, micro_batches, lambda loss, _: loss, scale_grads=False
            )
        return self._schedules[key]

    def _stage_forward(
        self, batch: GlobalBatch, position: int, loss_factor: float, values: Tensor
    ) -> Tensor:
        """This stage's part of one micro-batch. The last stage's ends with the loss."""
        seed_all(self._seed, "shard", batch.step, self.local_shards[position], self._stage_index)
        with self.objective.autocast():
            output: Tensor = self._roots[self.objective.model].parts[0](values)
        if not self._is_last:
            return output.contiguous()
        outputs = [output[: len(batch.micro_batches[position].indices)]]

        def replay_output(*_: Any) -> Tensor:
            if not outputs:
                raise InputError(_CONTRACT, "parallel.pipeline.size")
            return outputs.pop()

        terms = self._loss_with(replay_output, batch, position)
        self.sample_losses[position] = {name: term.detach() for name, term in terms.items()}
        return torch.stack([term.sum() for term in terms.values()]).sum() * loss_factor

    def _model_input(self, batch: GlobalBatch, position: int) -> Tensor:
        """As the task would give it to the model: after mixup, say, which the loss then repeats."""

        def capture(*arguments: Any) -> Tensor:
            raise _CapturedInput(*arguments)

        try:
            self._loss_with(capture, batch, position)
        except _CapturedInput as captured:
            if len(captured.args) == 1 and isinstance(captured.args[0], Tensor):
                return captured.args[0]
        raise InputError(_CONTRACT, "parallel.pipeline.size")

    def _loss_with(
        self, forward: Callable[..., Tensor], batch: GlobalBatch, position: int
    ) -> SampleLosses:
        """The task's loss, with `forward` in place of the model's."""
        model = self.objective.model
        original, model.forward = model.forward, forward
        try:
            return self.forward(self.objective, batch, position)
        finally:
            model.forward = original

    def _inference_forward(self, layers: nn.Module, values: Tensor) -> Tensor:
        """Each stage in turn computes, and broadcasts its output to the others."""
        group = self._mesh.get_group("pipeline")
        for stage in range(group.size()):
            if stage == self._stage_index:
                values = layers(values).contiguous()
            header: list[Any] = [values.shape, values.dtype]
            with self.group.heartbeat.waiting_for_others():
                dist.broadcast_object_list(header, group=group, group_src=stage)
                if stage != self._stage_index:
                    values = torch.empty(header[0], dtype=header[1], device=self.group.device)
                dist.broadcast(values, group=group, group_src=stage)
        return values


def split_evenly(layers: Sequence[nn.Module], stages: int) -> list[Sequence[nn.Module]]:
    """Consecutive runs of layers, none empty, with about equally many parameters."""
    before, cuts = [0, *itertools.accumulate(map(count_parameters, layers))], [0]
    for stage in range(1, stages):
        candidates = range(cuts[-1] + 1, len(layers) - (stages - stage) + 1)
        imbalance = {n: abs(before[n] - before[-1] * stage / stages) for n in candidates}
        cuts.append(min(imbalance, key=imbalance.__getitem__))
    return [layers[start:end] for start, end in itertools.pairwise([*cuts, len(layers)])]
