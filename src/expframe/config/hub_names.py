"""Where a config names models of transformers."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from expframe.config.identity import C
from expframe.config.schema import Config
from expframe.redaction import map_texts
from expframe.utils.locations import HUB_PREFIX


def hub_folders(config: Config) -> dict[str, Path]:
    """The folders that hold such a model, by the name that the config has for each."""
    model = config.model
    texts = (value for value in model.values() if isinstance(value, str))
    names = [text.removeprefix(HUB_PREFIX) for text in texts if text.startswith(HUB_PREFIX)]
    names += [str(model.get("name"))] if ".hub.Hub" in model["_target_"] else []
    folders = {name: Path(name).expanduser().resolve() for name in names}
    return {name: folder for name, folder in folders.items() if (folder / "config.json").is_file()}


def with_hub_names(config: C, replacements: Mapping[str, Any]) -> C:
    """Also in the transforms, which name the model for its image processor."""
    table = {p + old: p + str(new) for old, new in replacements.items() for p in ("", HUB_PREFIX)}

    def replaced(key: str, text: str) -> str:
        return table.get(text, text) if key.startswith(("model.", "transforms.")) else text

    plain = map_texts(config.plain(), replaced)
    return config.model_validate(plain).with_metadata(**vars(config.metadata))


def with_revisions(config: C, result: Mapping[str, Any]) -> C:
    """Those that a run's result records. The hub's newest may be another model."""
    records = result.get("hub_models", {}).items()
    pins = {n: f"{n.partition('@')[0]}@{r['revision']}" for n, r in records if r["revision"]}
    return with_hub_names(config, pins) if pins else config
