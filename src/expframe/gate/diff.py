"""How two runs differ, or a baseline and a run: in what went in, and where they first part."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from expframe.errors import InputError, abridge
from expframe.gate.baseline import Baseline, without_local_paths
from expframe.gate.fixed_weights import Evaluation, evaluation_fault
from expframe.gate.parting import compare_traces, describe, draw_other_numbers
from expframe.runs.folder import RunFolder
from expframe.runs.identity import CONFIG_PARTS, Identity, Part, differences
from expframe.runs.identity_file import read_identity
from expframe.runs.provenance import Environment, first_commit, read_environment
from expframe.runs.trace import Trace, read_trace

_SECTIONS: dict[str, tuple[Part, ...]] = {
    "Config": CONFIG_PARTS,
    "Code": ("code", "accepted changes"),
    "Packages": ("libraries",),
    "Data": ("data", "initial weights"),
}


@dataclass(frozen=True)
class Side:
    """What is known of a run, or of one of a baseline's seeds."""

    identity: Identity
    environment: Environment | None
    commit: str | None
    trace: Trace | None
    figures: dict[str, float]
    monitor: str | None
    is_whole: bool = True  # false if it has stopped, or was cut short by a gate

    @classmethod
    def of_run(cls, folder: RunFolder) -> "Side":
        identity, result = read_identity(folder), folder.read_result()
        assert identity.config is not None
        is_whole = folder.is_completed() and not identity.config.benchmark.ends_in_first_stage
        # A verdict is shared, so it names modules and no paths.
        code = {name: file._replace(path=name) for name, file in identity.code.items()}
        identity = replace(identity, config=without_local_paths(identity.config), code=code)
        origin = read_environment(folder), first_commit(folder)
        scores = result.get("metrics", {}), result.get("monitor")
        return cls(identity, *origin, read_trace(folder), *scores, is_whole)

    @classmethod
    def of_baseline(cls, baseline: Baseline, weights: str | None = None) -> "Side":
        """Its seed with these weights, or else its first. Only the first has a trace."""
        first = baseline.runs[0]
        run = next((r for r in baseline.runs if weights and r.weights_sha256 == weights), first)
        if trace := baseline.trace:
            places = trace.places if run is first else {}
            trace = trace.model_copy(update={"predictions": run.predictions, "places": places})
        identity = replace(baseline.identity, config=baseline.config, weights=run.weights_sha256)
        figures = {name: value for name, value in run.final.items() if name != "loss"}
        return cls(
            identity, baseline.environment, baseline.commit, trace, figures, baseline.monitor
        )


@dataclass(frozen=True)
class Finding:
    """Whether two sides part, which is None if nothing could be compared."""

    parts: bool | None
    sentences: list[str]


def read_sides(paths: Sequence[Path]) -> list[Side]:
    """Each is a run's folder or a baseline's file."""
    runs = {p: Side.of_run(RunFolder(p)) for p in paths if RunFolder(p).config_file.is_file()}
    for path in paths:
        if not (path in runs or path.is_file()):
            raise InputError(f"{path} is neither a run's folder nor a baseline's file. Name one.")
    weights = next((run.identity.weights for run in runs.values()), None)
    return [runs.get(path) or Side.of_baseline(Baseline.read(path), weights) for path in paths]


def changes_by_section(old: Side, new: Side) -> dict[str, list[str]]:
    found = [d for d in differences(old.identity, new.identity) if d.name != "benchmark.mode"]
    sections = {
        title: [str(difference) for difference in found if difference.part in parts]
        for title, parts in _SECTIONS.items()
    }
    if old.commit and new.commit and old.commit != new.commit:
        sections["Code"].insert(0, f"the commit: {old.commit[:12]} -> {new.commit[:12]}")
    return sections


def find_parting(old: Side, new: Side) -> Finding:
    why_not_exact, sentences = _why_bits_may_differ(old, new), []
    first_trace, second_trace = old.trace or Trace(), new.trace or Trace()
    found = compare_traces(first_trace, second_trace)
    if why_not_exact and found.places:
        sentences.append(f"The traces are compared within rounding, since {why_not_exact}.")
    if draw_other_numbers(first_trace, second_trace) and found.places:
        sentences.append(
            f"The {first_trace.generator} and the {second_trace.generator} give the model other "
            "random numbers, so only the initial weights, samples, batches and rates are compared."
        )
    if found.rounding:
        first = f"{describe(found.rounding)[0]}, by no more than rounding"
        if not (why_not_exact or found.real):
            return Finding(True, [f"The traces part at {first}."])
        sentences.append(f"The bits first differ at {first}.")
    if found.real:
        return Finding(True, [*sentences, f"The traces part at {': '.join(describe(found.real))}."])
    if found.places:
        extent = f", up to step {found.last_step}" if found.last_step else ""
        sentences.append(f"The traces agree at all {found.places} places that both have{extent}.")

    if not (old.is_whole and new.is_whole and old.identity.weights and new.identity.weights):
        return Finding(False if found.places else None, sentences)
    if old.identity.weights == new.identity.weights:
        if fault := fault_in_evaluation(old, new):
            return Finding(True, [*sentences, f"They part in the last evaluation: {fault}."])
        return Finding(False, [*sentences, "The final weights are identical."])
    if why_not_exact and found.places:
        return Finding(False, sentences)
    later = ", so they part in a later step" if found.places else ""
    return Finding(True, [*sentences, f"The final weights differ{later}."])


def fault_in_evaluation(old: Side, new: Side) -> str | None:
    """For two sides with the same final weights."""
    if not (old.trace and new.trace and old.trace.predictions and new.trace.predictions):
        return None
    if old.identity.weights != new.identity.weights:
        return None
    if any(d.name == "val" for d in differences(old.identity, new.identity, ["data"])):
        return "the validation data differs"
    return evaluation_fault(
        Evaluation(old.trace.predictions, old.figures, old.trace.rounding),
        Evaluation(new.trace.predictions, new.figures, new.trace.rounding),
        new.monitor,
        rounds_alike=not _machine_changes(old, new) and _kernel_keys(old) == _kernel_keys(new),
    )


def _kernel_keys(side: Side) -> tuple[object, ...]:
    if (config := side.identity.config) is None:
        return ()
    return config.eval.batch_size, config.train.threads, config.train.precision


def _why_bits_may_differ(old: Side, new: Side) -> str:
    reasons = _machine_changes(old, new)
    changes = differences(old.identity, new.identity, ["noise"])
    reasons += (
        f"{d.name} was {d.old}, and is {d.new}" for d in changes if d.name == "train.threads"
    )
    if any(side.trace and not side.trace.exact for side in (old, new)):
        reasons.append("a run is not exact")
    return abridge(reasons, 4, "; ")


def _machine_changes(old: Side, new: Side) -> list[str]:
    if old.environment is None or new.environment is None:
        return ["a run's machine is not known"]
    return new.environment.differences(old.environment)
