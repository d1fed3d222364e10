"""The vision transformer (Dosovitskiy et al., ICLR 2021), with a plan for every parallel layout."""

import torch
import torch.nn.functional as F
from pydantic import PositiveInt
from torch import Tensor, nn

from expframe import ParallelPlan
from expframe.data.transforms import Size, height_and_width
from expframe.utils.constraints import ProbabilityBelowOne


class _Embedding(nn.Module):
    def __init__(self, patches: int, patch_size: int, width: int, channels: int) -> None:
        super().__init__()
        self.projection = nn.Conv2d(channels, width, patch_size, stride=patch_size)
        self.positions = nn.Parameter(0.02 * torch.randn(patches, width))

    def forward(self, images: Tensor) -> Tensor:
        tokens: Tensor = self.projection(images).flatten(2).mT
        return tokens + self.positions


class _Block(nn.Module):
    """Queries, keys and values have separate layers, so that tensor parallelism splits by head."""

    def __init__(self, width: int, heads: int, hidden: int, dropout: float) -> None:
        super().__init__()
        self.head_width, self.dropout = width // heads, nn.Dropout(dropout)
        self.attention_norm, self.mlp_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.query, self.value, self.merge = (nn.Linear(width, width) for _ in range(3))
        self.key = nn.Linear(width, width, bias=False)  # the softmax would cancel a bias
        self.widen, self.narrow = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def forward(self, tokens: Tensor) -> Tensor:
        normed = self.attention_norm(tokens)
        query, key, value = (
            layer(normed).unflatten(2, (-1, self.head_width)).transpose(1, 2)
            for layer in (self.query, self.key, self.value)
        )
        attended = F.scaled_dot_product_attention(query, key, value).transpose(1, 2).flatten(2)
        tokens = tokens + self.dropout(self.merge(attended))
        update: Tensor = self.dropout(self.narrow(F.gelu(self.widen(self.mlp_norm(tokens)))))
        return update.add(tokens)


class _Head(nn.Module):
    """Classifies the mean of the tokens, in place of a class token (Beyer et al., 2022)."""

    def __init__(self, width: int, num_classes: int) -> None:
        super().__init__()
        self.norm, self.linear = nn.LayerNorm(width), nn.Linear(width, num_classes)

    def forward(self, tokens: Tensor) -> Tensor:
        logits: Tensor = self.linear(self.norm(tokens).mean(dim=1))
        return logits


class ViT(nn.Module):
    def __init__(
        self,
        num_classes: PositiveInt,
        image_size: Size = 32,
        patch_size: PositiveInt = 4,
        width: PositiveInt = 192,
        depth: PositiveInt = 6,
        heads: PositiveInt = 4,
        mlp_ratio: PositiveInt = 4,
        dropout: ProbabilityBelowOne = 0,
        image_channels: PositiveInt = 3,
    ) -> None:
        super().__init__()
        rows, columns = height_and_width(image_size)
        if width % heads:
            raise ValueError(f"{heads} heads do not divide a width of {width}.")
        if rows % patch_size or columns % patch_size:
            raise ValueError(f"Patches of {patch_size} do not tile transforms.size={image_size}.")
        self.heads = heads
        patches = rows * columns // patch_size**2
        self.embedding = _Embedding(patches, patch_size, width, image_channels)
        blocks = (_Block(width, heads, mlp_ratio * width, dropout) for _ in range(depth))
        self.blocks, self.head = nn.Sequential(*blocks), _Head(width, num_classes)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.head(self.blocks(self.embedding(images)))
        return logits

    def parallel_plan(self) -> ParallelPlan:
        return ParallelPlan(
            blocks=list(self.blocks),
            columns=[f"blocks.*.{name}" for name in ("query", "key", "value", "widen")],
            rows=["blocks.*.merge", "blocks.*.narrow"],
            counts={"heads": self.heads},
            layers=[self.embedding, *self.blocks, self.head],
        )
