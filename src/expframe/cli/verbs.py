"""What each verb does."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from expframe.cli import tables
from expframe.cli.arguments import Arguments
from expframe.cli.starting import run, start_run, start_sweep, sweep
from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.keys import with_values
from expframe.config.paths import data_paths, require_roots
from expframe.config.schema import MOST_QAT_EPOCHS, Config
from expframe.config.sweeps import Slurm
from expframe.config.trust import claims_of
from expframe.errors import InputError, require_extra
from expframe.launch.job import choose_gpus
from expframe.launch.place import folder_at
from expframe.launch.points import STUDY_FILE, SWEEP_FILE, Point, stored_points, stored_slurm
from expframe.launch.preflight import check_before_start
from expframe.launch.settle import settle
from expframe.launch.sweep import check_points
from expframe.runs.console import log
from expframe.runs.folder import RunFolder

_LAUNCHER_KEYS = ("hydra/launcher=", "hydra.launcher.")
_UNUSED_IN_INFERENCE = ("callbacks", "data.mix", "script")


def train(arguments: Arguments) -> None:
    _start(arguments.composer, arguments.words, arguments.flags.multirun)


def resume(arguments: Arguments) -> None:
    folder, overrides = arguments.operand("resume DIR [overrides]")

    if any(override.startswith("benchmark.candidates=") for override in overrides):
        raise InputError("resume adds no seeds. Repeat the command with benchmark.candidates.")
    of_hydra = [o for o in overrides if o.lstrip("+").startswith(_LAUNCHER_KEYS)]
    overrides = [override for override in overrides if override not in of_hydra]

    def composer_on(stored: Config) -> Composer:
        return Composer.from_stored(arguments.composer.catalog, stored, overrides)

    def amended(stored: Config) -> Config:
        arguments.require_trusted(claims_of(stored), folder)
        return composer_on(stored).config(overrides) if overrides else stored

    if (folder / STUDY_FILE).exists():
        require_extra("optuna", "A search")
        from expframe.launch.study import stored_command

        command = stored_command(folder)
        arguments.require_trusted(command.claims, folder)
        composer = Composer(Catalog(command.config_dirs), command.config_name)
        is_local = "hydra/launcher=basic" in of_hydra
        kept = [
            o
            for o in command.overrides
            if not (is_local and o.lstrip("+").startswith(_LAUNCHER_KEYS))
        ]
        _start(composer, [*kept, *overrides, *of_hydra], is_sweep=True, study=folder)
    elif (folder / SWEEP_FILE).exists():
        stored, slurm = stored_points(folder), stored_slurm(folder)
        if slurm is not None and "hydra/launcher=basic" not in of_hydra:
            arguments.require_trusted(slurm.claims, folder)
        points = [Point(point.overrides, amended(point.config)) for point in stored]
        if slurm := _amended_slurm(slurm, of_hydra, arguments.composer):
            check_points(points, slurm)
        sweep(points, folder, slurm, may_add=False)
    elif of_hydra:
        raise InputError(f"{folder} is one run, and a launcher is for sweeps. Drop {of_hydra[0]}.")
    else:
        config = amended(RunFolder(folder).read_config())
        if config.benchmark.candidates > 1:
            log.warning("This is one seed of a gate. For the verdict, resume %s.", folder.parent)
        run(config, folder)


def _amended_slurm(
    stored: Slurm | None, overrides: Sequence[str], composer: Composer
) -> Slurm | None:
    if not overrides:
        return stored
    given = composer.slurm([*["hydra/launcher=slurm"] * (stored is not None), *overrides])
    if given is None or stored is None:
        return given
    keys = (o.partition("=")[0].split(".") for o in overrides if "hydra.launcher." in o)
    return stored.model_copy(update={key[2]: getattr(given, key[2]) for key in keys})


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
    _start(composer, [*overrides, "train.epochs=0"], arguments.flags.multirun)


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


def check(arguments: Arguments) -> None:
    composer, overrides = arguments.composer, arguments.words
    config = composer.config(overrides)

    def show(censuses: Mapping[str, Any], sheet: Any) -> None:
        tables.show_censuses(censuses)
        path = arguments.flags.out or folder_at(composer.place(overrides, False)) / "samples.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(path, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG")
        print(f"Samples as the model will get them: {path}", flush=True)

    with composer.naming_origins(overrides):
        check_before_start(config)
        config = settle(config, config.ranks)
        choose_gpus(config)
        from expframe.engine.inspection import inspect_experiment

        inspect_experiment(config, show)
    print("The config is sound, and every sample was read.")


def report(arguments: Arguments) -> None:
    from expframe.report.formats import write_report
    from expframe.report.tables import build_report

    if not arguments.words:
        raise InputError("Name the runs or sweeps: expframe report DIR... [--out FILE]")
    made = build_report([Path(word).expanduser() for word in arguments.words])
    for warning in made.warnings:
        log.warning("%s", warning)
    if arguments.flags.out is None:
        tables.show_report(made)
    else:
        write_report(made, arguments.flags.out)
        print(f"Wrote {arguments.flags.out}")


def _start(
    composer: Composer, overrides: Sequence[str], is_sweep: bool, study: Path | None = None
) -> None:
    if not (is_sweep or composer.asks_for_sweep(overrides)):
        start_run(composer, overrides)
    elif settings := composer.search(overrides):
        require_extra("optuna", "hydra/sweeper=optuna")
        from expframe.cli.searching import search

        search(composer, overrides, settings, study)
    else:
        start_sweep(composer, overrides)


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
