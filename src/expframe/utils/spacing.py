"""Picking a few items from all over a sequence."""

import numpy as np


def evenly_spaced(length: int, count: int) -> list[int]:
    """Up to `count` distinct positions, from the first to the last."""
    return sorted(set(np.linspace(0, length - 1, count).astype(int).tolist()))
