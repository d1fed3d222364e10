"""Making sure that a finished run's figures are still those of the command that would show them."""

from collections.abc import Mapping
from dataclasses import replace

from expframe.config.schema import Config
from expframe.errors import InputError
from expframe.launch.inline import is_inline
from expframe.launch.process import call_apart
from expframe.runs.folder import RunFolder
from expframe.runs.identity import Difference, Part, differences, listed
from expframe.runs.identity_file import initial_weights_digest, libraries_today, read_identity
from expframe.utils.terminal import command
from expframe.utils.user_code import code_today


def require_current(runs: Mapping[RunFolder, Config], in_sweep: bool) -> None:
    """Each folder is given with today's config for it."""
    if not in_sweep and all(map(is_inline, runs.values())):  # no rank is forked from here
        _require_current(runs, in_sweep)
    elif runs:
        call_apart("the check of the finished runs", lambda: _require_current(runs, in_sweep))


def _require_current(runs: Mapping[RunFolder, Config], in_sweep: bool) -> None:
    from expframe.workflows.identify import DataToday, has_scripts_data, weights_today  # torch

    data_today = DataToday()
    for folder, config in runs.items():
        recorded = read_identity(folder)
        gone = {name: file._replace(digest="") for name, file in recorded.code.items()}
        today = replace(
            data_today.of(folder, config),
            config=config,
            code=gone | code_today(recorded.code),
            initial_weights=initial_weights_digest(config),
            weights=weights_today(folder),
            libraries=libraries_today(),
        )
        parts, is_gated = _parts_that_matter(config), config.benchmark.file
        found = differences(recorded, today, parts)
        # Only the script could build its own data again. A sweep must be able to go on without.
        if "data" in parts and has_scripts_data(recorded) and (is_gated or not in_sweep):
            found.append(Difference("data", "perhaps: the script builds its own"))
        if found:
            raise InputError(_refusal(folder, found, config))


def _parts_that_matter(config: Config) -> list[Part]:
    """A verdict is about today's code, so there no key accepts a change, and libraries count."""
    parts: list[Part] = ["code", "data", "paths", "initial weights", "weights"]
    if config.benchmark.file:
        return [*parts, "libraries"]
    accepted = {"code": config.code.accept_change, "data": config.data.accept_change}
    return [part for part in parts if not accepted.get(_accepted_under(part))]


def _accepted_under(part: Part) -> str:
    return "data" if part == "paths" else part


def _refusal(folder: RunFolder, found: list[Difference], config: Config) -> str:
    remedy = "Choose another folder with hydra.run.dir or hydra.sweep.dir."
    parts = {_accepted_under(difference.part) for difference in found}
    if parts <= {"code", "data"} and not config.benchmark.file:
        keys = " ".join(f"{part}.accept_change=true" for part in sorted(parts))
        remedy += f" To keep the finished work as it is, and let a sweep go on, add {keys}."
    return (
        f"{folder.path} holds a finished run, and this has changed since:{listed(found)}\n{remedy}"
        f"\nIts figures as they were recorded: {command('report', folder.path)}"
    )
