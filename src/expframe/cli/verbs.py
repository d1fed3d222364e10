"""What each verb does."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from expframe.benchmark.baseline import Baseline, require_replaceable
from expframe.cli import tables
from expframe.cli.arguments import Arguments
from expframe.config.compose import Composer
from expframe.config.keys import with_values
from expframe.config.paths import data_paths
from expframe.config.schema import Config
from expframe.errors import GateFailed, InputError, Interrupted, RunFailed
from expframe.launch.job import Job, choose_gpus, run_job
from expframe.launch.place import folder_at
from expframe.launch.preflight import check_before_start
from expframe.launch.settle import settle
from expframe.launch.sweep import SWEEP_FILE, Ending, Point, check_points, run_sweep, stored_points
from expframe.runs.console import log
from expframe.runs.folder import RunFolder


def train(arguments: Arguments) -> None:
    _start(arguments.composer, arguments.words, arguments.flags.multirun)


def resume(arguments: Arguments) -> None:
    folder, overrides = arguments.operand("resume DIR [overrides]")

    def amended(stored: Config) -> Config:
        return Composer.from_stored(arguments.composer.catalog, stored, overrides).config(overrides)

    if (folder / SWEEP_FILE).exists():
        points = [Point(point.overrides, amended(point.config)) for point in stored_points(folder)]
        _sweep(points, folder, may_add=False)
    else:
        _run(amended(RunFolder(folder).read_config()), folder)


def evaluate(arguments: Arguments) -> None:
    run, overrides = arguments.operand("eval RUN [overrides]")
    stored = _for_inference(run, overrides)
    composer = Composer.from_stored(arguments.composer.catalog, stored, overrides)
    keys = {override.key_or_group for override in composer.parse(overrides)}
    if stored.data.holdout and keys & {"dataset", "dataset.root"} and "data.holdout" not in keys:
        raise InputError(
            f"{run} was validated on a holdout of its training split. Add data.holdout=null to "
            f"score this data's validation split, or data.holdout={stored.data.holdout} if it is "
            "the same data."
        )
    if "dataset.root" in keys and "dataset" not in keys:
        for key, path in data_paths(stored).items():
            if path and key.startswith("dataset.") and key not in {*keys, "dataset.train_file"}:
                log.warning("%s is still %s. To use the new root's own, set it to null.", key, path)
    # Last, because a recipe among the overrides brings its own epochs.
    _start(composer, [*overrides, "train.epochs=0"], arguments.flags.multirun)


def predict(arguments: Arguments) -> None:
    usage = "predict RUN INPUT... --out DIR"
    run, words = arguments.operand(usage)
    overrides = [word for word in words if "=" in word and not Path(word).exists()]
    inputs = [Path(word) for word in words if word not in overrides]
    if not inputs or arguments.flags.out is None:
        raise InputError(f"Name the inputs and a folder for the output: expframe {usage}")
    composer = Composer.from_stored(
        arguments.composer.catalog, _for_inference(run, overrides), overrides
    )
    config = settle(composer.config(overrides), local_ranks=1)
    choose_gpus(config)
    from expframe.engine.prediction import predict_files

    count = predict_files(config, inputs, arguments.flags.out)
    print(f"Wrote the predictions for {count} inputs to {arguments.flags.out}")


def check(arguments: Arguments) -> None:
    config = arguments.composer.config(arguments.words)
    with arguments.composer.naming_origins(arguments.words):
        check_before_start(config)
        config = settle(config, config.ranks)
        choose_gpus(config)
        from expframe.engine.inspection import inspect_experiment

        sizes = inspect_experiment(config)
    print("The config is sound, and every sample was read:")
    print(*(f"  {split}: {size}" for split, size in sizes.items()), sep="\n")


def baseline(arguments: Arguments) -> None:
    file, overrides = arguments.operand("baseline FILE [overrides]")
    require_replaceable(file)
    composer = arguments.composer
    # The gated command's own overrides may be given as they are.
    config = composer.config([*overrides, "benchmark=none", "benchmark.file=null"])
    config = _evaluating_first_epoch(config)
    if config.seed is None:
        raise InputError("A baseline's seeds count up from seed, so it cannot be null.", "seed")
    seeds = range(config.seed, config.seed + config.benchmark.seeds)
    points = [Point([f"seed={seed}"], with_values(config, {"seed": seed})) for seed in seeds]
    check_points(points)
    folder = folder_at(composer.place(overrides, sweep=True))
    endings = _sweep(points, folder)
    recipe = RunFolder(folder / str(endings[0].number)).read_config()
    Baseline.of(recipe, [ending.result for ending in endings]).write(file)
    print(f"Wrote the baseline {file}")


def list_choices(arguments: Arguments) -> None:
    tables.show_choices(arguments.composer.catalog)


def _start(composer: Composer, overrides: Sequence[str], is_sweep: bool) -> None:
    if not (is_sweep or composer.asks_for_sweep(overrides)):
        config = composer.config(overrides)
        with composer.naming_origins(overrides):
            check_before_start(config)
            _run(config, folder_at(composer.place(overrides, sweep=False)))
        return
    jobs = composer.expand(overrides)
    common = set.intersection(*map(set, jobs))
    points = [Point([o for o in job if o not in common], composer.config(job)) for job in jobs]
    check_points(points)
    _sweep(points, folder_at(composer.place(overrides, sweep=True)))


def _run(config: Config, folder: Path) -> None:
    with _telling_how_to_resume(folder):
        result = run_job(Job(config, folder))
    if result is None:
        return
    tables.show_result(result)
    if (verdict := result.get("gate")) and not verdict["passed"]:
        raise GateFailed(f"The gate failed: {'; '.join(verdict['failures'])}.")


def _sweep(points: Sequence[Point], folder: Path, may_add: bool = True) -> list[Ending]:
    with _telling_how_to_resume(folder):
        endings = run_sweep(points, folder, may_add)
    tables.show_sweep(endings, folder)
    if failed := [str(ending.number) for ending in endings if ending.error]:
        raise RunFailed(f"These jobs failed: {', '.join(failed)}. See run.log in their folders.")
    if failed := [str(ending.number) for ending in endings if ending.failed_gate]:
        raise GateFailed(f"These jobs failed the gate: {', '.join(failed)}.")
    return endings


@contextmanager
def _telling_how_to_resume(folder: Path) -> Iterator[None]:
    try:
        yield
    except Interrupted as interruption:
        interruption.add_note(f"Go on with: expframe resume {folder}")
        raise


def _for_inference(run: Path, overrides: Sequence[str]) -> Config:
    """A run's config, changed to load that run's weights and train no further."""
    folder = RunFolder(run)
    stored = folder.read_config()
    if not folder.is_completed():
        raise InputError(f"{run} is not complete. Finish it with: expframe resume {run}")
    names_model = any(o.lstrip("+").startswith(("model=", "model._target_=")) for o in overrides)
    if folder.read_result().get("has_own_model") and not names_model:
        raise InputError(
            f"{folder.script_file} built its own model, which the config does not describe. "
            "Name it with model=NAME or model._target_=FILE.CLASS."
        )
    changes = {"init": {"weights": str(run)}, "train.epochs": 0, "ranks": 1, "callbacks": {}}
    changes |= {"benchmark": {}, "launch": {}, "parallel": {}, "data.mix": {}, "script": {}}
    if stored.model.get("pretrained") is True:  # they would be fetched only to be replaced
        changes["model.pretrained"] = False
    return with_values(stored, changes)


def _evaluating_first_epoch(config: Config) -> Config:
    """So that one baseline serves benchmark=epoch_accuracy too."""
    every, listed = config.eval.every_epochs, config.eval.epochs
    if every == 1 and not listed:
        return config
    at_most = config.train.epochs or config.train.max_steps or 0
    usual = listed or (range(every, at_most + 1, every) if every else [])
    return with_values(config, {"eval.epochs": sorted({1, *usual})})
