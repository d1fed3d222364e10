"""`expframe export`: a finished run's model as ONNX."""

import tempfile
from pathlib import Path

from expframe.config.schema import Config
from expframe.deploy.export import is_exported_by_expframe
from expframe.distributed.group import Ranks
from expframe.errors import InputError
from expframe.runs.folder import RunFolder
from expframe.utils.files import write_atomically
from expframe.utils.overwriting import require_replaceable
from expframe.workflows.export import checked_onnx, require_match
from expframe.workflows.train import assemble


def export_run(config: Config, file: Path, is_runs_model: bool, overwrite: bool) -> None:
    """`is_runs_model` says that `file` is the run's own, and that no override changes its model."""
    require_replaceable(file, "ONNX file", is_exported_by_expframe, overwrite)
    with tempfile.TemporaryDirectory() as no_run:
        run, objective = assemble(config, RunFolder(Path(no_run)), Ranks())
    content, folder = checked_onnx(run, objective.model, file), RunFolder(file.parent)
    belongs_to_run = folder.config_file.exists() and file in (
        folder.onnx_file,
        folder.float_onnx_file,
    )
    is_other_model = file.exists() and not is_runs_model and file.read_bytes() != content
    if belongs_to_run and is_other_model and not overwrite:
        raise InputError(
            f"{file} is its run's own model, and this export is another. "
            "Name another file with --out, or add --overwrite."
        )
    file.parent.mkdir(parents=True, exist_ok=True)
    write_atomically(file, content)


def check_export(config: Config, file: Path) -> None:
    if not file.is_file():
        raise InputError(f"{file} does not exist. Drop --check to write it.")
    with tempfile.TemporaryDirectory() as no_run:
        run, objective = assemble(config, RunFolder(Path(no_run)), Ranks())
    require_match(run, objective.model, file.read_bytes(), str(file))
