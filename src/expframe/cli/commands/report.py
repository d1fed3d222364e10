"""`expframe report`: compare finished runs."""

from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.cli.tables import print_table
from expframe.errors import InputError
from expframe.report.formats import write_report
from expframe.report.tables import build_report
from expframe.runs.console import log, show


def report(args: Arguments) -> None:
    if not args.overrides:
        raise InputError("Name the runs or sweeps: expframe report DIR... [--out FILE]")
    comparison = build_report([Path(folder).expanduser() for folder in args.overrides])
    for warning in comparison.warnings:
        log.warning("%s", warning)
    if args.out is not None:
        write_report(comparison, args.out, args.overwrite)
        show(f"Wrote {args.out}")
        return
    for table in comparison.tables:
        show(table.caption)
        print_table(table.columns, ([cell.text for cell in row] for row in table.cells))
    for problem in comparison.problems:
        show(problem)
