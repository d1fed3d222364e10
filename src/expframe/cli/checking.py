"""`expframe check`"""

from collections.abc import Mapping
from typing import Any

from expframe.cli import tables
from expframe.cli.arguments import Arguments
from expframe.launch.job import choose_gpus
from expframe.launch.place import folder_at
from expframe.launch.preflight import check_before_start
from expframe.launch.settle import settle


def check(arguments: Arguments) -> None:
    composer, overrides = arguments.composer, arguments.words
    config = composer.config(overrides)

    def show(censuses: Mapping[str, Any], sheet: Any) -> None:
        tables.show_censuses(censuses)
        path = arguments.flags.out or folder_at(composer.place(overrides, False)) / "samples.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        sheet.save(path, "JPEG" if path.suffix.lower() in (".jpg", ".jpeg") else "PNG")
        print(f"Samples as the model will get them: {path}", flush=True)

    with composer.naming_origins(overrides):
        check_before_start(config)
        config = settle(config, config.ranks)
        choose_gpus(config)
        from expframe.engine.inspection import inspect_experiment

        inspect_experiment(config, show)
    print("The config is sound, and every sample was read.")
