"""Which shards under a root belong to a split."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from expframe.data.io.accounting import holdout_hint
from expframe.data.io.paths import Split, splits_named
from expframe.errors import InputError, abridge

_NUMBERED = re.compile(r"(.*)-(\d+)-of-(\d+)")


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
    _require_whole_series(list(own), root, remedy)
    return list(own)


def _require_whole_series(names: Sequence[str], root: str, remedy: str) -> None:
    """Names such as `train-00001-of-00004` tell of a download that was cut off, or of two."""
    series: dict[str, list[tuple[int, int]]] = defaultdict(list)
    for found in filter(None, map(_NUMBERED.match, names)):
        series[found[1]].append((int(found[2]), int(found[3])))
    for start, members in series.items():
        numbers, totals = zip(*members, strict=True)
        if set(totals) != {len(set(numbers))} or len(set(numbers)) < len(numbers):
            raise InputError(
                f"{root} has {len(members)} shards {start}-*, whose names speak of "
                f"{' and '.join(map(str, sorted(set(totals))))}. Restore the missing ones, or "
                f"remove the stale ones. To use a part on purpose: {remedy[0].lower()}{remedy[1:]}"
            )


def _first_mention(name: str) -> tuple[str, set[Split]] | None:
    """The folder in which the mention stands, and the splits."""
    parts = PurePosixPath(name).parts
    for depth, part in enumerate(parts):
        if splits := splits_named(part):
            return "/".join(parts[:depth]) + "/", splits
    return None
