"""A dense matcher in two stages, as PDC-Net is trained: on a frozen backbone, then all of it.

expframe script dense/two_stages
expframe script dense/two_stages experiment=pdcnet_quick dataset.root=DIR
"""

import torch

import expframe

DEFAULTS = ["experiment=demo_dense", "train.epochs=2", "+script.options.backbone_rate=0.2"]


def run(settings: expframe.Settings) -> None:
    model, rate = settings.build_model(), settings.config.optimizer["lr"]
    backbone = model.get_submodule("backbone")
    rest = [p for name, p in model.named_parameters() if not name.startswith("backbone.")]

    backbone.requires_grad_(False)
    settings.fit("frozen", model, torch.optim.Adam(rest, rate))

    backbone.requires_grad_(True)
    slow = {
        "params": backbone.parameters(),
        "lr": rate * settings.config.script.options["backbone_rate"],
    }
    settings.fit("whole", model, torch.optim.Adam([{"params": rest}, slow], rate / 2))
