"""`expframe report`"""

from pathlib import Path

from expframe.cli import tables
from expframe.cli.arguments import Arguments
from expframe.errors import InputError
from expframe.runs.console import log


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
        write_report(made, arguments.flags.out, arguments.flags.overwrite)
        print(f"Wrote {arguments.flags.out}")
