"""The verbs that start runs: plain `expframe` and `script`, `eval`, `resume` and `fork`."""

from itertools import takewhile

from expframe import api
from expframe.cli.arguments import Arguments, is_no_override
from expframe.cli.tables import show_run, show_sweep
from expframe.runs.result import Result
from expframe.sweeps.runner import SweepResult


def train(args: Arguments) -> None:
    show_and_raise(api.start(args.composer, args.overrides, args.multirun))


def evaluate(args: Arguments) -> None:
    args.split_path("eval RUN... [overrides]")
    runs = list(takewhile(is_no_override, args.overrides))
    overrides = args.overrides[len(runs) :]
    show_and_raise(api.evaluate(runs, overrides, args.composer.catalog, args.trust, args.multirun))


def resume(args: Arguments) -> None:
    folder, overrides = args.split_path("resume DIR [overrides]")
    show_and_raise(api.resume(folder, overrides, args.composer, args.trust))


def fork(args: Arguments) -> None:
    path, overrides = args.split_path("fork RUN [overrides]")
    show_and_raise(api.fork(path, overrides, args.composer.catalog, args.trust, args.multirun))


def show_and_raise(result: Result | SweepResult) -> None:
    if isinstance(result, SweepResult):
        show_sweep(result)
    elif result:  # under torchrun or srun, only the first rank has one
        show_run(result)
    api.raise_on_failure(result)
