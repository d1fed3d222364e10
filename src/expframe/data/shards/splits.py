"""Which shards under a root belong to a split."""

from collections.abc import Sequence
from pathlib import PurePosixPath

from expframe.data.io.accounting import holdout_hint
from expframe.data.io.paths import Split, splits_named
from expframe.errors import InputError, abridge


def names_of_split(names: Sequence[str], split: Split, root: str) -> list[str]:
    """By the first folder or file name that speaks of a split, such as `train/` or
    `imagenet-validation-0003.tar`. Where none does, all shards are for training."""
    named = {name: _first_mention(name) for name in names}
    remedy = f"Name the shards with dataset.{split}_shards=PATTERN."
    if not any(named.values()):
        named = dict.fromkeys(names, ("", {"train"}))
    if unclear := [name for name, found in named.items() if not found or len(found[1]) > 1]:
        raise InputError(f"In {root}, the split of {abridge(unclear, 3)} is not clear. {remedy}")
    own = {name: found[0] for name, found in named.items() if found and split in found[1]}
    if not own:
        raise InputError(f"{root} has no shards for '{split}'. {remedy}{holdout_hint(split)}")
    if len(folders := sorted(set(own.values()))) > 1:
        raise InputError(
            f"{root} has a {split} split in each of {abridge(folders)}. Set dataset.root to one.",
            "dataset.root",
        )
    return list(own)


def _first_mention(name: str) -> tuple[str, set[Split]] | None:
    """The folder in which the mention stands, and the splits."""
    parts = PurePosixPath(name).parts
    for depth, part in enumerate(parts):
        if splits := splits_named(part):
            return "/".join(parts[:depth]) + "/", splits
    return None
