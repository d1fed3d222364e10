"""The verbs that use a finished run: `eval`, `export` and `predict`."""

from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.cli.starting import start
from expframe.errors import InputError, require_extra
from expframe.runs.folder import RunFolder
from expframe.workflows.load import FinishedRun


def evaluate(arguments: Arguments) -> None:
    source, overrides = arguments.operand("eval RUN [overrides]")
    catalog, flags = arguments.composer.catalog, arguments.flags
    run = FinishedRun(source, overrides, catalog, flags.trust, reads_data=True)
    start(run.composer, run.evaluation_overrides(), flags.multirun)


def export(arguments: Arguments) -> None:
    source, overrides = arguments.operand("export RUN [--check] [overrides]")
    require_extra("onnx", "expframe export")
    catalog, flags = arguments.composer.catalog, arguments.flags
    run = FinishedRun(source, overrides, catalog, flags.trust, reads_data=True)
    trained, runs_file = run.load_model(on_cpu=True), RunFolder(source).onnx_file
    path = flags.out.parent.resolve() / flags.out.name if flags.out else runs_file
    from expframe.workflows.export import check_export, export_model

    if flags.check:
        check_export(trained, path)
    else:
        export_model(trained, path, path == runs_file and run.is_model_unchanged(), flags.overwrite)
    print(f"{path} matches the model in ONNX Runtime.")


def predict(arguments: Arguments) -> None:
    usage = "predict RUN INPUT... --out DIR"
    source, words = arguments.operand(usage)
    catalog, flags = arguments.composer.catalog, arguments.flags
    overrides = [word for word in words if "=" in word and not Path(word).exists()]
    inputs = [Path(word) for word in words if word not in overrides]
    if not inputs or flags.out is None:
        raise InputError(f"Name the inputs and a folder for the output: expframe {usage}")
    trained = FinishedRun(source, overrides, catalog, flags.trust, reads_data=False).load_model()
    from expframe.workflows.predict import predict_files

    count = predict_files(trained, inputs, flags.out, flags.overwrite)
    print(f"Wrote the predictions for {count} inputs to {flags.out}")
