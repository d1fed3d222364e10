"""From `hydra.run.dir` or `hydra.sweep.dir` to a folder."""

from pathlib import Path

from expframe.config.compose import OutputDir
from expframe.errors import InputError
from expframe.launch.cluster import is_external
from expframe.runs.lock import claim_new_folder


def create_output_dir(place: OutputDir) -> Path:
    if not place.dated:
        return place.path
    if is_external():
        raise InputError(
            "Under torchrun or srun each process would pick its own dated folder. "
            "Pass hydra.run.dir=FOLDER, on a disk that all machines share."
        )
    return claim_new_folder(place.path)
