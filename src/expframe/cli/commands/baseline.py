"""`expframe baseline`: run the seeds, or take finished runs, and write the file."""

import tempfile
from pathlib import Path

from expframe import api
from expframe.cli.arguments import Arguments
from expframe.cli.commands.train import show_and_raise
from expframe.cli.tables import show_baseline
from expframe.errors import InputError
from expframe.gate.baseline import Baseline, is_our_baseline
from expframe.runs.console import show
from expframe.runs.folder import RunFolder
from expframe.runs.overwriting import require_replaceable
from expframe.runs.search import find_runs


def baseline(args: Arguments) -> None:
    file, rest = args.split_path("baseline FILE [overrides | RUN...]")
    require_replaceable(file, "baseline", is_our_baseline, args.overwrite)
    file.parent.mkdir(parents=True, exist_ok=True)
    tempfile.TemporaryFile(dir=file.parent).close()  # fails now, and not after all the seeds
    runs = [Path(a) for a in rest if Path(a).is_dir() or not ("=" in a or a.startswith("~"))]
    if 0 < len(runs) < len(rest):
        raise InputError("Name either finished runs, or the overrides of runs to be made.")
    if runs:
        folders = find_runs(runs)
    else:
        sweep = api.run_baseline_seeds(args.composer, rest)
        show_and_raise(sweep)
        folders = [RunFolder(sweep.folder / str(outcome.number)) for outcome in sweep.outcomes]
    new_baseline = Baseline.from_runs(folders)
    new_baseline.write(file)
    show_baseline(new_baseline, folders[0].read_result())
    show(f"Wrote the baseline {file}")
