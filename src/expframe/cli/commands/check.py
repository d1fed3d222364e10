"""`expframe check`: test the config and the data, and save a contact sheet of samples."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from expframe import api
from expframe.cli.arguments import Arguments
from expframe.cli.tables import show_scans
from expframe.errors import InputError
from expframe.launch.job_folder import create_output_dir
from expframe.runs.console import show
from expframe.runs.overwriting import require_replaceable
from expframe.utils.locations import is_remote

_EXIF_MARK = "expframe check"  # tells an earlier sheet, which may be replaced, from other pictures


def check(args: Arguments) -> None:
    if root := _lone_root(args):
        _show_fitting_datasets(args, root)
        return
    if args.out:  # before all the data is read
        require_replaceable(args.out, "sheet of samples", _is_sheet, args.overwrite)

    def show_samples(scans: Mapping[str, Any], sheet: Image.Image | None) -> None:
        show_scans(scans)
        if sheet is None:
            show("The task draws no pictures, so there is no sheet of samples.")
            return
        output_dir = args.composer.output_dir(args.overrides, sweep=False)
        path = args.out or create_output_dir(output_dir) / "samples.png"
        require_replaceable(path, "sheet of samples", _is_sheet, args.overwrite)
        path.parent.mkdir(parents=True, exist_ok=True)
        (exif := Image.Exif())[ExifTags.Base.Software] = _EXIF_MARK
        sheet.save(path, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", exif=exif)
        show(f"Samples as the model will get them: {path}")

    api.check(args.composer, args.overrides, show_samples)
    show("The config is sound, and every sample was read.")


def _lone_root(args: Arguments) -> Path | None:
    """`dataset.root` if it is the only override, and the default data set has no such key."""
    parsed = args.composer.parse(args.overrides)
    if [o.key_or_group for o in parsed] != ["dataset.root"]:
        return None
    try:
        if "root" in args.composer.config([]).dataset:
            return None
    except InputError:  # the user's own default may demand a root
        return None
    if is_remote(parsed[0].value()):
        raise InputError("For a URL, add dataset=webdataset or dataset=huggingface, and a model=.")
    if not (root := Path(str(parsed[0].value())).expanduser().resolve()).is_dir():
        raise InputError(f"dataset.root: the folder {root} does not exist. Check the path.")
    return root


def _show_fitting_datasets(args: Arguments, root: Path) -> None:
    from expframe.workflows.recognize import fitting_datasets  # imports torch

    catalog = args.composer.catalog
    if not (fits := fitting_datasets(catalog, root)):
        raise InputError(
            f"No data set can read {root}. Name the one that should with dataset=NAME and a model "
            "for its task, to learn what it misses. `expframe list` has the choices."
        )
    for fit in fits:
        models = catalog.choices_for("model", fit.task)
        found = f", with {fit.samples} samples in {fit.split}" if fit.samples else ""
        show(f"dataset={fit.choice} fits{found}. Models for {fit.task}: {', '.join(models)}.")
    if fits[0].problem:
        raise InputError(fits[0].problem)
    show("To read every sample, add a dataset= and a model= to this command.")
    show("If the folder has no validation split, add data.holdout=0.2 too.")


def _is_sheet(path: Path) -> bool:
    with Image.open(path, formats=["JPEG", "PNG"]) as image:
        return bool(image.getexif().get(ExifTags.Base.Software) == _EXIF_MARK)
