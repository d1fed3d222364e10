"""The entry point."""

import sys
from typing import NoReturn

from expframe.utils.system import collector_paused


def main() -> NoReturn:
    with collector_paused():
        from expframe.cli.dispatch import run_command
    sys.exit(run_command(sys.argv[1:]))
