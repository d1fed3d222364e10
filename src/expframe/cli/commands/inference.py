"""`expframe export` and `expframe predict`, which load a finished run's model."""

from pathlib import Path

from expframe.cli.arguments import Arguments
from expframe.errors import InputError, require_extra
from expframe.runs.console import show
from expframe.runs.folder import RunFolder
from expframe.workflows.load import FinishedRun, load_published


def export(args: Arguments) -> None:
    folder, overrides = args.split_path("export RUN [--check | --hub] [overrides]")
    if args.hub:
        run = FinishedRun(folder, overrides, args.composer.catalog, args.trust, "export")
        trained, out = run.load_model(on_cpu=True), args.out or folder / "hub"
        from expframe.workflows.hub_export import save_for_hub

        is_whole = save_for_hub(trained, out, args.overwrite)
        lacking = "" if is_whole else " No image processor does what transforms.eval does."
        show(f"Wrote {out}, for transformers' from_pretrained.{lacking}")
        return
    require_extra("onnx", "expframe export")
    run = FinishedRun(folder, overrides, args.composer.catalog, args.trust, "export")
    trained, default = run.load_model(on_cpu=True), RunFolder(folder).onnx_file
    path = args.out.parent.resolve() / args.out.name if args.out else default
    from expframe.workflows.export import check_export, export_model

    if args.check:
        check_export(trained, path)
    else:
        export_model(trained, path, path == default and run.is_model_unchanged(), args.overwrite)
    show(f"{path} matches the model in ONNX Runtime.")


def predict(args: Arguments) -> None:
    usage = "predict RUN INPUT... --out DIR"
    is_published = any(word.startswith("model=") for word in args.overrides[:1])
    folder, rest = (None, args.overrides) if is_published else args.split_path(usage)
    overrides = [arg for arg in rest if "=" in arg and not Path(arg).exists()]
    inputs = [Path(arg) for arg in rest if arg not in overrides]
    if not inputs or args.out is None:
        raise InputError(f"Name the inputs and a folder for the output: expframe {usage}")
    if folder is None:
        trained = load_published(args.composer, overrides)
    else:
        run = FinishedRun(folder, overrides, args.composer.catalog, args.trust, "predict")
        trained = run.load_model()
    from expframe.workflows.predict import predict_files

    count = predict_files(trained, inputs, args.out, args.overwrite, args.threshold)
    show(f"Wrote the predictions for {count} inputs to {args.out}")
