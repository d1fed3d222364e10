"""Recording a stage's trace. It only reads, so a traced step has the bits of any other."""

import copy
import logging
import operator
from collections.abc import Container, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from expframe.data.batches import GlobalBatch
from expframe.data.loader import MicroBatch
from expframe.engine.runtime import Runtime
from expframe.engine.stage import Stage
from expframe.engine.summaries import (
    SAMPLED,
    WHOLE,
    combined,
    sampled_values,
    summarize,
    summarize_update,
)
from expframe.engine.validation import Validation
from expframe.engine.weights import count_parameters
from expframe.runs.trace import (
    EVALUATION,
    FAILED,
    FIRST_STEPS,
    Entries,
    Kind,
    Place,
    is_traced,
)
from expframe.utils.device import generator_name, generator_state
from expframe.utils.tensors import named_hookable_modules

log = logging.getLogger(__name__)

_EVALUATED_STEPS = (1, FIRST_STEPS)
_LARGEST_COPY = 500_000_000  # parameters


class Tracer:
    """The samples and batches of all shards are traced, and the modules in the first shard. Of a
    model that is spread over the ranks, only what enters it and its losses are."""

    def __init__(self, stage: Stage, runtime: Runtime) -> None:
        self._stage, self._runtime, self._objective = stage, runtime, stage.objective
        self._sees_model = runtime.group.is_main and not stage.parallelism.is_model_sharded
        self._step, self._phase, self._turns = 0, "", 0

    @property
    def _is_on(self) -> bool:
        return self._runtime.trace_writer.is_on and is_traced(self._step)

    def record_initial_weights(self) -> None:
        if self._is_on and self._sees_model:
            self._put("weights", _weights_of(self._objective.model))
            validation = self._stage.validation
            if validation and validation.evaluator.has_anything_to_measure:
                validation.evaluator.first_sample(validation.dataset)  # while no shard is held

    @contextmanager
    def watching_forward(self, batch: GlobalBatch) -> Iterator[None]:
        self._turns = self._turns + 1 if self._step == batch.step + 1 else 1
        self._step, self._phase = batch.step + 1, f"turn {self._turns}" if self._turns > 1 else ""
        if not self._is_on:
            yield
            return
        self._record_batch(batch)
        groups = self._stage.optimization.optimizer.param_groups
        self._put("rate", _by_name({f"group {n}": group["lr"] for n, group in enumerate(groups)}))
        model = self._objective.model
        if self._sees_model:
            self._put("weights", _as_one(_weights_of(model)))
        seen: dict[Kind, Entries] = {}
        with ExitStack() as hooks:
            hooks.enter_context(self._watching_generator())
            if self._sees_model and self._stage.compile_mode is None:  # a hook would change it
                seen = hooks.enter_context(_watching(model, _shy_of_hooks(model)))
                record = partial(_record_targets, seen)
                hooks.enter_context(self._objective.loss.register_forward_pre_hook(record))
            yield
        for kind, entries in seen.items():
            self._put(kind, entries)

    @contextmanager
    def _watching_generator(self) -> Iterator[None]:
        device, states = self._runtime.group.device, []

        def before(*_: Any) -> None:
            states.append(generator_state(device))

        def after(*_: Any) -> None:
            if not generator_state(device).equal(states.pop()):
                self._runtime.trace_writer.put_generator(generator_name(device))

        objective = self._objective
        with objective.register_forward_pre_hook(before), objective.register_forward_hook(after):
            yield

    @contextmanager
    def watching_update(self, term_means: Mapping[str, float]) -> Iterator[None]:
        named = self._objective.parameters_by_name() if self._is_on and self._sees_model else {}
        trained = {name: p for name, p in named.items() if p.grad is not None}
        if self._is_on:
            self._put("loss", _by_name(term_means))
            self._put("gradients", self._brief(_by_name({n: p.grad for n, p in trained.items()})))
        before = {name: sampled_values(parameter) for name, parameter in trained.items()}
        yield
        updates = {name: summarize_update(before[name], p) for name, p in trained.items()}
        self._put("update", self._brief(updates))

    def end_step(self, scored_model: nn.Module) -> None:
        if not self._is_on:
            return
        if self._sees_model and self._stage.validation and self._step in _EVALUATED_STEPS:
            place = partial(Place, self._stage.name, self._step, EVALUATION)
            for kind, entries in _evaluation_of(scored_model, self._stage.validation).items():
                self._runtime.trace_writer.put(place(kind), entries)
        self._runtime.trace_writer.flush()

    def _record_batch(self, batch: GlobalBatch) -> None:
        own = [list(map(_content_of, batch.micro_batches))]
        self._runtime.group.reduce(own, operator.add, self._put_batch)

    def _put_batch(self, by_rank: list[list[dict[Kind, Entries]]]) -> None:
        by_replica = by_rank[:: self._stage.parallelism.ranks_per_replica]
        shards = [shard for own in by_replica for shard in own]
        for kind, first in shards[0].items():
            found = {name: [s[kind][name] for s in shards if name in s[kind]] for name in first}
            self._put(kind, {name: combined(parts) for name, parts in found.items()})

    def _brief(self, entries: Entries) -> Entries:
        return entries if self._step <= FIRST_STEPS else _as_one(entries)

    def _put(self, kind: Kind, entries: Entries) -> None:
        place = Place(self._stage.name, self._step, self._phase, kind)
        self._runtime.trace_writer.put(place, entries)


def trace_fixed_weights(
    name: str, model: nn.Module, validation: Validation, runtime: Runtime
) -> None:
    """For a stage that only evaluates."""
    if (writer := runtime.trace_writer).is_on and runtime.group.is_main:
        writer.put(Place(name, 0, "", "weights"), _weights_of(model))
        for kind, entries in _evaluation_of(model, validation).items():
            writer.put(Place(name, 0, EVALUATION, kind), entries)
        writer.flush()


def _evaluation_of(model: nn.Module, validation: Validation) -> dict[Kind, Entries]:
    """A pass of its own on a copy, since a model may cache or merge things as it evaluates."""
    evaluator = validation.evaluator
    if not evaluator.has_anything_to_measure or count_parameters(model) > _LARGEST_COPY:
        return {}
    content = _content_of(loaded := evaluator.first_sample(validation.dataset))
    try:
        model = copy.deepcopy(model)
    except Exception as error:
        log.warning("The trace leaves out the evaluation, as the model has no copy: %r", error)
        return content
    try:
        with _watching(model) as seen:
            predictions = evaluator.predict(model, loaded.batch)
    except Exception as error:  # it may not be able to yet, and the run does not depend on it
        log.warning("The trace has no prediction, as the model gave this error: %r", error)
        return content | {"predictions": {"": FAILED}}
    return content | seen | {"predictions": _by_name({"": predictions})}


@contextmanager
def _watching(
    model: nn.Module, left_out: Container[nn.Module] = ()
) -> Iterator[dict[Kind, Entries]]:
    """Summarises the model's input and each module's output, at their first call."""
    seen: dict[Kind, Entries] = {"input": {}, "outputs": {}}

    def record_input(_: nn.Module, inputs: tuple[Any, ...]) -> None:
        if not (torch.compiler.is_compiling() or seen["input"]):
            is_batch = len(inputs) == 1 and isinstance(inputs[0], Mapping)
            seen["input"] = _by_name(inputs[0] if is_batch else {"": inputs})

    def record_output(name: str, _: nn.Module, __: Any, output: Any) -> None:
        if not (torch.compiler.is_compiling() or name in seen["outputs"]):
            seen["outputs"] |= _by_name({name: output})

    with ExitStack() as hooks:
        for name, module in named_hookable_modules(model):
            if module in left_out:
                continue
            if module is model:
                hooks.enter_context(module.register_forward_pre_hook(record_input))
            if not isinstance(module, nn.Sequential):  # its last layer tells the same
                hooks.enter_context(module.register_forward_hook(partial(record_output, name)))
        yield seen


def _shy_of_hooks(model: nn.Module) -> set[nn.Module]:
    """Frozen, torch's encoder layer has a fused path, which it leaves if any part has a hook."""
    layers = (m for m in model.modules() if isinstance(m, nn.TransformerEncoderLayer))
    return {part for layer in layers for part in layer.modules()}


def _record_targets(seen: dict[Kind, Entries], _: nn.Module, inputs: tuple[Any, ...]) -> None:
    """The batch as the loss terms get it. A task may have changed it, as mixup does."""
    if "targets" not in seen and len(inputs) > 1 and isinstance(inputs[1], Mapping):
        seen["targets"] = _by_name(inputs[1])


def _content_of(loaded: MicroBatch) -> dict[Kind, Entries]:
    batch = loaded.batch if isinstance(loaded.batch, Mapping) else {"": loaded.batch}
    indices = torch.tensor(loaded.indices)
    return {"samples": _by_name({"": indices}), "batch": _by_name(batch, WHOLE)}


def _weights_of(model: nn.Module) -> Entries:
    tensors: dict[str, Tensor] = dict([*model.named_parameters(), *model.named_buffers()])
    return _by_name(tensors)


def _by_name(values: Mapping[Any, Any], limit: int = SAMPLED) -> Entries:
    summaries = {str(name): summarize(value, limit) for name, value in values.items()}
    return {name: summary for name, summary in summaries.items() if summary}


def _as_one(entries: Entries) -> Entries:
    return {"": combined(entries.values())} if entries else {}
