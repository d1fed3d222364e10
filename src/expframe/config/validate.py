"""From plain containers to a `Config`, refusing wrong keys, values and combinations."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from pydantic import ValidationError

from expframe.config.instantiate import GIVEN
from expframe.config.messages import translate_validation_error
from expframe.config.plugins import installed_tasks
from expframe.config.schema import (
    Config,
    Finetune,
    Init,
    ParameterGroup,
    Quantize,
    Script,
    Unlabelled,
)
from expframe.errors import InputError, suggest
from expframe.utils.nested import all_keys, walk

_FINETUNE_MODES_OF = {
    **{name: ["lora"] for name in ("rank", "alpha", "targets")},
    **{name: ["full"] for name in ("lr_factor", "layer_decay")},
}


def check_config(plain: Mapping[str, Any], groups: Iterable[str] = ()) -> Config:
    if "experiment" in plain:
        message = "An experiment's file must have the line '# @package _global_'."
        raise InputError(message, "experiment")
    try:
        config = Config.model_validate(plain)
    except ValidationError as error:
        values, known = dict(walk(plain)), list(groups)
        for key in values:
            if key.startswith("parameter_groups.") and key.count(".") == 1:
                known += (f"{key}.{name}" for name in ParameterGroup.model_fields)
        raise translate_validation_error(error, values, known=known) from None
    for key, problem in _problems(config):
        raise InputError(f"{key}: {problem}", key)
    return config


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and math.isfinite(value)


def _problems(config: Config) -> Iterator[tuple[str, str]]:
    train, tasks = config.train, installed_tasks()
    # Secrets and trust go by dotted key, so one value could hide behind another of the same key.
    for key, count in Counter(all_keys(config.plain())).items():
        if count > 1:
            yield key, "it is set twice, once by a name that holds a dot. Rename one."
    if not isinstance(config.task.get("_target_", ""), str):
        yield "task._target_", "it should name a class, such as my_file.MyTask."
    name = config.task.get("name")
    if not isinstance(name, str) or (name not in tasks and "_target_" not in config.task):
        hint = f"{suggest(str(name), tasks)} For a class of your own, add task._target_."
        yield "task.name", f"no installed plugin has the task {name!r}. {hint}"
    if train.epochs is None and train.max_steps is None:
        yield "train.epochs", "it is null, so set train.max_steps to say when the run ends."
    if train.shards != "auto" and train.shards > train.batch_size and config.uses_train_split:
        yield "train.shards", f"a batch of {train.batch_size} has too few samples. Lower it."

    not_negative = {
        f"{key}.{name}": node.get(name, 0)
        for key, node in config.optimizers().items()
        for name in ("lr", "weight_decay")
    } | {f"loss.{name}.weight": term.get("weight", 1) for name, term in config.loss.items()}
    for key, value in not_negative.items():
        if not _is_number(value) or value < 0:
            yield key, f"{value!r} is impossible: it should be a number, 0 or more."
    for name, node in config.data.mix.items():
        if not _is_number(weight := node.get("weight", 1)) or weight <= 0:
            yield f"data.mix.{name}.weight", f"{weight!r} is impossible: it should be above 0."

    for key, node in config.datasets().items():
        if "weight" in node and not key.startswith("data.mix."):
            yield f"{key}.weight", "only sets in data.mix have one. The main set's is data.weight."
        if node.get("root") == "":
            yield f"{key}.root", "it is empty. Is a shell variable unset?"
    if config.dataset.get("split") is not None and config.uses_train_split:
        yield "dataset.split", "training and validation would use the same split. Remove it."
    if config.benchmark.mode == "epoch_accuracy" and train.epochs == 0:
        yield "benchmark.mode", "fixed weights have no first epoch. Use benchmark=full_accuracy."

    if "test" in config.data.eval:
        yield "data.eval.test", "the name 'test' is kept for data.test=true. Choose another."
    if (train.monitor or "").startswith("test/"):
        yield "train.monitor", "the test split never chooses weights. Name a validation metric."
    if config.init.checkpoint and (config.init.weights or config.script.name or train.epochs == 0):
        yield "init.checkpoint", "it is for a run that trains on, without init.weights or a script."
    if config.init.weights is None and config.init != Init(checkpoint=config.init.checkpoint):
        yield "init.weights", "the other init keys need weights to act on. Set it."
    if config.script.name is None and config.script != Script():
        yield "script.name", "the other script keys need it. Use `expframe script MODULE/NAME`."
    gate = config.benchmark
    wants_baseline = gate.mode.endswith("accuracy") or gate.first_candidates > 1 or gate.identical
    if gate.mode == "trace":
        if not config.log.trace:
            yield "log.trace", "benchmark=trace needs it. Set it to true."
        given = {"candidates": gate.first_candidates > 1, "margin": gate.margin is not None}
        given |= {"identical": gate.identical, "metrics": bool(gate.metrics)}
        for key in filter(given.get, given):
            yield f"benchmark.{key}", "benchmark=trace judges no figures. Drop it."
    if gate.identical and gate.mode == "performance":
        yield "benchmark.identical", "a baseline of speed has no weights. Drop it."
    if gate.first_candidates > 1 and train.epochs == 0 and config.init.weights:
        yield "benchmark.candidates", "fixed weights are one candidate. Drop it."
    if wants_baseline and gate.file is None:
        yield "benchmark.file", "a gate needs a baseline. `expframe baseline FILE` writes one."
    if config.benchmark.mode == "none" and config.benchmark.file is not None:
        yield "benchmark.file", "nothing would be compared. Add benchmark=full_accuracy."
    yield from _data_problems(config)
    yield from _metric_problems(config)
    yield from _optimizer_problems(config)
    yield from _finetune_problems(config)
    yield from _quantization_problems(config)
    yield from _layout_problems(config)
    if train.exact is True and config.parallel.sync_batch_norm:
        yield "parallel.sync_batch_norm", "it depends on the ranks. Set train.exact=false."
    if train.exact is True and config.cuda.benchmark is True:
        yield "cuda.benchmark", "it picks kernels by their timing. Set train.exact=false."


def _data_problems(config: Config) -> Iterator[tuple[str, str]]:
    data = config.data
    if data.folds and data.holdout:
        yield "data.folds", "data.holdout chooses the validation samples too. Set one to null."
    if data.fold >= (data.folds or 1):
        remedy = f"Count from 0 to {data.folds - 1}." if data.folds else "Set data.folds."
        yield "data.fold", f"there is no fold {data.fold}. {remedy}"
    if not config.unlabelled.views and config.unlabelled != Unlabelled():
        yield "unlabelled.views", "the other unlabelled keys need a view to act on. Add one."


def _metric_problems(config: Config) -> Iterator[tuple[str, str]]:
    for name, node in config.metrics.items():
        if node.get("direction") not in (None, "higher", "lower"):
            yield f"metrics.{name}.direction", "it should be higher or lower."
        if name in ("loss", "lr", "gradient_norm", "step", "epoch", "stage") or "/" in name:
            yield f"metrics.{name}", "the name has another meaning in the logs. Choose another."


def _optimizer_problems(config: Config) -> Iterator[tuple[str, str]]:
    for key, node in config.optimizers().items():
        if type(batch := node.get("reference_batch", 1)) is not int or batch < 1:
            yield f"{key}.reference_batch", f"{batch!r} is impossible: it should be 1 or more."
    for name, group in config.parameter_groups.items():
        if group.frozen and (group.optimizer or group.terms):
            yield f"parameter_groups.{name}.frozen", "its optimizer or terms would never act."


def _finetune_problems(config: Config) -> Iterator[tuple[str, str]]:
    settings = config.finetune
    for name, value in settings:
        modes = _FINETUNE_MODES_OF.get(name, ["probe", "lora", "full"])
        if value != Finetune.model_fields[name].default and settings.mode not in modes:
            yield f"finetune.{name}", f"it would do nothing. Add finetune={' or '.join(modes)}."
    if config.fine_tunes and (config.script.name or config.model["_target_"] == GIVEN):
        yield "finetune.mode", "Python code builds its own model. Add finetune=none."
    if config.fine_tunes and settings.mode == "lora" and config.quantize.mode != "none":
        yield (
            "quantize.mode",
            "adapters are merged first. Train, then `expframe eval RUN quantize=qat`.",
        )


def _quantization_problems(config: Config) -> Iterator[tuple[str, str]]:
    settings = config.quantize
    shards = config.ranks if config.train.shards == "auto" else config.train.shards
    if settings.mode == "none":
        for name, value in settings:
            if value != Quantize.model_fields[name].default:
                yield f"quantize.{name}", "it would do nothing. Add quantize=qat or quantize=ptq."
    elif config.script.name:
        remedy = "Use `expframe eval RUN quantize=qat`."
        yield "quantize.mode", f"a script has stages of its own. {remedy}"
    elif settings.batch_size and settings.batch_size < shards:
        yield "quantize.batch_size", "it has fewer samples than there are shards. Raise it."
    elif settings.freeze_ranges_at == 0:
        yield "quantize.freeze_ranges_at", "no range would ever be measured. Raise it."


def _layout_problems(config: Config) -> Iterator[tuple[str, str]]:
    parallel = config.parallel
    if (mode := parallel.tensor.mode) != "1d":
        yield "parallel.tensor.mode", f"PyTorch has no {mode} engine. Use 1d, with parallel=fsdp."
    if not parallel.is_model_sharded:
        return
    if config.train.precision == "fp16":
        yield "train.precision", "ranks that hold pieces cannot share a loss scale. Use bf16."
    if config.train.compile:
        yield "train.compile", "it is for layouts with the whole model on each rank. Drop it."
    if config.quantize.mode != "none":
        remedy = "Train with quantize=none, then run `expframe eval RUN quantize=qat`."
        yield "quantize.mode", f"it needs the whole model on each rank. {remedy}"
    if parallel.sync_batch_norm and parallel.ranks_per_replica > 1:
        yield "parallel.sync_batch_norm", "it would pool a replica's ranks too. Set it to false."
