"""Top-1 and top-5 accuracy."""

from collections.abc import Sequence
from typing import Literal

from torch import Tensor

DIRECTIONS: dict[str, Literal["higher", "lower"]] = {"accuracy": "higher", "top5": "higher"}


def label_rank(scores: Tensor, label: int) -> int:
    """How many classes are ranked above the true one. Ties go to the lower index."""
    return int((scores[:label] >= scores[label]).sum() + (scores[label:] > scores[label]).sum())


class Rank(int):
    """A `label_rank` that knows its label."""

    label: int

    @classmethod
    def of(cls, scores: Tensor, label: int) -> "Rank":
        rank = cls(label_rank(scores, label))
        rank.label = label
        return rank


def accuracies(ranks: Sequence[int]) -> dict[str, float]:
    top_k = {"accuracy": 1, "top5": 5}
    return {name: sum(rank < k for rank in ranks) / len(ranks) for name, k in top_k.items()}
