"""The first place at which two traces part, and whether by more than rounding."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from expframe.errors import abridge
from expframe.runs.trace import EVALUATION, FIRST_STEPS, Entries, Place, Summary, Trace

# What the model's arithmetic has no part in, with the relative change that may be rounding.
_GIVEN = {"samples": -1.0, "batch": 1e-4, "rate": 1e-6}
_GROWTH = 30  # how much one place can magnify the rounding of those before it
_MEASURED_TOGETHER = ("weights", "loss", "gradients", "update")  # a tiny part may be all rounding


class Parting(NamedTuple):
    place: Place
    changed: dict[str, tuple[Summary | None, Summary | None]]  # by name, the old and the new
    size: float  # the largest relative change
    entries: int  # how many the place has
    step_before: int  # the last earlier step that both have traced


@dataclass
class TraceComparison:
    places: int = 0  # how many both traces have
    last_step: int = 0
    rounding: Parting | None = None  # the first change, if it is as small as rounding
    real: Parting | None = None  # the first that is larger


def compare_traces(old: Trace, new: Trace) -> TraceComparison:
    found, others = TraceComparison(), new.unpacked()
    noise, step_before = 0.0, 0  # the largest change so far, which later places inherit
    for place, before in old.unpacked().items():
        if (after := others.get(place)) is None:
            continue
        if place.step != found.last_step:
            step_before = found.last_step
        found.places, found.last_step = found.places + 1, place.step
        pairs = _changed_entries(place, before, after)
        scale = math.hypot(*(summary.norm for summary in before.values()))
        sizes, real = {}, {}
        for name, pair in pairs.items():
            sizes[name] = size = _size(*pair, scale if place.kind in _MEASURED_TOGETHER else 0)
            if size > _tolerance(place, noise, max(old.rounding, new.rounding)):
                real[name] = pair
            elif place.kind != "rate" and place.phase != EVALUATION:
                noise = max(noise, size)
        if real:
            found.real = Parting(
                place, real, max(map(sizes.__getitem__, real)), len(before), step_before
            )
            break
        if pairs and found.rounding is None:
            found.rounding = Parting(place, pairs, max(sizes.values()), len(before), step_before)
    return found


def _changed_entries(
    place: Place, before: Entries, after: Entries
) -> dict[str, tuple[Summary | None, Summary | None]]:
    """Modules and parameters may be renamed, or given another class, without any effect."""
    old = {name.rpartition(" (")[0] or name: summary for name, summary in before.items()}
    known = {summary.digest for summary in before.values()}
    may_be_renamed = place.kind in ("weights", "outputs", "gradients", "update")
    changed: dict[str, tuple[Summary | None, Summary | None]] = {}
    for name, summary in after.items():
        former = old.get(name.rpartition(" (")[0] or name)
        is_renamed = may_be_renamed and summary.digest in known
        if former and former.digest != summary.digest and not is_renamed:
            changed[name] = former, summary
    if place.kind == "loss":
        alone = before.keys() ^ after.keys()
        changed |= {name: (before.get(name), after.get(name)) for name in sorted(alone)}
    return changed


def _size(old: Summary | None, new: Summary | None, scale: float) -> float:
    old, new = old or Summary(0, 0, 0), new or Summary(0, 0, 0)
    distance = max(abs(old.norm - new.norm), abs(old.projection - new.projection))
    return distance / (max(old.norm, new.norm, scale) or 1)


def _tolerance(place: Place, noise: float, rounding: float) -> float:
    if place.kind in _GIVEN:
        return _GIVEN[place.kind]
    if noise and place.step > FIRST_STEPS:  # it has grown through steps that were not traced
        return math.inf
    if place.kind in ("gradients", "update", "predictions"):
        # Rounding flips a share of the ReLUs, or of Adam's signs, and each flip is a whole change.
        noise = math.sqrt(noise) / 3
    return max(rounding, _GROWTH * noise)


def describe(parting: Parting) -> str:
    """Such as "step 1, the inputs: the same samples, other pixels"."""
    place = parting.place
    when = f"step {place.step}" if place.step else "the start"
    if place.phase == EVALUATION:
        when = f"the evaluation after {when}" if place.step else "the evaluation"
    elif place.phase:
        when += f", {place.phase}"
    if place.stage not in ("train", "eval"):
        when += f" of the stage {place.stage}"
    return f"{when}, {_what(parting)}"


def _what(parting: Parting) -> str:
    place, names = parting.place, list(parting.changed)
    listing = abridge([f"'{name}'" for name in names], 3)
    some = "" if names == [""] else f" in {listing}"
    if len(names) == parting.entries > 1 and place.kind in ("weights", "gradients", "update"):
        some = " in every tensor"
    old, new = (f"{s.projection:.7g}" if s else "absent" for s in parting.changed[names[0]])
    match place.kind:
        case "samples":
            return "the samples: others were drawn, or they were cut into other shards"
        case "batch" if any(name.startswith("image") for name in names):
            return "the inputs: the same samples, other pixels"
        case "batch":
            return f"the labels or other data: the same samples, other values{some}"
        case "rate":
            group = f" of parameter {names[0]}" if parting.entries > 1 else ""
            return f"the learning rate{group}: it was {old}, and is {new}"
        case "weights" if place.step == 0:
            return f"the initial weights: other values{some}"
        case "weights" if place.step > parting.step_before + 1:
            return f"the weights before it: they have parted since step {parting.step_before}"
        case "weights":
            return "the weights or buffers before it: something beside the optimiser changed them"
        case "input":
            return f"the model's input: the same batch, but the task passes on other values{some}"
        case "outputs":
            return f"the output of {names[0]}: the same input to the model, other values"
        case "targets":
            return f"the labels that reach the loss: the same batch, other values{some}"
        case "loss":
            return f"the loss term '{names[0]}': the same output, but it was {old}, and is {new}"
        case "gradients":  # the backward pass meets the last parameter first
            last = f", from '{names[-1]}' back" if len(names) > 1 else some
            return f"the gradients: the same loss, other values{last}"
        case "update":
            return f"the updated weights: the same gradients and rate, other values{some}"
        case "predictions":
            return "the predictions: the same output of the model, but the task makes others of it"
