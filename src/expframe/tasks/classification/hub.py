"""transformers' classifiers."""

from pydantic import PositiveInt
from torch import Tensor, nn

from expframe.models.hub_model import HubModel


class HubClassifier(HubModel):
    """It chooses among `classes`, or without them among its own. `aliases` gives the published
    name of a class whose own name is another."""

    def __init__(
        self,
        name: str,
        classes: list[str] | None = None,
        aliases: dict[str, str] | None = None,
        pretrained: bool = True,
        image_channels: PositiveInt = 3,
    ) -> None:
        super().__init__("AutoModelForImageClassification", name, pretrained, image_channels)
        self.classes = classes or self.published_classes
        if self.classes != self.published_classes or aliases:
            self.replace_head(self.classes, self.match_classes(self.classes, aliases or {}))

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.call_net(images).logits
        return logits

    def get_classifier(self) -> nn.Module:
        """The last layer, by timm's name for this method."""
        layers = (module for module in self.net.modules() if isinstance(module, nn.Linear))
        return [layer for layer in layers if layer.out_features == len(self.classes)][-1]
