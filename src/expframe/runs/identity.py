"""What a run's figures depend on, and how two runs, or a run and today's files, differ in that.

Whatever uses stored work asks `differences`, and says which parts it cannot let differ. What either
side does not know, as in a run of release 0.1.0, is no difference.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, get_args

from expframe.config.identity import result_changes
from expframe.config.instantiate import GIVEN
from expframe.config.paths import data_paths
from expframe.config.schema import Config
from expframe.errors import abridge
from expframe.utils.nested import describe_change
from expframe.utils.user_code import Code

Part = Literal[
    "recipe",  # the config's keys that can change the result, but for the next three parts
    "noise",  # those that change it only as another seed would
    "evaluation times",
    "paths",  # of data or initial weights whose content is not known
    "code",
    "data",
    "initial weights",
    "weights",
    "accepted changes",  # of code or data in mid-run
    "libraries",
]
CONFIG_PARTS: tuple[Part, ...] = ("recipe", "noise", "evaluation times")
# Results are seeds of one setting only if none of these differs.
SETTING_PARTS: tuple[Part, ...] = ("recipe", "code", "data", "initial weights", "accepted changes")

_PART_OF_KEY: dict[str, Part] = {
    "seed": "noise",
    "train.threads": "noise",
    "eval.at_start": "evaluation times",
    "eval.epochs": "evaluation times",
}


@dataclass(frozen=True)
class Identity:
    config: Config | None = None
    code: Code = field(default_factory=dict)
    data: Mapping[str, str] = field(default_factory=dict)
    """By split, a hash of its samples' bytes and labels."""
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """By split, a hash of names, sizes and labels. It counts only where `data` is not known."""
    initial_weights: str | None = None
    weights: str | None = None
    accepted_changes: Sequence[str] | None = None
    libraries: Mapping[str, str] = field(default_factory=dict)


class Difference(NamedTuple):
    part: Part
    name: str  # a key, a file, a split or a package
    old: Any = None
    new: Any = None

    def __str__(self) -> str:
        if self.part in (*CONFIG_PARTS, "paths", "libraries"):
            return describe_change(self.name, self.old, self.new)
        return {"code": "the code in {}", "data": "the data ({})"}.get(self.part, "{}").format(
            self.name
        )


def differences(
    old: Identity, new: Identity, parts: Collection[Part] = get_args(Part)
) -> list[Difference]:
    found = list(_other_differences(old, new))
    if old.config and new.config:
        paths = _paths_without_content(old, new)
        found += (Difference("paths", key, *pair) for key, pair in paths.items())
        if set(parts) & set(CONFIG_PARTS):
            found = [*_config_differences(old.config, new.config), *found]
    return [difference for difference in found if difference.part in parts]


def part_of_key(key: str, config: Config) -> Part:
    if key in _paths_of(config):
        return "paths"
    is_timed = config.benchmark.mode == "performance" and key == "train.threads"
    if key in ("model.start", "optimizer.start") and config.model["_target_"] == GIVEN:
        return "noise"  # hashes of the state that was passed to `expframe.fit`
    return "recipe" if is_timed else _PART_OF_KEY.get(key, "recipe")


def listed(found: Sequence[Difference]) -> str:
    return "".join(f"\n  {line}" for line in abridge(list(map(str, found)), 20, "\n").split("\n"))


def _config_differences(old: Config, new: Config) -> Iterator[Difference]:
    for key, pair in result_changes(old, new).items():
        if (part := part_of_key(key, new)) != "paths":
            yield Difference(part, key, *pair)
        elif key == "init.weights" and None in pair:
            yield Difference("recipe", key, *pair)


def _paths_of(config: Config) -> dict[str, Any]:
    return data_paths(config) | {"init.weights": config.init.weights}


def _paths_without_content(old: Identity, new: Identity) -> dict[str, tuple[Any, Any]]:
    assert old.config and new.config
    before, after = _paths_of(old.config), _paths_of(new.config)
    knows_data, knows_weights = old.data and new.data, old.initial_weights and new.initial_weights
    return {
        key: (before.get(key), path)
        for key, path in after.items()
        if before.get(key) != path and not (knows_weights if key == "init.weights" else knows_data)
    }


def _other_differences(old: Identity, new: Identity) -> Iterator[Difference]:
    for _, before, after in _shared(old.code, new.code):
        if before.digest != after.digest:
            yield Difference("code", after.path, before.digest, after.digest)
    by_split = {split: pair for split, *pair in _shared(old.fingerprints, new.fingerprints)}
    by_split |= {split: pair for split, *pair in _shared(old.data, new.data)}
    yield from (Difference("data", split, a, b) for split, (a, b) in by_split.items() if a != b)
    versions = _shared(old.libraries, new.libraries)
    yield from (Difference("libraries", name, a, b) for name, a, b in versions if a != b)
    wholes: list[tuple[Part, str, Any, Any]] = [
        ("initial weights", "the initial weights", old.initial_weights, new.initial_weights),
        ("weights", "the weights", old.weights, new.weights),
        ("accepted changes", "changes in mid-run", old.accepted_changes, new.accepted_changes),
    ]
    yield from (Difference(*row) for row in wholes if None not in row and row[2] != row[3])


def _shared(old: Mapping[str, Any], new: Mapping[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    return ((name, value, new[name]) for name, value in old.items() if name in new)
