"""A recipe's network, loss and data set under Lightning, with a plain DataLoader and optimiser.

usage: fit.py OVERRIDE...

Depth gets torchvision's transforms. A matcher's pairs come augmented, and keypoints are cached.
"""

import json
import sys

import lightning
import numpy as np
import torch
from clock import Clock
from lightning.pytorch.callbacks import EMAWeightAveraging
from PIL import Image
from torch.utils.data import DataLoader, Dataset, default_collate
from torchvision import tv_tensors
from torchvision.transforms import v2

import expframe
from expframe.config.resolve import resolve
from expframe.data.cache import cache
from expframe.distributed.group import Group
from expframe.workflows.optimizer import build_optimizer
from expframe.workflows.parts import build_objective, build_parts, build_terms

config = resolve(expframe.compose(*sys.argv[1:], "train.channels_last=false"), local_ranks=1)
parts, clock = build_parts(config, Group()), Clock()
objective = build_objective(parts, build_terms(config, parts.splits.facts))
groups = build_optimizer(config, objective).param_groups  # which also freezes the recipe's layers
source = parts.splits.train.sources[0].dataset


class DepthFrames(Dataset):
    transform = v2.Compose(
        [
            v2.ToImage(),
            v2.RandomApply([v2.RandomRotation(2.5, v2.InterpolationMode.BILINEAR)]),
            v2.RandomResizedCrop(config.transforms.size or 1, scale=(0.6, 1)),
            v2.RandomHorizontalFlip(),
            v2.ColorJitter(0.25, 0.25, 0.25),
            v2.ToDtype({tv_tensors.Image: torch.float32, "others": None}, scale=True),
            v2.ToPureTensor(),
        ]
    )

    def __len__(self):
        return len(source)

    def __getitem__(self, index):
        image, depth = map(Image.open, source.files_of(index))
        metres = tv_tensors.Mask(np.asarray(depth, np.float32) / 1000)
        return self.transform({"image": image.convert("RGB"), "depth": metres})


class Module(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.objective = objective

    def on_train_start(self):
        self.objective.set_training_mode(freeze_batch_norm=False)

    def training_step(self, batch, index):
        terms = self.objective(batch, index, config.train.batch_size)
        self.log("train_loss", loss := sum(values.mean() for values in terms.values()))
        return loss

    def on_train_batch_end(self, outputs, batch, index):
        clock.tick(config.train.batch_size)

    def transfer_batch_to_device(self, batch, device, dataloader_idx):
        return batch  # Lightning refuses the frozen dataclasses of a pair's geometry

    def configure_optimizers(self):
        return torch.optim.AdamW([p for group in groups for p in group["params"]], 1e-3)


if config.task["name"] == "sparse_matching":
    cache.open_shared(config.data.cache_mb)
is_depth = config.task["name"] == "depth"
dataset, collate = (DepthFrames(), default_collate) if is_depth else (source, parts.task.collate)
order = torch.Generator().manual_seed(0)
trainer = lightning.Trainer(
    max_steps=config.train.max_steps,
    accelerator="cpu",
    gradient_clip_val=config.train.clip_norm,
    callbacks=[EMAWeightAveraging(decay=config.train.ema)] if config.train.ema else [],
    enable_checkpointing=False,
)
lightning.seed_everything(0)
loader = DataLoader(dataset, config.train.batch_size, True, collate_fn=collate, generator=order)
trainer.fit(Module(), loader)
print("\n" + json.dumps(clock.figures))
