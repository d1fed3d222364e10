"""Refusing a baseline whose figures cannot be compared with a run's, as early as that is known."""

from collections.abc import Mapping
from typing import Any

from expframe.config.schema import Config
from expframe.errors import InputError, suggest
from expframe.gate.baseline import REMEDY, Baseline
from expframe.redaction import without_paths
from expframe.runs.provenance import Environment
from expframe.utils.nested import flatten
from expframe.utils.system import usable_cores


def require_fitting_config(baseline: Baseline, config: Config) -> None:
    settings, task = config.benchmark, config.task["name"]
    if task != baseline.task:
        told = f"is a baseline for {baseline.task}, and the model is for {task}"
        raise _refusal(f"{told}. Name this recipe's baseline.")
    if (baseline.kind == "speed") != (settings.mode == "performance"):
        fitting = "performance" if baseline.kind == "speed" else "full_accuracy"
        raise _refusal(f"is a baseline of {baseline.kind}. Use benchmark={fitting}.")
    if not baseline.runs_like(config):
        known = sorted({(run.ranks, run.batch_size) for run in baseline.runs})
        listing = ", ".join(f"ranks={ranks} train.batch_size={size}" for ranks, size in known)
        raise _refusal(f"has no speed for these ranks and this batch size. It has: {listing}.")
    for name in set(settings.metrics) - baseline.directions.keys():
        hint = suggest(name, baseline.directions)
        message = f"benchmark.metrics: the baseline has no '{name}'. {hint}"
        raise InputError(message, "benchmark.metrics")
    if settings.identical and config.seed not in (seeds := [run.seed for run in baseline.runs]):
        remedy = f"Set seed to one of {seeds}." if None not in seeds else REMEDY
        raise _refusal(f"has no weights of seed {config.seed} for benchmark.identical. {remedy}")
    # The protocol is known in full only at the end, but a task's keys give most changes away.
    own = (baseline.protocol or {}).get("val", {})
    changed = {
        name: value
        for name, value in config.task.items()
        if name in own and value not in (None, baseline.setting(f"task.{name}"))
    }
    require_protocol(baseline, {"val": own | changed})


def require_comparable(config: Config, platform: str, fingerprints: Mapping[str, str]) -> None:
    """Before a gated run trains, once its machine and its data are known."""
    if config.benchmark.file:
        baseline = Baseline.read(config.benchmark.file)
        require_machine(baseline, config, Environment.of(platform, usable_cores(), {}))
        require_data(baseline, fingerprints)


def require_data(baseline: Baseline, fingerprints: Mapping[str, str]) -> None:
    """Changed training data is a change to be judged; other validation data cannot be."""
    for split, fingerprint in fingerprints.items():
        if split != "train" and baseline.data.get(split, fingerprint) != fingerprint:
            raise _refusal(
                f"was measured on other data ({split}), so the figures are not comparable. "
                f"Check dataset.root. If the data has changed: {REMEDY}"
            )


def require_protocol(baseline: Baseline, protocol: Mapping[str, Any]) -> None:
    old, new = (flatten(without_paths(p)) for p in (baseline.protocol or {}, protocol))
    if changes := [f"{k}: {old[k]} -> {new[k]}" for k in old if new.get(k, old[k]) != old[k]]:
        raise _refusal(
            f"was scored under another protocol ({'; '.join(changes)}), so the figures are not "
            f"comparable. Restore the task's keys. If the protocol has changed: {REMEDY}"
        )


def require_machine(baseline: Baseline, config: Config, own: Environment) -> None:
    if baseline.kind == "accuracy" or config.benchmark.other_machine:
        return
    theirs = baseline.environment.machine if baseline.environment else "another machine"
    if theirs != own.machine:
        raise _refusal(
            f"was timed on {theirs}, and this is {own.machine}. Write one here with `expframe "
            "baseline FILE benchmark=performance`, or add benchmark.other_machine=true."
        )


def _refusal(told: str) -> InputError:
    return InputError(f"benchmark.file {told}", "benchmark.file")
