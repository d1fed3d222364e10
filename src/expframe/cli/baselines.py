"""`expframe baseline`: run the seeds, or take finished runs, and write the file."""

import tempfile
from pathlib import Path

from expframe.cli import tables
from expframe.cli.arguments import Arguments
from expframe.cli.starting import points_of, sweep
from expframe.config.identity import with_values
from expframe.config.schema import Config
from expframe.errors import InputError
from expframe.gate.baseline import Baseline, is_our_baseline
from expframe.launch.output_dir import create_output_dir
from expframe.runs.folder import RunFolder
from expframe.runs.overwriting import require_replaceable
from expframe.runs.search import find_runs
from expframe.sweeps.manifest import SweepJob, with_seeds
from expframe.sweeps.runner import check_points

_PERFORMANCE = {"benchmark=performance", "benchmark.mode=performance"}


def baseline(arguments: Arguments) -> None:
    file, words = arguments.operand("baseline FILE [overrides | RUN...]")
    require_replaceable(file, "baseline", is_our_baseline, arguments.flags.overwrite)
    file.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=file.parent).close()  # fails now, and not after all the seeds
    runs = [Path(w) for w in words if Path(w).is_dir() or not ("=" in w or w.startswith("~"))]
    if 0 < len(runs) < len(words):
        raise InputError("Name either finished runs, or the overrides of runs to be made.")
    folders = find_runs(runs) if runs else _run_seeds(arguments, words)
    made = Baseline.of(folders)
    made.write(file)
    tables.show_baseline(made, folders[0].read_result()["eval_samples"])
    print(f"Wrote the baseline {file}")


def _run_seeds(arguments: Arguments, overrides: list[str]) -> list[RunFolder]:
    composer, is_speed = arguments.composer, bool(_PERFORMANCE & set(overrides))
    # The gated command's own overrides may be given as they are.
    ungated = ["benchmark.file=null", "benchmark.candidates=1", "benchmark.identical=false"]
    overrides = [*overrides, *([] if is_speed else ["benchmark=none"]), *ungated]
    settings = points_of(composer, overrides)
    varied = {o.partition("=")[0] for point in settings for o in point.overrides}
    if varied - ({"ranks", "train.batch_size"} if is_speed else set()):
        raise InputError(
            f"A baseline is of one recipe, and this sweeps {', '.join(sorted(varied))}. Set the "
            "seeds with benchmark.seeds. Only benchmark=performance sweeps ranks and "
            "train.batch_size."
        )
    points = [
        seeded
        for point in settings
        for seeded in with_seeds(
            SweepJob(point.overrides, _evaluating_first_epoch(point.config)),
            point.config.benchmark.seeds,
        )
    ]
    check_points(points, slurm := composer.slurm(overrides))
    folder = create_output_dir(composer.place(overrides, sweep=True))
    return [RunFolder(folder / str(ending.number)) for ending in sweep(points, folder, slurm)]


def _evaluating_first_epoch(config: Config) -> Config:
    """So that one baseline serves benchmark=epoch_accuracy too."""
    every, listed = config.eval.every_epochs, config.eval.epochs
    if every == 1 and not listed:
        return config
    at_most = config.train.epochs or config.train.max_steps or 0
    usual = listed or (range(every, at_most + 1, every) if every else [])
    return with_values(config, {"eval.epochs": sorted({1, *usual})})
