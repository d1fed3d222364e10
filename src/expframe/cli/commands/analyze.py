"""`expframe analyze`: where a run's model is wrong, or how two runs' models differ."""

import os
from contextlib import ExitStack
from itertools import takewhile
from pathlib import Path
from tempfile import TemporaryFile

from expframe.cli.arguments import Arguments, is_no_override
from expframe.cli.tables import print_table
from expframe.errors import InputError
from expframe.runs.console import show
from expframe.workflows.load import FinishedRun

_USAGE = "analyze RUN [OTHER_RUN] [overrides] [--out DIR]"


def analyze(args: Arguments) -> None:
    args.split_path(_USAGE)
    folders = [
        Path(word).expanduser().resolve() for word in takewhile(is_no_override, args.overrides)
    ]
    if len(folders) > 2:
        raise InputError(f"Name one run or two: expframe {_USAGE}. `report` compares more.")
    overrides, catalog = args.overrides[len(folders) :], args.composer.catalog
    runs = [FinishedRun(folder, overrides, catalog, args.trust, "analyze") for folder in folders]
    parent = os.path.commonpath([folder.parent for folder in folders])
    names = [str(folder.relative_to(parent)) for folder in folders]
    all_parts = [run.load_with_data() for run in runs]
    from expframe.analysis.content import analysis_of, comparison_of, require_same_samples
    from expframe.analysis.files import write_analysis
    from expframe.analysis.scoring import ScoredRun

    require_same_samples(names, [parts.splits.digests()["val"] for parts in all_parts])
    with ExitStack() as spools:
        scored = [
            ScoredRun(name, parts, spools.enter_context(TemporaryFile()))
            for name, parts in zip(names, all_parts, strict=True)
        ]
        analysis = comparison_of(*scored) if len(scored) == 2 else analysis_of(*scored)
        page = write_analysis(analysis, args.out or folders[-1], args.overwrite)
    show(analysis.title)
    print_table(analysis.metrics.columns, analysis.metrics.rows)
    show(analysis.metrics.note, *analysis.summary)
    for end, position in zip(analysis.ends, (0, -1), strict=True):
        show(f"{end.capitalize()}: {analysis.columns['sample'][analysis.worst_first[position]]}")
    show(f"Page: {page}")
