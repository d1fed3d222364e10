"""`expframe diff`: what differs between two runs, and where they first part."""

from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.errors import GateFailed, InputError, abridge
from expframe.gate.diff import changes_by_section, find_parting, read_sides
from expframe.runs.console import show

_MAX_LINES = 30


def diff(args: Arguments) -> None:
    if len(args.overrides) != 2:
        raise InputError("Name two runs, or a baseline and a run: expframe diff A B")
    old, new = read_sides([Path(word).expanduser() for word in args.overrides])
    for title, changes in changes_by_section(old, new).items():
        lines = abridge(changes, _MAX_LINES, "\n").splitlines() or ["no difference is known"]
        show(*(f"{'' if n else f'{title}:':<10}{line}" for n, line in enumerate(lines)))
    if (finding := find_parting(old, new)).parts is None:
        raise InputError(
            "They have neither a traced step nor final weights in common. Run both again, with "
            "benchmark=trace for the first steps alone."
        )
    show("", *finding.sentences)
    if finding.parts:
        raise GateFailed(f"{' and '.join(args.overrides)} differ.")
