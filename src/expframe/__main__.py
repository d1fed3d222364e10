import sys
from pathlib import Path

# `python -m` puts the working folder first, where a stranger's file could pose as any package.
if not sys.flags.safe_path and Path(sys.path[0]) == Path.cwd():
    del sys.path[0]

from expframe.cli.main import main

main()
