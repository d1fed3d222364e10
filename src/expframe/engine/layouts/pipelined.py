"""A model cut into consecutive stages, through which a step's shards pass as micro-batches."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe

from expframe.engine.layouts.base import Step
from expframe.engine.layouts.blocks import plan_of
from expframe.engine.layouts.sharded import Sharded
from expframe.engine.objective import Objective
from expframe.errors import InputError
from expframe.utils.seeding import seed_all

_CONTRACT = "A pipeline needs a task whose loss calls the model once, with one tensor."


class _Captured(BaseException):
    """Carries the model's input out of the task's loss."""


class Pipelined(Sharded):
    _schedules: dict[tuple[object, ...], Schedule1F1B | ScheduleGPipe] | None = None

    def _own_parts(self, objective: Objective) -> list[nn.Module]:
        stages = cut_evenly(plan_of(objective.model).layers, self._config.parallel.pipeline.size)
        self._stage, self._is_last = (
            (own := self._mesh.get_local_rank("pipeline")),
            own == len(stages) - 1,
        )
        layers = nn.Sequential(*stages[own])
        parts = [layers, objective.loss] if self._is_last else [layers]
        held = {parameter for part in parts for parameter in part.parameters()}
        for module in objective.modules():
            for name, parameter in list(module.named_parameters(recurse=False)):
                if parameter not in held:
                    empty = torch.empty(0, device=self.ranks.device)
                    setattr(module, name, nn.Parameter(empty, parameter.requires_grad))
        objective.model.forward = partial(self._relay, layers)
        return list(parts)

    def _run_shards(self, step: Step, factor: float) -> None:
        positions = range(len(step.shards))
        inputs = [self._input_of(step, position) for position in positions]
        # The stages agree on one shape, so a shard that is a sample short repeats its last.
        rows = torch.arange(max(map(len, inputs)), device=self.ranks.device)
        padded = [(own[rows.clamp(max=len(own) - 1)],) for own in inputs]
        self._terms = [{} for _ in positions]
        with self.ranks.pulse.waiting_for_others():
            self._schedule(padded[0][0].shape, len(padded)).step(
                arg_mbs=padded if self._stage == 0 else None,
                kwarg_mbs=[{"function": partial(self._pass, step, p, factor)} for p in positions],
                target_mbs=[rows for _ in positions] if self._is_last else None,
                return_outputs=False,
            )
        if not all(map(torch.equal, self.objective.buffers(), self._buffers_at_start)):
            raise InputError("A pipeline cannot train buffers that change. Use parallel=fsdp.")

    def _schedule(self, shape: torch.Size, shards: int) -> Schedule1F1B | ScheduleGPipe:
        """One for each shape, since an epoch's last batch has its own."""
        self._schedules = self._schedules or {}
        key = (shape, *(parameter.requires_grad for parameter in self.objective.parameters()))
        if key not in self._schedules:
            root, stages = self._roots[self.objective.model], self._config.parallel.pipeline.size
            group = self._mesh.get_group("pipeline")
            stage = PipelineStage(root, self._stage, stages, self.ranks.device, group=group)
            kind = Schedule1F1B if shards >= stages else ScheduleGPipe  # 1F1B needs so many
            self._schedules[key] = kind(stage, shards, lambda loss, _: loss, scale_grads=False)
        return self._schedules[key]

    def _pass(self, step: Step, position: int, factor: float, values: Tensor) -> Tensor:
        """This stage's part of one shard. The last stage's ends with the loss."""
        seed_all(self._seed, "shard", step.number, self.own_shards[position], self._stage)
        with self.objective.autocast():
            output: Tensor = self._roots[self.objective.model].parts[0](values)
        if not self._is_last:
            return output.contiguous()
        outputs = [output[: len(step.shards[position].indices)]]

        def answer(*_: Any) -> Tensor:
            if not outputs:
                raise InputError(_CONTRACT, "parallel.pipeline.size")
            return outputs.pop()

        terms = self._loss_with(answer, step, position)
        self._terms[position] = {name: own.detach() for name, own in terms.items()}
        return torch.stack([own.sum() for own in terms.values()]).sum() * factor

    def _input_of(self, step: Step, position: int) -> Tensor:
        """As the task would give it to the model: after mixup, say, which the loss then repeats."""

        def capture(*arguments: Any) -> Tensor:
            raise _Captured(*arguments)

        try:
            self._loss_with(capture, step, position)
        except _Captured as captured:
            if len(captured.args) == 1 and isinstance(captured.args[0], Tensor):
                return captured.args[0]
        raise InputError(_CONTRACT, "parallel.pipeline.size")

    def _loss_with(
        self, stand_in: Callable[..., Tensor], step: Step, position: int
    ) -> dict[str, Tensor]:
        model = self.objective.model
        relay, model.forward = model.forward, stand_in
        try:
            return self.forward(self.objective, step, position)
        finally:
            model.forward = relay

    def _relay(self, layers: nn.Module, values: Tensor) -> Tensor:
        """The model's forward in evaluation: each stage in turn computes, and tells the others."""
        group = self._mesh.get_group("pipeline")
        for stage in range(group.size()):
            values = layers(values).contiguous() if stage == self._stage else values
            form: list[Any] = [values.shape, values.dtype]
            with self.ranks.pulse.waiting_for_others():
                dist.broadcast_object_list(form, group=group, group_src=stage)
                if stage != self._stage:
                    values = torch.empty(form[0], dtype=form[1], device=self.ranks.device)
                dist.broadcast(values, group=group, group_src=stage)
        return values


def cut_evenly(layers: Sequence[nn.Module], stages: int) -> list[Sequence[nn.Module]]:
    """Consecutive runs, none empty, with about equally many parameters."""
    sizes = (sum(parameter.numel() for parameter in layer.parameters()) for layer in layers)
    before, cuts = [0, *itertools.accumulate(sizes)], [0]
    for stage in range(1, stages):
        places = range(cuts[-1] + 1, len(layers) - (stages - stage) + 1)
        misses = {n: abs(before[n] - before[-1] * stage / stages) for n in places}
        cuts.append(min(misses, key=misses.__getitem__))
    return [layers[start:end] for start, end in itertools.pairwise([*cuts, len(layers)])]
