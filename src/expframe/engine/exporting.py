"""`expframe export`: a finished run's model as ONNX."""

import tempfile
from pathlib import Path

from expframe.config.schema import Config
from expframe.engine.experiment import assemble
from expframe.engine.ranks import Ranks
from expframe.engine.shipping import export_checked, require_match
from expframe.errors import InputError
from expframe.runs.folder import RunFolder


def export_run(config: Config, folder: RunFolder, only_checks: bool) -> None:
    file = folder.onnx_file
    if only_checks and not file.is_file():
        raise InputError(f"{file} does not exist. Drop --check to write it.")
    with tempfile.TemporaryDirectory() as no_run:
        run, objective = assemble(config, RunFolder(Path(no_run)), Ranks())
    if only_checks:
        require_match(run, objective.model, file.read_bytes(), str(file))
    else:
        export_checked(run, objective.model, file)
