"""What the tasks' wrappers of transformers' models share."""

import copy
import inspect
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from expframe.errors import InputError, abridge, suggest
from expframe.models.hub import find_source, normalisation_by
from expframe.models.trunks import tables_and_tokens

_KEY = "model.name"


class HubModel(nn.Module):
    """`net` is the library's own model. `afresh` says what of it is not as published."""

    mean: Tensor
    std: Tensor

    def __init__(self, auto_class: str, name: str, pretrained: bool, image_channels: int) -> None:
        super().__init__()
        if image_channels != 3:
            message = f"{name} takes RGB, and these images have {image_channels} channels."
            raise InputError(f"{message} Convert them, or use one of timm's models.")
        self._auto_class, self.pretrained = auto_class, pretrained
        self.hub_source = source = find_source(_KEY, name)
        self.net, missing = source.network(auto_class, source.load("AutoConfig"), pretrained)
        self.afresh = sorted({name.rpartition(".")[0] or name for name in missing})
        self.processor = source.load("AutoImageProcessor")
        self.pretrained_cfg = normalisation_by(self.processor, source)  # by timm's name for it
        for part, values in self.pretrained_cfg.items():
            self.register_buffer(part, torch.tensor(values).view(-1, 1, 1), persistent=False)
        resamples = "interpolate_pos_encoding" in inspect.signature(self.net.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resamples else {}
        self.train()

    @property
    def is_published(self) -> bool:
        return self.pretrained and not self.afresh

    @property
    def published_classes(self) -> list[str]:
        names = self.net.config.id2label
        return [str(names.get(number, number)) for number in range(len(names))]

    def no_weight_decay(self) -> set[str]:
        return tables_and_tokens(self)

    def trunk_modules(self) -> list[nn.Module]:
        modules = self.net.named_modules()
        return [next((m for name, m in modules if name.endswith("backbone")), self.net.base_model)]

    def call_net(self, pixels: Tensor, **inputs: Any) -> Any:
        return self.net(pixel_values=pixels, **self._options, **inputs)

    def require_whole_view(self) -> None:
        if getattr(self.processor, "do_center_crop", False):
            name = self.hub_source.name
            raise InputError(f"{_KEY}: {name} crops its images, which loses labels. Take another.")

    def match_classes(self, classes: Sequence[str], aliases: Mapping[str, str]) -> list[int | None]:
        """Each class's number in the published head. Case does not count, and one of the names in
        "tench, Tinca tinca" is enough unless another class has it too."""
        whole, parts = defaultdict(list), defaultdict(list)
        for number, names in enumerate(self.published_classes):
            whole[_plain(names)].append(number)
            for name in set(map(_plain, names.split(","))):
                parts[name].append(number)
        numbers = {name: found[0] for name, found in (parts | whole).items() if len(found) == 1}
        for own, published in aliases.items():
            if own not in classes or _plain(published) not in numbers:
                hint = suggest(own, classes) if own not in classes else suggest(published, numbers)
                raise InputError(f"model.aliases: '{own}: {published}' names no class. {hint}")
        matched = [numbers.get(_plain(aliases.get(name, name))) for name in classes]
        return [number if matched.count(number) == 1 else None for number in matched]

    def replace_head(self, classes: Sequence[str], numbers: Sequence[int | None]) -> None:
        """A class with a number keeps its published rows, and so does the background."""
        old, count = self.net.state_dict(), len(self.published_classes)
        with torch.device("meta"):
            wider = self._with_classes([*self.published_classes, "one more"]).state_dict()
        self.net = self._with_classes(classes)
        for name, new in self.net.state_dict().items():
            if old[name].shape == wider[name].shape:
                new.copy_(old[name])
            elif not new.is_meta and name.rpartition(".")[0] not in self.afresh:
                for row, number in enumerate([*numbers, *range(count, len(old[name]))]):
                    if number is not None:
                        new[row] = old[name][number]
        unknown = [name for name, number in zip(classes, numbers, strict=True) if number is None]
        if unknown and self.pretrained and not self.afresh:
            self.afresh.append(f"the head's rows for {abridge(unknown, 8)}")

    def _with_classes(self, classes: Sequence[str]) -> Any:
        config = copy.deepcopy(self.net.config)
        config.id2label = dict(enumerate(classes))
        config.label2id = {name: number for number, name in enumerate(classes)}
        return self.hub_source.network(self._auto_class, config, pretrained=False)[0]


def _plain(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())
