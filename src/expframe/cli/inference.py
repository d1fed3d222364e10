"""The verbs that use a finished run: `eval`, `export` and `predict`."""

from collections.abc import Sequence
from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.cli.starting import start
from expframe.config.compose import Composer
from expframe.config.keys import with_values
from expframe.config.paths import data_paths, require_roots
from expframe.config.schema import MOST_QAT_EPOCHS, Config
from expframe.config.trust import claims_of
from expframe.errors import InputError, require_extra
from expframe.launch.job import choose_gpus
from expframe.launch.settle import settle
from expframe.runs.console import log
from expframe.runs.folder import RunFolder

_UNUSED_IN_INFERENCE = ("callbacks", "data.mix", "script")


def evaluate(arguments: Arguments) -> None:
    source, overrides = arguments.operand("eval RUN [overrides]")
    stored = _for_inference(arguments, source, overrides)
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
        _for_inference(arguments, source, overrides), {"device": "cpu", "cuda": {}}
    )
    config = Composer.from_stored(arguments.composer.catalog, stored, overrides).config(overrides)
    require_roots(config)
    from expframe.engine.exporting import export_run

    folder = RunFolder(source)
    export_run(settle(config, local_ranks=1), folder, only_checks=arguments.flags.check)
    print(f"{folder.onnx_file} matches the model in ONNX Runtime.")


def predict(arguments: Arguments) -> None:
    usage = "predict RUN INPUT... --out DIR"
    source, words = arguments.operand(usage)
    overrides = [word for word in words if "=" in word and not Path(word).exists()]
    inputs = [Path(word) for word in words if word not in overrides]
    if not inputs or arguments.flags.out is None:
        raise InputError(f"Name the inputs and a folder for the output: expframe {usage}")
    composer = Composer.from_stored(
        arguments.composer.catalog, _for_inference(arguments, source, overrides), overrides
    )
    config = settle(composer.config(overrides), local_ranks=1)
    choose_gpus(config)
    from expframe.engine.prediction import predict_files

    count = predict_files(config, inputs, arguments.flags.out)
    print(f"Wrote the predictions for {count} inputs to {arguments.flags.out}")


def _for_inference(arguments: Arguments, source: Path, overrides: Sequence[str]) -> Config:
    """A run's config, changed to load that run's weights and train no further."""
    folder = RunFolder(source)
    stored = folder.read_config()
    if not folder.is_completed():
        raise InputError(f"{source} is not complete. Finish it with: expframe resume {source}")
    names_model = any(o.lstrip("+").startswith(("model=", "model._target_=")) for o in overrides)
    if folder.read_result().get("has_own_model") and not names_model:
        raise InputError(
            f"{folder.script_file} built its own model, which the config does not describe. "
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
    return with_values(stored, changes)
