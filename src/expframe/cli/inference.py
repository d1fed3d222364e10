"""The verbs that use a finished run: `eval`, `export` and `predict`."""

from collections.abc import Sequence
from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.cli.starting import start
from expframe.config.compose import Composer
from expframe.config.identity import is_under, result_changes, with_values
from expframe.config.paths import data_paths, require_roots, restored
from expframe.config.schema import MOST_QAT_EPOCHS, Config
from expframe.config.secrets import require_secrets
from expframe.config.trust import claims_of
from expframe.errors import InputError, require_extra
from expframe.launch.job import choose_gpus
from expframe.launch.settle import settle
from expframe.runs.console import log
from expframe.runs.folder import RunFolder

_UNUSED_IN_INFERENCE = ("callbacks", "data.mix", "script")
_READ_BY_PREDICT = ("task", "model", "loss", "transforms")
_READ_WITH_DATA = (*_READ_BY_PREDICT, "dataset", "data")


def evaluate(arguments: Arguments) -> None:
    source, overrides = arguments.operand("eval RUN [overrides]")
    stored = _for_inference(arguments, source, overrides, _READ_WITH_DATA)
    composer = Composer.from_stored(arguments.composer.catalog, stored, overrides)
    keys = {override.key_or_group for override in composer.parse(overrides)}
    if stored.data.holdout and keys & {"dataset", "dataset.root"} and "data.holdout" not in keys:
        raise InputError(
            f"{source} was validated on a holdout of its training split. Add data.holdout=null to "
            f"score this data's validation split, or data.holdout={stored.data.holdout} if it is "
            "the same data."
        )
    if "dataset.root" in keys and "dataset" not in keys:
        for key, path in data_paths(stored).items():
            if path and key.startswith("dataset.") and key not in {*keys, "dataset.train_file"}:
                log.warning("%s is still %s. To use the new root's own, set it to null.", key, path)
    trained = RunFolder(source).read_config().train
    if (
        {"quantize=qat", "quantize.mode=qat"} & {*overrides}
        and trained.epochs
        and not trained.max_steps
    ):
        overrides = [f"quantize.epochs={min(trained.epochs, MOST_QAT_EPOCHS)}", *overrides]
    # Last, because a recipe among the overrides brings its own epochs.
    start(composer, [*overrides, "train.epochs=0"], arguments.flags.multirun)


def export(arguments: Arguments) -> None:
    source, overrides = arguments.operand("export RUN [--check] [overrides]")
    require_extra("onnx", "expframe export")
    stored = with_values(
        _for_inference(arguments, source, overrides, _READ_WITH_DATA), {"device": "cpu", "cuda": {}}
    )
    config = Composer.from_stored(arguments.composer.catalog, stored, overrides).config(overrides)
    require_secrets(config, _READ_WITH_DATA)
    require_roots(config)
    from expframe.engine.exporting import check_export, export_run

    runs_file = RunFolder(source).onnx_file
    file = (arguments.flags.out or runs_file).parent.resolve() / (
        arguments.flags.out or runs_file
    ).name
    changes = result_changes(stored, config).keys() - data_paths(config).keys()
    config = settle(config, local_ranks=1)
    if arguments.flags.check:
        check_export(config, file)
    else:
        export_run(config, file, file == runs_file and not changes, arguments.flags.overwrite)
    print(f"{file} matches the model in ONNX Runtime.")


def predict(arguments: Arguments) -> None:
    usage = "predict RUN INPUT... --out DIR"
    source, words = arguments.operand(usage)
    overrides = [word for word in words if "=" in word and not Path(word).exists()]
    inputs = [Path(word) for word in words if word not in overrides]
    if not inputs or arguments.flags.out is None:
        raise InputError(f"Name the inputs and a folder for the output: expframe {usage}")
    stored = _for_inference(arguments, source, overrides, _READ_BY_PREDICT)
    composer = Composer.from_stored(arguments.composer.catalog, stored, overrides)
    config = settle(composer.config(overrides), local_ranks=1)
    require_secrets(config, _READ_BY_PREDICT)
    choose_gpus(config)
    from expframe.workflows.predict import predict_files

    count = predict_files(config, inputs, arguments.flags.out, arguments.flags.overwrite)
    print(f"Wrote the predictions for {count} inputs to {arguments.flags.out}")


def _for_inference(
    arguments: Arguments, source: Path, overrides: Sequence[str], sections: Sequence[str]
) -> Config:
    """A run's config, changed to load that run's weights and train no further."""
    folder = RunFolder(source)
    stored = folder.read_config()
    if not folder.weights_file.exists():  # it is written when the run is complete
        remedy = "Delete its result.json, and rebuild" if folder.is_completed() else "Finish"
        raise InputError(
            f"{source} has no model.safetensors. {remedy} it: expframe resume {source}"
        )
    names_model = any(o.lstrip("+").startswith(("model=", "model._target_=")) for o in overrides)
    if folder.read_result().get("has_own_model", bool(stored.script.name)) and not names_model:
        raise InputError(
            f"{folder.script_file} built its own model, or no result.json says that it did not. "
            "Name it with model=NAME or model._target_=FILE.CLASS."
        )
    named = {
        override.key_or_group
        for override in arguments.composer.parse(overrides)
        if override.package is None
    }
    unused = [*_UNUSED_IN_INFERENCE, *(named & {"model", "dataset"})]
    unused += [key for key in named if key.endswith("._target_")]
    claims = claims_of(stored).items()
    prefixes = tuple(key if key.endswith("._target_") else f"{key}." for key in unused)
    arguments.require_trusted(
        {k: claim for k, claim in claims if not k.startswith(prefixes)}, source
    )
    changes = {"init": {"weights": str(source)}, "train.epochs": 0, "ranks": 1, "callbacks": {}}
    changes |= {"benchmark": {}, "launch": {}, "parallel": {}, "data.mix": {}, "script": {}}
    changes["quantize"] = {}  # quantised weights say themselves how they are to run
    if stored.model.get("pretrained") is True:  # they would be fetched only to be replaced
        changes["model.pretrained"] = False
    stored = with_values(stored, changes)
    config = restored(stored)
    for key in result_changes(stored, config):
        if key.partition(".")[0] in sections and not any(is_under(key, n) for n in named):
            raise InputError(
                f"{key} comes from the environment, which now gives another value than when "
                f"{source} was trained. Restore the variable, or pass {key}=VALUE if you mean it."
            )
    return config
