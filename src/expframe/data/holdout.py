"""Holding a share of a training set out for validation."""

from dataclasses import replace

import numpy as np

from expframe.data.dataset import Subset
from expframe.errors import InputError
from expframe.interfaces.dataset import HasHoldoutGroups
from expframe.interfaces.protocols import describe_near_miss, offers
from expframe.utils.seeding import generator


def split_holdout(whole: Subset, share: float, seed: int) -> tuple[Subset, Subset]:
    """(train, val). The samples of one group, such as the warps of one photo, stay together."""
    if near_miss := describe_near_miss(whole.source, HasHoldoutGroups):
        raise InputError(f"{near_miss} Without it, data.holdout would split groups. Rename it.")
    names = whole.source.holdout_groups if offers(whole.source, HasHoldoutGroups) else whole.indices
    groups, group_of_sample = np.unique(names, return_inverse=True)
    held_count = round(len(groups) * share)
    if not 0 < held_count < len(groups):
        raise InputError(
            f"data.holdout={share} of {len(whole)} samples leaves a split empty. Change it.",
            "data.holdout",
        )
    held_groups = generator(seed, "holdout").permutation(len(groups))[:held_count]
    is_held = np.isin(group_of_sample, held_groups)
    return replace(whole, indices=np.flatnonzero(~is_held)), replace(
        whole, indices=np.flatnonzero(is_held)
    )
