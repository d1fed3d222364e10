"""Creating and preparing a run's folder, without losing anything that is already in it."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path

from expframe.config.compose import OutputDir
from expframe.config.identity import result_changes
from expframe.config.instantiate import GIVEN
from expframe.config.resolve import ResolvedConfig
from expframe.config.schema import Config, Script
from expframe.config.scripts import checksum
from expframe.config.secrets import stored_form
from expframe.config.trust import code_references, mark_trusted
from expframe.errors import InputError, Interrupted
from expframe.launch.cluster import has_external_launcher
from expframe.runs.console import log
from expframe.runs.folder import RunFolder
from expframe.runs.identity import CONFIG_PARTS, Identity, differences, listed
from expframe.runs.identity_file import (
    initial_weights_digest,
    read_identity,
    record_config,
    recorded_config,
)
from expframe.runs.lock import claim_new_folder, locked
from expframe.runs.result_writer import ResultWriter
from expframe.runs.stored_config import read_config, write_config
from expframe.utils.files import write_atomically
from expframe.utils.terminal import command


def create_output_dir(output_dir: OutputDir) -> Path:
    if not output_dir.dated:
        return output_dir.path
    if has_external_launcher():
        raise InputError(
            "Under torchrun or srun each process would pick its own dated folder. "
            "Pass hydra.run.dir=FOLDER, on a disk that all machines share."
        )
    return claim_new_folder(output_dir.path)


@contextmanager
def locked_with_resume_hint(folder: Path, lock: bool = True) -> Iterator[None]:
    """Holds the lock of a run's or sweep's folder, and says how to resume if interrupted."""
    try:
        with locked(folder) if lock else nullcontext():
            yield
    except Interrupted as interruption:
        interruption.add_note(f"Go on with: {command('resume', folder)}")
        raise


def config_to_resume(folder: RunFolder) -> Config | None:
    """The stored config, or None if the run has no progress and so starts afresh."""
    stored = recorded_config(folder) if folder.config_file.exists() else None
    return stored if stored and folder.has_work_to_keep() else None


def require_run_folder(folder: RunFolder, config: Config) -> None:
    """It must be a run's folder already, or hold nothing under a name that a run writes to."""
    existing = folder.outputs()
    if config.script.name and checksum(folder.script_file) not in (None, config.script.sha256):
        existing.append(folder.script_file)
    if existing and not folder.config_file.exists():
        raise InputError(
            f"{folder.path} is no run's folder, and a run would overwrite its {existing[0].name}. "
            "Choose another folder with hydra.run.dir."
        )
    if folder.has_work_to_keep() and not (folder.result_file.exists() or folder.checkpoint_files()):
        raise InputError(
            f"{folder.path} has a run's outputs, and neither its result.json nor a checkpoint. "
            "`eval`, `predict` and `export` need only its config.yaml and "
            "model.safetensors. To train again, choose another folder with hydra.run.dir."
        )


def require_resumable_config(config: Config, folder: RunFolder) -> None:
    """Data may move. The ranks compare its content, and the code."""
    recorded, parts = read_identity(folder), list(CONFIG_PARTS)
    if config.train.epochs == 0:  # any other resume finds its weights in the checkpoint
        parts.append("initial weights")
    today = Identity(config, initial_weights=initial_weights_digest(config))
    changes = differences(recorded, today, parts)
    if recorded.config and recorded.config.init.weights != config.init.weights:
        moved = differences(recorded, today, ["paths", "initial weights"])
        changes += (d for d in moved if d.name == "init.weights" or d.part != "paths")
    if not changes:
        return
    keys = {change.name for change in changes}
    remedy = "Restore these values to resume it, or choose another folder with hydra.run.dir."
    is_forkable = not config.script.name and config.model["_target_"] != GIVEN
    if keys & {"train.epochs", "train.max_steps"} and is_forkable:
        remedy += (
            "\nA run cannot change its length, because its schedule was laid out for it. To train "
            f"on in a new run: {command('fork', folder.path)} train.epochs=N"
        )
    if "script.sha256" in keys:
        remedy += (
            f"\n{config.script.file} was edited. To go on with the run's own copy: "
            f"{command('resume', folder.path)}"
        )
    changes = list({change.name: change for change in changes}.values())
    raise InputError(
        f"{folder.path} holds a run whose result these would change:{listed(changes)}\n{remedy}"
    )


def prepare(folder: RunFolder, config: ResolvedConfig) -> None:
    writer, is_first_start = ResultWriter(folder), not folder.has_work_to_keep()
    if folder.config_file.exists() and is_first_start:
        # An earlier start failed. Begin afresh, so that fixes to config, code or data take effect.
        folder.clear_failed_start()
        if result_changes(read_config(folder), config):
            writer.replace({})
    copy_script(config.script, folder)
    write_config(folder, config)
    record_config(folder, config, is_first_start)
    mark_trusted(code_references(config))
    safe = stored_form(config)  # without secrets
    writer.record_start(config.task["name"], config.seed, config.ranks, safe["tags"], safe["note"])


def copy_script(script: Script, folder: RunFolder) -> None:
    """A run executes its own copy of a Python experiment, so that later edits cannot reach it."""
    if script.file is None:
        return
    original, copy = Path(script.file), folder.script_file
    if checksum(copy) == script.sha256:
        if checksum(original) not in (None, script.sha256):
            log.warning("%s was edited after this run began. It goes on with %s.", original, copy)
        return
    # The unedited copy of a start that failed may be replaced by the corrected original.
    recorded = read_config(folder).script.sha256 if folder.config_file.exists() else None
    if checksum(copy) not in (None, recorded):
        raise InputError(
            f"{copy} was edited after this run began. Undo that, or move it away and restore "
            f"{original}. To run the new code, choose another folder with hydra.run.dir."
        )
    if checksum(original) != script.sha256:
        raise InputError(
            f"{original} was edited or moved after this job was planned. Restore it, or start the "
            "command again with another folder."
        )
    folder.path.mkdir(exist_ok=True)
    write_atomically(copy, original.read_bytes())
