"""expframe from Python."""

import sys
from pathlib import Path

from expframe.config.catalog import Catalog
from expframe.config.compose import Composer
from expframe.config.schema import Config
from expframe.errors import GateFailed, InputError
from expframe.launch.detached import run_detached
from expframe.launch.job import Job
from expframe.launch.output_dir import create_output_dir
from expframe.launch.preflight import check_before_start
from expframe.runs.result import Result, gate_failures


def compose(*overrides: str, config_dir: str | Path | None = None) -> Config:
    """The checked config that these overrides give on the command line."""
    return _composer(config_dir).config(overrides)


def run(*overrides: str, config_dir: str | Path | None = None) -> Result:
    """Train or resume as the command line would, and return the content of result.json.

    Where the command would exit with an error, this raises an `ExpframeError`. The run has
    processes of its own, so a `_target_` must be importable: not defined in the calling script.
    Under torchrun or srun, every rank but the first gets an empty result.
    """
    composer = _composer(config_dir)
    config = composer.config(overrides)
    with composer.naming_origins(overrides):
        if config.benchmark.candidates > 1:
            raise InputError("benchmark.candidates makes a sweep. Use the command line for it.")
        check_before_start(config)
        folder = create_output_dir(composer.place(overrides, sweep=False))
        command = [*sys.argv[:1], "expframe.run", *overrides]
        result = run_detached(Job(config, folder, command=command)) or {}
    if failures := gate_failures(result):
        raise GateFailed(f"{folder} failed its gate: {'; '.join(failures)}.")
    return result


def _composer(config_dir: str | Path | None) -> Composer:
    return Composer(Catalog([config_dir] if config_dir else []))
