"""`expframe report`: compare finished runs."""

from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.cli.tables import print_table
from expframe.errors import InputError
from expframe.report.formats import write_report
from expframe.report.narrowing import narrowed
from expframe.report.paper import Titled, build_paper_table
from expframe.report.paper_formats import paper_as_markdown, write_paper_table
from expframe.report.tables import build_report
from expframe.runs.console import log, show


def report(args: Arguments) -> None:
    if not args.overrides:
        raise InputError("Name the runs or sweeps: expframe report DIR... [--out FILE]")
    folders = [Path(folder).expanduser() for folder in args.overrides]
    if args.wants_paper_table:
        _report_for_paper(folders, args)
        return
    comparison = build_report(folders)
    for warning in comparison.warnings:
        log.warning("%s", warning)
    if args.out is not None:
        write_report(comparison, args.out, args.overwrite)
        show(f"Wrote {args.out}")
        return
    for table in (narrowed(whole, max_metrics=4) for whole in comparison.tables):
        show(table.caption)
        print_table(table.columns, ([cell.text for cell in row] for row in table.cells))
    for problem in comparison.problems:
        show(problem)


def _report_for_paper(folders: list[Path], args: Arguments) -> None:
    lists = (filter(None, str(text or "").split(",")) for text in (args.benchmarks, args.metrics))
    choices = (list(map(Titled.parse, texts)) for texts in (args.row or [], *lists))
    table = build_paper_table(folders, *choices)
    if args.out is None:
        show(*paper_as_markdown(table).splitlines())
        return
    write_paper_table(table, args.out, args.overwrite)
    show(f"Wrote {args.out}")
