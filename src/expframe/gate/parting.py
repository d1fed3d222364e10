"""The first place at which two traces part, and whether by more than rounding."""

import math
from dataclasses import dataclass
from typing import NamedTuple

from expframe.errors import abridge
from expframe.runs.trace import EVALUATION, FAILED, FIRST_STEPS, Entries, Place, Summary, Trace

# What the model's arithmetic has no part in, with the relative change that may be rounding.
_GIVEN = {"samples": -1.0, "batch": 1e-3, "rate": 1e-6}
_GROWTH = 30  # how much one place can magnify the rounding of those before it
_MOST_IN_NORM = 0.5  # in step 1 even bf16 moves an output's norm by only a hundredth
_MEASURED_TOGETHER = ("weights", "loss", "gradients", "update")  # a tiny part may be all rounding

_Pair = tuple[Summary | None, Summary | None]


class Parting(NamedTuple):
    place: Place
    changed: dict[str, _Pair]  # by name, the old and the new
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
    noise, step_before = _Noise(max(old.rounding, new.rounding)), 0
    for place, before in old.unpacked().items():
        if (after := others.get(place)) is None:
            continue
        if draw_other_numbers(old, new) and place.step and place.kind not in _GIVEN:
            continue
        if place.step != found.last_step:
            step_before = found.last_step
        found.places, found.last_step = found.places + 1, place.step
        changed = _changed_entries(place, before, after)
        is_together = place.kind in _MEASURED_TOGETHER
        scale = math.hypot(*(summary.norm for summary in before.values())) if is_together else 0
        if real := {
            n: pair for n, pair in changed.items() if not noise.explains(place, pair, scale)
        }:
            found.real = Parting(place, real, len(before), step_before)
            break
        if changed and found.rounding is None:
            found.rounding = Parting(place, changed, len(before), step_before)
    return found


def draw_other_numbers(old: Trace, new: Trace) -> bool:
    """Then dropout, say, drops other features, and nothing that the model computes compares."""
    return bool(old.generator and new.generator) and old.generator != new.generator


class _Noise:
    """Follows rounding through a trace, since each place inherits it from those before."""

    def __init__(self, rounding: float) -> None:
        self._rounding, self._largest = rounding, 0.0

    def explains(self, place: Place, pair: _Pair, scale: float) -> bool:
        old, new = (summary or Summary(0, 0, 0) for summary in pair)
        scale = max(old.norm, new.norm, scale) or 1
        in_norm = abs(old.norm - new.norm) / scale
        change = max(in_norm, abs(old.projection - new.projection) / scale)
        # Rounding may reorder a ranking, which the norm does not see.
        may_be_reordered = self._largest > 0 and place.kind in ("outputs", "predictions")
        if place.kind == "predictions" and FAILED in pair:
            return False
        if place.kind == "outputs" and place.step <= 1 and in_norm > _MOST_IN_NORM:
            return False
        if (in_norm if may_be_reordered else change) > self._tolerance(place):
            return False
        if place.phase != EVALUATION or place.step == 0:
            self._largest = max(self._largest, change)
        return True

    def _tolerance(self, place: Place) -> float:
        if place.kind in _GIVEN or (place.kind, place.phase) == ("input", EVALUATION):
            return _GIVEN.get(place.kind, _GIVEN["batch"])
        if self._largest and place.step > FIRST_STEPS:  # it has grown through untraced steps
            return math.inf
        if place.kind in ("gradients", "update", "predictions"):
            # It flips a share of the ReLUs, or of Adam's signs, and each flip is a whole change.
            return max(self._rounding, _GROWTH * self._largest, 10 * math.sqrt(self._largest))
        return max(self._rounding, _GROWTH * self._largest)


def _changed_entries(place: Place, before: Entries, after: Entries) -> dict[str, _Pair]:
    """Modules and parameters may be renamed, or given another class, without any effect."""
    old = {name.rpartition(" (")[0] or name: summary for name, summary in before.items()}
    known = {summary.digest for summary in before.values()}
    may_be_renamed = place.kind in ("weights", "outputs", "gradients", "update")
    changed: dict[str, _Pair] = {}
    for name, summary in after.items():
        former = old.get(name.rpartition(" (")[0] or name)
        is_renamed = may_be_renamed and summary.digest in known
        if former and former.digest != summary.digest and not is_renamed:
            changed[name] = former, summary
    if place.kind == "loss" or (place.kind == "gradients" and len(before) != len(after)):
        alone = (name for name in before | after if name not in before or name not in after)
        changed |= {name: (before.get(name), after.get(name)) for name in alone}
    return changed


def describe(parting: Parting) -> tuple[str, str]:
    """Where and how, such as "step 1, the inputs" and "the same samples, other pixels"."""
    place = parting.place
    when = f"step {place.step}" if place.step else "the start"
    if place.phase == EVALUATION:
        when = f"the evaluation after {when}" if place.step else "the evaluation"
    elif place.phase:
        when += f", {place.phase}"
    if place.stage not in ("train", "eval"):
        when += f" of the stage {place.stage}"
    what, _, how = _what(parting).partition(": ")
    return f"{when}, {what}", how


def _what(parting: Parting) -> str:
    place, names = parting.place, list(parting.changed)
    some = "" if names == [""] else f" in {_listed(names)}"
    if len(names) == parting.entries > 1 and place.kind in ("weights", "update"):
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
            group = f" of parameter {names[0]}" if len(names) < parting.entries else ""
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
        case "gradients" if alone := [n for n, pair in parting.changed.items() if None in pair]:
            return f"the gradients: only one of the two has any for {_listed(alone)}"
        case "gradients":  # the backward pass meets the last parameter first
            last = f", from '{names[-1]}' back" if len(names) > 1 else some
            return f"the gradients: the same loss, other values{last}"
        case "update":
            return f"the updated weights: the same gradients and rate, other values{some}"
        case "predictions" if FAILED in parting.changed[""]:
            return "the predictions: they end in an error in one of the two, as its run.log says"
        case "predictions":
            return "the predictions: the same output of the model, but the task makes others of it"


def _listed(names: list[str]) -> str:
    return abridge([f"'{name}'" for name in names], 3)
