"""Finding and loading a model of transformers, on the Hugging Face hub or in a folder. Code that a
model brings is never run."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import torch
from PIL import Image

from expframe.errors import InputError, require_extra
from expframe.utils.files import sha256_of

_PROBE_COLOURS = (0, 0, 0), (255, 255, 255), (51, 102, 204)


@dataclass(frozen=True)
class HubSource:
    key: str  # of the config
    name: str  # as it was given: OWNER/MODEL, with or without @REVISION, or a folder
    revision: str | None  # the commit, unless it is a folder
    folder: Path

    def load(self, auto_class: str, **options: Any) -> Any:
        """With one of transformers' classes, such as `AutoConfig`."""
        import transformers

        place = self.name.partition("@")[0] if self.revision else self.folder
        with self._explaining_errors():
            return getattr(transformers, auto_class).from_pretrained(
                place, revision=self.revision or "main", trust_remote_code=False, **options
            )

    def network(self, auto_class: str, config: Any, pretrained: bool) -> tuple[Any, list[str]]:
        """Also gives the names of the tensors that the published weights lack."""
        import transformers

        if pretrained and auto_class == "AutoBackbone":  # it would ask the hub about a folder
            kinds: Any = transformers.MODEL_FOR_BACKBONE_MAPPING
            auto_class = kinds[type(config)].__name__
        if pretrained:
            options = {"config": config, "dtype": torch.float32, "output_loading_info": True}
            network, report = self.load(auto_class, **options)
            return network, sorted(report["missing_keys"])
        with self._explaining_errors():
            kind = getattr(transformers, auto_class)
            return kind.from_config(config, trust_remote_code=False).float(), []

    def describe(self, with_weights: bool) -> dict[str, Any]:
        """For result.json."""
        files = (f for f in self.folder.iterdir() if f.suffix in (".safetensors", ".bin"))
        hashes = {file.name: sha256_of(file) for file in sorted(files)} if with_weights else {}
        return {"revision": self.revision, "sha256": hashes}

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            with quietly():
                yield
        except Exception as error:  # of many classes, from several libraries
            reason, remedy = str(error).strip().partition("\n")[0], "Check it and the connection."
            if "trust_remote_code" in str(error):
                reason, remedy = "It needs code of its own.", "That is never run: choose another."
            raise InputError(f"{self.key}: cannot load {self.name}. {reason}\n{remedy}") from error


@contextmanager
def quietly() -> Iterator[None]:
    """transformers' reports and progress bars would be shown by every rank."""
    from transformers.utils import logging

    level, has_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if has_bars:
            logging.enable_progress_bar()


def find_source(key: str, name: str) -> HubSource:
    require_extra("transformers", f"{key}={name}")
    if (Path(name) / "config.json").is_file():
        return HubSource(key, name, None, Path(name))
    try:
        folder = _snapshot_of(name)
    except Exception as error:  # of many classes, which differ between versions
        raise InputError(
            f"{key}: '{name}' is no folder with a config.json, and neither the hub nor its cache "
            f"gives such a model ({type(error).__name__}).\nCheck the name, which is OWNER/MODEL, "
            "and the connection. A private model needs `hf auth login`. Without a network, run "
            "`hf download OWNER/MODEL --local-dir DIR` elsewhere, and name that folder."
        ) from error
    return HubSource(key, name, folder.name, folder)


@cache
def _snapshot_of(name: str) -> Path:
    from huggingface_hub import hf_hub_download

    repository, _, revision = name.partition("@")
    return Path(hf_hub_download(repository, "config.json", revision=revision or None)).parent


def normalisation_by(processor: Any, source: HubSource) -> dict[str, tuple[float, ...]]:
    """The `mean` and `std` for RGB in 0..1, as found by showing the processor plain colours."""
    images = [Image.new("RGB", (64, 64), colour) for colour in _PROBE_COLOURS]
    outputs = (processor(image, return_tensors="pt")["pixel_values"][0] for image in images)
    black, white, mixed = (x[:, x.shape[1] // 2, x.shape[2] // 2].double() for x in outputs)
    std = 1 / (white - black)
    if not torch.allclose((mixed - black) * std * 255, std.new_tensor(_PROBE_COLOURS[2]), atol=0.1):
        raise InputError(
            f"{source.key}: the processor of {source.name} does more than scale each of red, green "
            "and blue. Choose another model, or wrap this one in a class of your own."
        )
    mean, std = (values.round(decimals=6) + 0 for values in (-black * std, std))
    return {"mean": tuple(mean.tolist()), "std": tuple(std.tolist())}
