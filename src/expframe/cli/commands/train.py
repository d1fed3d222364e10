"""The verbs that start runs: plain `expframe` and `script`, `eval`, `resume` and `fork`."""

from expframe import api
from expframe.cli.arguments import Arguments
from expframe.cli.tables import show_run, show_sweep
from expframe.runs.result import Result
from expframe.sweeps.runner import SweepResult
from expframe.workflows.load import FinishedRun


def train(args: Arguments) -> None:
    show_and_raise(api.start(args.composer, args.overrides, args.multirun))


def evaluate(args: Arguments) -> None:
    folder, overrides = args.split_path("eval RUN [overrides]")
    run = FinishedRun(folder, overrides, args.composer.catalog, args.trust, "eval")
    show_and_raise(api.start(run.composer, run.evaluation_overrides(), args.multirun))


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
