"""`expframe check`"""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from PIL import ExifTags, Image

from expframe.cli import tables
from expframe.cli.arguments import Arguments
from expframe.config.resolve import resolve
from expframe.gate.comparable import require_comparable
from expframe.launch.output_dir import create_output_dir
from expframe.launch.preflight import check_before_start
from expframe.runs.overwriting import require_replaceable
from expframe.utils.system import restrict_visible_gpus

_MARK = "expframe check"


def check(arguments: Arguments) -> None:
    composer, overrides = arguments.composer, arguments.words
    config = composer.config(overrides)

    def require_sheet_path(path: Path) -> Path:
        require_replaceable(path, "sheet of samples", _is_sheet, arguments.flags.overwrite)
        return path

    if arguments.flags.out:  # before all the data is read
        require_sheet_path(arguments.flags.out)

    def show(censuses: Mapping[str, Any], sheet: Any) -> None:
        tables.show_censuses(censuses)
        path = (
            arguments.flags.out
            or create_output_dir(composer.place(overrides, False)) / "samples.png"
        )
        require_sheet_path(path).parent.mkdir(parents=True, exist_ok=True)
        (exif := Image.Exif())[ExifTags.Base.Software] = _MARK
        sheet.save(path, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG", exif=exif)
        print(f"Samples as the model will get them: {path}", flush=True)

    with composer.naming_origins(overrides):
        check_before_start(config)
        config = resolve(config, config.ranks)
        restrict_visible_gpus(config.cuda.devices)
        from expframe.workflows.check import check_experiment

        check_experiment(config, partial(require_comparable, config), show)
    print("The config is sound, and every sample was read.")


def _is_sheet(path: Path) -> bool:
    with Image.open(path, formats=["JPEG", "PNG"]) as image:
        return bool(image.getexif().get(ExifTags.Base.Software) == _MARK)
