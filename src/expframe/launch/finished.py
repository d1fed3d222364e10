"""Making sure that a finished run's figures are still those of the command that would show them."""

from collections.abc import Mapping
from dataclasses import replace

from expframe.config.schema import Config
from expframe.errors import InputError
from expframe.launch.process import call_apart
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Difference, Part, differences, listed
from expframe.runs.identity_file import initial_weights_digest, libraries_today, read_identity
from expframe.utils.terminal import command
from expframe.utils.user_code import code_today


def require_current(runs: Mapping[RunFolder, Config]) -> None:
    """Each folder is given with today's config for it."""
    if runs:
        call_apart("the check of the finished runs", lambda: _require_current(runs))


def _require_current(runs: Mapping[RunFolder, Config]) -> None:
    from expframe.workflows.identify import DataToday, weights_today  # imports torch

    data_today = DataToday()
    for folder, config in runs.items():
        recorded = read_identity(folder)
        today = replace(
            data_today.of(folder, config),
            config=config,
            code=code_today(recorded.code),
            initial_weights=initial_weights_digest(config),
            weights=weights_today(folder),
            libraries=libraries_today(),
        )
        if found := differences(recorded, today, _parts_that_matter(config)):
            raise InputError(_refusal(folder, found, config))


def _parts_that_matter(config: Config) -> list[Part]:
    """A verdict is about today's code, so there no key accepts a change, and libraries count."""
    parts: list[Part] = ["code", "data", "paths", "initial weights", "weights"]
    if config.benchmark.file:
        return [*parts, "libraries"]
    accepted = {"code": config.code.accept_change, "data": config.data.accept_change}
    return [part for part in parts if not accepted.get(part)]


def _refusal(folder: RunFolder, found: list[Difference], config: Config) -> str:
    remedy = "Choose another folder with hydra.run.dir or hydra.sweep.dir."
    parts = {difference.part for difference in found}
    if parts <= {"code", "data"} and not config.benchmark.file:
        keys = " ".join(f"{part}.accept_change=true" for part in sorted(parts))
        remedy += f" For a sweep to go on beside its finished jobs, add {keys}."
    return (
        f"{folder.path} holds a finished run, and this has changed since:{listed(found)}\n{remedy}"
        f"\nIts figures as they were recorded: {command('report', folder.path)}"
    )
