"""`expframe.fit`: a run in the caller's own process, of objects that the caller made."""

import copy
import itertools
import signal
import sys
import weakref
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import nn

from expframe.config.compose import Composer
from expframe.config.identity import result_values, with_values
from expframe.config.instantiate import GIVEN
from expframe.config.resolve import ResolvedConfig, resolve
from expframe.config.schema import Config
from expframe.distributed.heartbeat import Heartbeat
from expframe.errors import InputError, Interrupted
from expframe.gate.comparable import require_usable_baseline
from expframe.launch.cluster import RankInfo, external_rank
from expframe.launch.job import Job, run_job
from expframe.launch.job_folder import config_to_resume, create_output_dir
from expframe.launch.preflight import check_before_start
from expframe.launch.worker import agree_on_config, join_group
from expframe.redaction import redact
from expframe.runs.folder import RunFolder
from expframe.runs.identity import CONFIG_PARTS, Identity, differences
from expframe.runs.identity_file import read_identity
from expframe.runs.result import Result
from expframe.utils.device import describe_platform, kernel_settings_preserved
from expframe.utils.digests import digest_of
from expframe.utils.nested import is_under
from expframe.utils.seeding import generators_preserved
from expframe.utils.user_code import code_today
from expframe.workflows.given import Given

_START = "model.start"
_LARGEST_CHOSEN_SEED = 2**32  # torch seeds itself with 64 random bits


class _LastCall(NamedTuple):
    """Training changes the caller's objects. Unless the caller has too, they stand for what they
    were at that call's start."""

    recipe: str
    before: dict[str, Any]
    after: dict[str, Any]


_last_calls: "weakref.WeakKeyDictionary[nn.Module, _LastCall]" = weakref.WeakKeyDictionary()


def fit_here(composer: Composer, overrides: Sequence[str], given: Given) -> Result:
    config = _compose(composer, overrides, given)
    rank_info = external_rank(config.parallel) or RankInfo.alone()
    if config.ranks > rank_info.world_size:
        raise InputError(
            f"{GIVEN} trains in this process. Start the script with `torchrun --nproc-per-node "
            f"{config.ranks}`, or set train.shards={config.ranks} for the same result."
        )
    config = with_values(config, {"ranks": rank_info.world_size})
    sections = _as_at_last_start(given, config)
    with kernel_settings_preserved():
        group = join_group(resolve(config, rank_info.ranks_sharing_cores), rank_info, Heartbeat())

        def place() -> tuple[Config, Path]:
            return _with_folder(with_values(config, sections), composer, overrides)

        def run(
            config: ResolvedConfig, folder: RunFolder, _: RankInfo, beat: Heartbeat, command: Any
        ) -> None:
            require_usable_baseline(config, describe_platform(group.device), Identity())
            config = agree_on_config(config, folder, group)
            given.run(config, folder, replace(group, heartbeat=beat), command)

        described, path = group.broadcast_from_main(place)
        is_finished = group.broadcast_from_main(RunFolder(path).is_completed)
        command = [*sys.argv[:1], GIVEN, *map(redact, overrides)]
        try:
            with generators_preserved(group.device):
                result = run_job(Job(described, path, command=command, in_place_of_rank=run))
            result = group.broadcast_from_main(lambda: result)
            if is_finished:
                given.load_finished(RunFolder(path), group.device)
        except Interrupted as stop:
            stop.__notes__ = [f"Call {GIVEN} again to go on in {path}."]
            if stop.signal_number == signal.SIGINT:  # no `except Exception` may swallow Ctrl-C
                raise KeyboardInterrupt(*stop.__notes__) from None
            raise
        finally:
            before = {key: described.plain()[key] for key in sections}
            _last_calls[given.stage.model] = _LastCall(
                _recipe(config), before, given.describe(config)
            )
    return result


def _compose(composer: Composer, overrides: Sequence[str], given: Given) -> Config:
    """No transform, schedule or weight decay applies unless it is asked for."""
    typed, stage = composer.keys_of(overrides), given.stage
    passed = {"optimizer": stage.optimizer, "parameter_groups": stage.optimizer}
    passed |= {"schedule": stage.schedule, "loss": stage.loss}  # type: ignore[dict-item]
    replaced = ["model", "dataset", "init", *(key for key, v in passed.items() if v is not None)]
    for key in sorted(typed):
        if any(is_under(key, section) for section in replaced):
            raise InputError(f"{key} would do nothing, since {GIVEN} is given that. Drop it.")
    defaults = {"model": "custom", "dataset": "custom"}
    if "experiment" not in typed:
        defaults |= {"optimizer": "adam", "schedule": "constant"}
        if "task" not in typed:
            is_plain = "task._target_" not in typed and given.has_class_labels()
            defaults["task"] = "plain_classification" if is_plain else "custom"
    implied = [f"{group}={choice}" for group, choice in defaults.items() if group not in typed]
    implied += [f"model._target_={GIVEN}", f"dataset._target_={GIVEN}", "launch.inline=true"]
    config = composer.config([*implied, *overrides])
    if "seed" not in typed and config.seed == 0 and _is_seeded():
        config = with_values(config, {"seed": torch.initial_seed()})
    needs_config = {
        "quantize": config.quantize.mode != "none",
        "init.weights": config.init.weights,
        "script.name": config.script.name,
        "launch.inline=false": not config.launch.inline,
        "benchmark.candidates": config.benchmark.first_candidates > 1,
        "parallel.sync_batch_norm": config.parallel.sync_batch_norm,
        "cuda.devices": config.cuda.devices,
    }
    for key in filter(needs_config.get, needs_config):
        raise InputError(f"{key} needs a model that expframe builds. Drop it, or use expframe.run.")
    if config.data.holds_out and "val" in given.datasets:
        raise InputError(f"{GIVEN} cuts its validation set from the training set. Pass val=None.")
    check_before_start(with_values(config, {"dataset": {"_target_": GIVEN}, "ranks": 1}))
    return config


def _as_at_last_start(given: Given, config: Config) -> dict[str, Any]:
    now, last = given.describe(config), _last_calls.get(given.stage.model)
    if last is None or last.recipe != _recipe(config) or now.keys() != last.after.keys():
        return now
    is_same_call = all(now[key] in (last.before[key], last.after[key]) for key in now)
    return copy.deepcopy(last.before) if is_same_call else now


def _with_folder(
    config: Config, composer: Composer, overrides: Sequence[str]
) -> tuple[Config, Path]:
    """Unless a folder is named, the recipe's hash names it, so that the same call finds it."""
    output_dir = composer.output_dir(overrides, sweep=False)
    if not output_dir.dated or "hydra.run.dir" in composer.keys_of(overrides):
        path = create_output_dir(output_dir)
        return _with_stored_start(config, RunFolder(path)), path
    first = Path("outputs", f"{config.model['class']}-{_recipe(config)[:8]}").resolve()
    later = (first.with_name(f"{first.name}-{number}") for number in itertools.count(2))
    folders = map(RunFolder, itertools.chain([first], later))
    fitted = ((_with_stored_start(config, folder), folder) for folder in folders)
    return next((own, folder.path) for own, folder in fitted if _is_new_or_of(folder, own))


def _with_stored_start(config: Config, folder: RunFolder) -> Config:
    """A program that seeds nothing has other initial weights at each start, and still resumes."""
    stored = config_to_resume(folder)
    if stored is None or folder.is_completed() or _is_seeded() or "start" not in stored.model:
        return config
    return with_values(config, {_START: stored.model["start"]})


def _is_new_or_of(folder: RunFolder, config: Config) -> bool:
    if (stored := config_to_resume(folder)) is None:
        return True
    recorded = read_identity(folder)
    code = {} if config.code.accept_change else code_today(recorded.code)
    today = Identity(resolve(config, 1, stored), code)
    return not differences(recorded, today, [*CONFIG_PARTS, "code"])


def _recipe(config: Config) -> str:
    return digest_of({key: value for key, value in result_values(config).items() if key != _START})


def _is_seeded() -> bool:
    return torch.initial_seed() < _LARGEST_CHOSEN_SEED
