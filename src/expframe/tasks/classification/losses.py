"""Loss terms for classification."""

from collections.abc import Mapping

import torch.nn.functional as F
from torch import Tensor, nn

from expframe import Batch, InputError
from expframe.utils.constraints import ProbabilityBelowOne


def logits_of(output: Tensor | Mapping[str, Tensor]) -> Tensor:
    """A classifier returns its logits, or a dict with `logits` and outputs for other terms."""
    logits = output.get("logits") if isinstance(output, Mapping) else output
    if not isinstance(logits, Tensor):
        raise InputError("A classifier must return its logits, or a dict with the key 'logits'.")
    return logits


class CrossEntropy(nn.Module):
    def __init__(self, label_smoothing: ProbabilityBelowOne = 0) -> None:
        super().__init__()
        self.label_smoothing = label_smoothing

    def forward(self, output: Tensor | Mapping[str, Tensor], batch: Batch, step: int) -> Tensor:
        target = batch["target"] if "target" in batch else batch["label"].long()
        return F.cross_entropy(
            logits_of(output), target, reduction="none", label_smoothing=self.label_smoothing
        )
