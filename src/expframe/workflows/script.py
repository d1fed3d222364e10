"""Experiments written in Python: the `settings` that a file's `run` gets."""

import hashlib
import logging
import re
import sys
import types
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from expframe.config.identity import with_values
from expframe.config.instantiate import instantiate
from expframe.config.schema import Config, settled
from expframe.config.scripts import built_in_scripts, checksum
from expframe.engine.objective import Objective, WeightedTerms
from expframe.engine.runtime import Run
from expframe.engine.schedules import Position
from expframe.engine.splits import with_own_sets
from expframe.engine.trainer import fit
from expframe.engine.weights import copy_weights, read_weights, weights_file, weights_sha256
from expframe.errors import InputError, Interrupted
from expframe.interfaces.task import Batch
from expframe.runs.result import Stage
from expframe.utils.seeding import seed_all
from expframe.utils.user_code import allow_imports_from
from expframe.workflows.initial_weights import with_initial_weights
from expframe.workflows.model import build_model, build_terms, on_device
from expframe.workflows.optimizer import adopted_optimizer, build_optimizer

log = logging.getLogger(__name__)

Term = Callable[[Any, Batch, int], Tensor]


class _ScriptEnded(BaseException):
    """Leaves `run(settings)` after a stop signal, or when a gate needs only the first stage. Like
    `KeyboardInterrupt`, it passes through a script's `except Exception`."""


class _Finished(NamedTuple):
    name: str
    stage: Stage
    objective: Objective
    run: Run
    weights_sha256: str


class Settings:
    """`run(settings)` is called from the top on every rank, at every start and resume. A stage that
    is finished is then loaded and not trained, so the file needs no code for either."""

    def __init__(self, run: Run, on_stage: Callable[[Run, Objective], None]) -> None:
        self.config: Config = run.config
        self.seed: int = settled(run.config.seed)
        self.folder: Path = run.folder.path
        self.facts: Mapping[str, Any] = run.data.facts
        """What the task read from the config's data set, such as `num_classes`."""
        self.is_main: bool = run.ranks.is_main
        """True on one rank, which should be the only one to write files."""
        self._run, self._on_stage = run, on_stage
        self._configured_models: list[nn.Module] = []
        self._names: set[str] = set()
        self._last: _Finished | None = None
        self._has_ended = False
        self._interruption: Interrupted | None = None

    def build_model(self) -> nn.Module:
        """A new model as the config describes it, with `init.weights` loaded."""
        config, ranks = self.config, self._run.ranks
        model = ranks.main_first(lambda: build_model(config, self.facts))
        if source := config.init.weights:
            stored = ranks.main_first(lambda: read_weights(weights_file(source)))
            model = with_initial_weights(model, stored, config)
        self._configured_models.append(model)
        return model

    def fit(
        self,
        name: str,
        model: nn.Module,
        optimizer: torch.optim.Optimizer | None = None,
        *,
        schedule: Callable[[Position], float] | None = None,
        loss: Mapping[str, Term] | None = None,
        dataset: Any = None,
        validation: Any = None,
        epochs: int | None = None,
    ) -> Stage:
        """Trains one stage, and returns its part of result.json. What is not given comes from the
        config. Data sets pass through the config's transforms. `schedule` gives the factor on the
        optimiser's rates from `at.step`, `at.epoch`, or `at.share` of the stage."""
        if self._has_ended:  # the script has caught even _ScriptEnded
            raise _ScriptEnded
        self._check_arguments(name, model, optimizer, schedule, loss, epochs)
        config = with_values(self.config, {"train.epochs": epochs}) if epochs else self.config
        data = with_own_sets(config, self._run.data, name, dataset, validation)
        earlier = self._last.run.earlier_steps + self._last.stage["steps"] if self._last else 0
        run = replace(self._run, config=config, data=data, earlier_steps=earlier)
        if data.train is None:
            raise InputError("An experiment in Python trains. Raise train.epochs.", "train.epochs")
        terms = (
            build_terms(config, self.facts)
            if loss is None
            else WeightedTerms({key: (1.0, term) for key, term in loss.items()})
        )
        objective = on_device(config, model, terms, run.task, run.ranks.device)
        parameters = objective.parameters_by_name()
        replaced = {"optimizer, parameter_groups": optimizer, "schedule": schedule, "loss": loss}
        unused = ", ".join(keys for keys, own in replaced.items() if own is not None)
        log.info("Stage:    %s%s", name, unused and f", which does not use the config's {unused}")
        self._on_stage(run, objective)
        with objective.left_alike():
            own = adopted_optimizer(optimizer or build_optimizer(config, parameters), parameters)
            with own as adopted:
                rates = schedule or instantiate("schedule", config.schedule)
                try:
                    stage = fit(name, objective, data.train, adopted, rates, run)
                except Interrupted as interruption:
                    self._has_ended, self._interruption = True, interruption
                    raise _ScriptEnded from None
        self._names.add(name)
        self._last = _Finished(name, stage, objective, run, weights_sha256(copy_weights(model)))
        if config.benchmark.mode in ("epoch_accuracy", "performance"):
            self._has_ended = True
            raise _ScriptEnded
        seed_all(self.seed, "script", "after", name)  # alike whether it was trained or loaded
        return stage

    def _check_arguments(
        self, name: Any, model: Any, optimizer: Any, schedule: Any, loss: Any, epochs: Any
    ) -> None:
        needs_building = self.config.init.weights or self.config.parallel.sync_batch_norm
        if not isinstance(name, str) or not re.fullmatch(r"\w[\w-]*", name) or name in self._names:
            problem = f"the name {name!r} is used twice, or has more than letters, digits, _ and -"
        elif not isinstance(model, nn.Module):
            problem = "the model must be a torch.nn.Module"
        elif not isinstance(optimizer, torch.optim.Optimizer | None):
            problem = "the optimiser must be built, as in torch.optim.Adam(model.parameters())"
        elif schedule is not None and not callable(schedule):
            problem = "the schedule must be a function, such as lambda at: 1 - at.share"
        elif not isinstance(loss, Mapping | None):
            problem = 'the loss must be terms by name, such as {"mine": function}'
        elif epochs is not None and (type(epochs) is not int or epochs < 1):
            problem = f"epochs={epochs!r} must be a whole number from 1"
        elif needs_building and not self._configured_models:
            problem = "init.weights and sync_batch_norm need a model from settings.build_model()"
        else:
            return
        raise InputError(f"{self.config.script.file}: in settings.fit, {problem}.")


def run_script(
    run: Run, on_stage: Callable[[Run, Objective], None]
) -> tuple[str, Stage, Objective, Run]:
    """Returns the last stage."""
    copy, original = run.folder.script_file, Path(str(run.config.script.file))
    settings = Settings(run, on_stage)
    # A traceback should lead to the file that is to be mended.
    file = original if checksum(original) == run.config.script.sha256 else copy
    module = sys.modules["expframe_script"] = types.ModuleType("expframe_script")
    module.__file__ = str(original)
    seed_all(settings.seed, "script")
    code = run.ranks.from_main(copy.read_bytes)
    if hashlib.sha256(code).hexdigest() != run.config.script.sha256:
        raise InputError(f"{copy} is not the file that config.yaml describes. Restore it.")
    if original not in built_in_scripts().values():
        # What it imports lies beside its `experiments` folder, wherever a resume is started.
        allow_imports_from(original.parents[2] if original.exists() else Path.cwd())
    exec(compile(code, file, "exec"), module.__dict__)
    if not callable(getattr(module, "run", None)):
        raise InputError(f"{original} has no function run(settings). Add one.")
    try:
        with suppress(_ScriptEnded):
            module.run(settings)
    finally:  # whatever the script made of it, a stop is no finish
        if settings._interruption is not None:
            raise settings._interruption
    if (last := settings._last) is None:
        raise InputError(f"{original} trained nothing. Call settings.fit in run().")
    model = last.objective.model
    if weights_sha256(copy_weights(model)) != last.weights_sha256:
        raise InputError(
            f"{original} changed the model after its last stage, so the saved weights would not be "
            "the scored ones. Change a copy, or end with settings.fit."
        )
    is_own = not any(model is configured for configured in settings._configured_models)
    run.ranks.from_main(lambda: run.folder.update_result(has_own_model=is_own))
    return last.name, last.stage, last.objective, last.run
