"""`expframe check`: test the config and the data, and save a contact sheet of samples."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from expframe import api
from expframe.cli.arguments import Arguments
from expframe.cli.tables import show_scans
from expframe.launch.job_folder import create_output_dir
from expframe.runs.overwriting import require_replaceable

_EXIF_MARK = "expframe check"  # tells an earlier sheet, which may be replaced, from other pictures


def check(args: Arguments) -> None:
    if args.out:  # before all the data is read
        require_replaceable(args.out, "sheet of samples", _is_sheet, args.overwrite)

    def show(scans: Mapping[str, Any], sheet: Image.Image) -> None:
        show_scans(scans)
        output_dir = args.composer.output_dir(args.overrides, sweep=False)
        path = args.out or create_output_dir(output_dir) / "samples.png"
        require_replaceable(path, "sheet of samples", _is_sheet, args.overwrite)
        path.parent.mkdir(parents=True, exist_ok=True)
        (exif := Image.Exif())[ExifTags.Base.Software] = _EXIF_MARK
        sheet.save(path, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", exif=exif)
        print(f"Samples as the model will get them: {path}", flush=True)

    api.check(args.composer, args.overrides, show)
    print("The config is sound, and every sample was read.")


def _is_sheet(path: Path) -> bool:
    with Image.open(path, formats=["JPEG", "PNG"]) as image:
        return bool(image.getexif().get(ExifTags.Base.Software) == _EXIF_MARK)
