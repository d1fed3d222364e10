"""Experiments written in Python: the `settings` that a file's `run` gets."""

import hashlib
import logging
import re
import sys
import types
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from expframe.config.identity import with_values
from expframe.config.instantiate import GIVEN
from expframe.config.resolve import ResolvedConfig
from expframe.config.scripts import built_in_scripts, checksum
from expframe.data.splits import Splits
from expframe.distributed.group import Group
from expframe.engine.objective import WeightedTerms
from expframe.engine.runtime import Runtime
from expframe.engine.trainer import fit
from expframe.engine.weights import model_sha256
from expframe.errors import InputError, Interrupted, abridge
from expframe.interfaces.task import Task
from expframe.runs.folder import RunFolder
from expframe.runs.identity_file import record_data
from expframe.runs.result import Result, StageResult
from expframe.utils.seeding import seed_all
from expframe.utils.user_code import allow_imports_from
from expframe.workflows.datasets import build_splits, with_script_datasets
from expframe.workflows.finalize import finalize_run
from expframe.workflows.identify import SCRIPT_PREFIX
from expframe.workflows.initial_weights import with_initial_weights
from expframe.workflows.model import (
    TrainedModel,
    build_network,
    build_task,
    require_head_for_classes,
    with_normalization_of,
)
from expframe.workflows.optimizer import build_optimizer
from expframe.workflows.own_model import is_as_configured
from expframe.workflows.parts import Parts, build_objective, build_terms
from expframe.workflows.stage_arguments import Loss, Optimizers, Schedule, StageArguments
from expframe.workflows.stages import build_optimization, build_stage
from expframe.workflows.start import first_start_if_resumed, start_run, verify_and_record
from expframe.workflows.weight_files import read_initial_weights

log = logging.getLogger(__name__)


class _ScriptEnded(BaseException):
    """Leaves `run(settings)` after a stop signal, or when a gate needs only the first stage. Like
    `KeyboardInterrupt`, it passes through a script's `except Exception`."""


class _FinishedStage(NamedTuple):
    name: str
    result: StageResult
    parts: Parts
    weights_sha256: str


class Settings:
    """What an experiment in Python gets.

    `run(settings)` is called from the top on every rank, at every start and resume. A stage that
    is finished is then loaded and not trained, so the file needs no code for either."""

    def __init__(
        self, config: ResolvedConfig, task: Task, splits: Splits, runtime: Runtime
    ) -> None:
        self.config, self.seed, self.folder = config, config.seed, runtime.folder.path
        self.facts = splits.facts
        """What the task read from the config's data set, such as `num_classes`."""
        self.is_main = runtime.group.is_main
        """True on one rank, which should be the only one to write files."""
        self.device = runtime.group.device
        """Where the batches are. `build_model` and `fit` put their models there."""
        self._task, self._splits, self._runtime = task, splits, runtime
        self._configured_models: list[nn.Module] = []
        self._last_stage: _FinishedStage | None = None
        self._has_ended = False
        self._interruption: Interrupted | None = None

    def build_model(self) -> nn.Module:
        """A new model as the config describes it, on `device` and with `init.weights` loaded."""
        model = build_network(self.config, self._runtime.group, self.facts).to(self.device)
        if weights := read_initial_weights(self.config, self._runtime.group):
            require_head_for_classes(self.config, self.facts, weights, model)
            model = with_initial_weights(model, weights, self.config, self._task)
            history = replace(self._splits.history, trained=weights.history.trained)
            self._splits = replace(self._splits, history=history)
        self._configured_models.append(model)
        return model

    def fit(
        self,
        name: str,
        model: nn.Module,
        optimizer: Optimizers | None = None,
        *,
        schedule: Schedule | None = None,
        loss: Loss | None = None,
        dataset: Any = None,
        validation: Any = None,
        epochs: int | None = None,
        batch_size: int | None = None,
    ) -> StageResult:
        """Trains one stage, and returns its part of result.json. What is not given comes from the
        config. Data sets pass through the config's transforms. `schedule` gives the factor on the
        optimiser's rates from `at.step`, `at.epoch`, or `at.share` of the stage."""
        if self._has_ended:  # the script has caught even _ScriptEnded
            raise _ScriptEnded
        self._check_arguments(name, epochs, batch_size)
        arguments = StageArguments.checked(self._caller, model, optimizer, schedule, loss)
        given = {"optimizer, parameter_groups": optimizer, "schedule": schedule, "loss": loss}
        unused = ", ".join(keys for keys, value in given.items() if value is not None)
        log.info("Stage:    %s%s", name, unused and f", which does not use the config's {unused}")
        lengths = {"train.epochs": epochs, "train.batch_size": batch_size}
        config = with_values(self.config, {key: n for key, n in lengths.items() if n is not None})
        splits = with_script_datasets(config, self._splits, name, dataset, validation)
        return self._fit(name, arguments, config, splits)

    def _fit(
        self,
        name: str,
        arguments: StageArguments,
        config: ResolvedConfig | None = None,
        splits: Splits | None = None,
    ) -> StageResult:
        config, splits, runtime = config or self.config, splits or self._splits, self._runtime
        if splits.train is None:
            raise InputError("An experiment in Python trains. Raise train.epochs.", "train.epochs")
        model, optimizer, group = arguments.model, arguments.optimizer, runtime.group
        facts = with_normalization_of(model, splits.facts)
        trained = TrainedModel(config, self._task, facts, model, group.device)
        parts = Parts(trained, splits, group, config.train.batch_size, config.train.precision)
        terms = arguments.weighted_terms() or build_terms(config, self.facts)
        objective = build_objective(parts, terms)
        is_resume = group.broadcast_from_main(lambda: bool(runtime.folder.checkpoint_files(name)))
        verify_and_record(parts, runtime, is_resume)
        if optimizer is not None and not is_resume:
            self._require_terms_trained(terms, optimizer)

        with objective.resetting_afterwards():
            optimizer = optimizer or build_optimizer(config, objective)
            optimization = build_optimization(config, optimizer, arguments.schedule)
            optimization = replace(optimization, keep_optimizer_state=True)
            epochs, max_steps = config.train.epochs, config.train.max_steps
            stage = build_stage(name, parts, objective, optimization, epochs, max_steps)
            try:
                result = fit(stage, runtime)
            except Interrupted as interruption:
                self._has_ended, self._interruption = True, interruption
                raise _ScriptEnded from None
        self._last_stage = _FinishedStage(name, result, parts, model_sha256(model))
        if config.benchmark.ends_in_first_stage:
            self._has_ended = True
            raise _ScriptEnded
        seed_all(self.seed, "script", "after", name)  # alike whether it was trained or loaded
        return result

    @property
    def _caller(self) -> str:
        file = self.config.script.file
        return f"{file}: in settings.fit" if file else f"In {GIVEN}"

    def _require_terms_trained(
        self, terms: WeightedTerms, optimizer: torch.optim.Optimizer
    ) -> None:
        held = {parameter for group in optimizer.param_groups for parameter in group["params"]}
        if idle := [n for n, p in terms.named_parameters() if p.requires_grad and p not in held]:
            raise InputError(
                f"{self._caller}, the optimiser lacks these parameters of the loss, which would "
                f"never train: {abridge(idle, 4)}. Add them to it, freeze them with "
                "requires_grad_(False), or pass no optimiser."
            )

    def _check_arguments(self, name: Any, epochs: Any, batch_size: Any) -> None:
        needs_building = self.config.init.weights or self.config.parallel.sync_batch_norm
        is_valid_name = isinstance(name, str) and re.fullmatch(r"\w[\w-]*", name)
        shards = self.config.train.shards
        if not is_valid_name or name in self._runtime.steps_by_stage:
            problem = f"the name {name!r} is used twice, or has more than letters, digits, _ and -"
        elif epochs is not None and (type(epochs) is not int or epochs < 1):
            problem = f"epochs={epochs!r} must be a whole number from 1"
        elif batch_size is not None and (type(batch_size) is not int or batch_size < shards):
            problem = f"batch_size={batch_size!r} must be a whole number from train.shards={shards}"
        elif needs_building and not self._configured_models:
            problem = "init.weights and sync_batch_norm need a model from settings.build_model()"
        else:
            return
        raise InputError(f"{self._caller}, {problem}.")


def run_script(
    config: ResolvedConfig, folder: RunFolder, group: Group, command: Sequence[str]
) -> None:
    run_stages(config, folder, group, command, lambda: _import_run_function(config, folder, group))


def run_stages(
    config: ResolvedConfig,
    folder: RunFolder,
    group: Group,
    command: Sequence[str],
    import_run: Callable[[], Callable[[Settings], None]],
    datasets: Mapping[str, Any] | None = None,
) -> None:
    first_start, beat = first_start_if_resumed(folder, group), group.heartbeat.beat
    build = partial(build_splits, config, None, first_start, None, beat, datasets)
    splits = group.run_on_main_first(build)
    if group.is_main:
        record_data(folder, {SCRIPT_PREFIX + name: d for name, d in splits.digests().items()})
    task = build_task(config, splits.facts)
    runtime = start_run(config, folder, group, command, splits.facts)
    settings, file = Settings(config, task, splits, runtime), config.script.file
    run = import_run()
    try:
        with suppress(_ScriptEnded):
            run(settings)
    finally:  # whatever the script made of it, a stop is no finish
        if settings._interruption is not None:
            raise settings._interruption

    if (last := settings._last_stage) is None:
        raise InputError(f"{file} trained nothing. Call settings.fit in run().")
    if model_sha256(last.parts.model) != last.weights_sha256:
        raise InputError(
            f"{file} changed the model after its last stage, so the saved weights would not be "
            "the scored ones. Change a copy, or end with settings.fit."
        )
    is_built = any(last.parts.model is model for model in settings._configured_models)
    has_own_model = not (is_built and is_as_configured(last.parts))
    finalize_run(last.name, last.result, last.parts, runtime, Result(has_own_model=has_own_model))


def _import_run_function(
    config: ResolvedConfig, folder: RunFolder, group: Group
) -> Callable[[Settings], None]:
    """From the run's own copy of the script."""
    copy, original = folder.script_file, Path(str(config.script.file))
    code = group.broadcast_from_main(copy.read_bytes)
    if hashlib.sha256(code).hexdigest() != config.script.sha256:
        raise InputError(f"{copy} is not the file that config.yaml describes. Restore it.")
    if original not in built_in_scripts().values():
        # What it imports lies beside its `experiments` folder, wherever a resume is started.
        allow_imports_from(original.parents[2] if original.exists() else Path.cwd())
    module = sys.modules["expframe_script"] = types.ModuleType("expframe_script")
    module.__file__ = str(original)
    seed_all(config.seed, "script")
    # A traceback should lead to the file that is to be mended.
    shown_file = original if checksum(original) == config.script.sha256 else copy
    exec(compile(code, shown_file, "exec"), module.__dict__)
    if not callable(run := getattr(module, "run", None)):
        raise InputError(f"{original} has no function run(settings). Add one.")
    return run  # type: ignore[no-any-return]
