"""Refusing a baseline that cannot be compared with a run, as early as that is known."""

from collections.abc import Mapping
from typing import Any

from expframe.config.schema import Config
from expframe.errors import InputError, suggest
from expframe.gate.baseline import REMEDY, Baseline
from expframe.redaction import without_paths
from expframe.runs.identity import Identity, differences
from expframe.runs.provenance import Environment
from expframe.utils.nested import flatten
from expframe.utils.system import usable_cores


def require_compatible_config(baseline: Baseline, config: Config) -> None:
    settings, task = config.benchmark, config.task["name"]
    if task != baseline.task:
        mismatch = f"is a baseline for {baseline.task}, and the model is for {task}"
        raise _refusal(f"{mismatch}. Name this recipe's baseline.")
    if (baseline.kind == "speed") != (settings.mode == "performance"):
        fitting = "performance" if baseline.kind == "speed" else "full_accuracy"
        raise _refusal(f"is a baseline of {baseline.kind}. Use benchmark={fitting}.")
    if not baseline.comparable_runs(config):
        known = sorted({(run.ranks, run.batch_size) for run in baseline.runs})
        listing = ", ".join(f"ranks={ranks} train.batch_size={size}" for ranks, size in known)
        raise _refusal(f"has no speed for these ranks and this batch size. It has: {listing}.")
    if name := next((n for n in settings.metrics if n not in baseline.directions), None):
        hint = suggest(name, baseline.directions)
        message = f"benchmark.metrics: the baseline has no '{name}'. {hint}"
        raise InputError(message, "benchmark.metrics")
    if settings.identical and config.seed not in (seeds := [run.seed for run in baseline.runs]):
        remedy = f"Set seed to one of {seeds}." if None not in seeds else REMEDY
        raise _refusal(f"has no weights of seed {config.seed} for benchmark.identical. {remedy}")
    if settings.mode == "trace":
        _require_trace(baseline, config)
        return
    # The protocol is known in full only at the end, but a task's keys give most changes away.
    protocol = (baseline.protocol or {}).get("val", {})
    changed = {
        name: value
        for name, value in config.task.items()
        if name in protocol and value not in (None, baseline.setting(f"task.{name}"))
    }
    require_protocol(baseline, {"val": protocol | changed})


def _require_trace(baseline: Baseline, config: Config) -> None:
    if baseline.trace is None:
        raise _refusal(f"has no trace. {REMEDY}")
    if config.seed != (seed := baseline.runs[0].seed):
        raise _refusal(f"has the trace of its first seed alone. Set seed={seed}.")


def require_usable_baseline(config: Config, platform: str, data: Identity) -> None:
    """Checks the machine and the data, before a gated run trains."""
    if config.benchmark.file:
        baseline = Baseline.read(config.benchmark.file)
        require_machine(baseline, config, Environment.of(platform, usable_cores(), {}))
        require_data(baseline, data)


def require_data(baseline: Baseline, run: Identity) -> None:
    """Changed training data is a change to be judged; other validation data cannot be."""
    for _, split, *_ in differences(baseline.identity, run, ["data"]):
        if split in run.fingerprints and split != "train":
            raise _refusal(
                f"was measured on other data ({split}), so the metrics are not comparable. "
                f"Check dataset.root. If the data has changed: {REMEDY}"
            )


def require_protocol(baseline: Baseline, protocol: Mapping[str, Any]) -> None:
    old, new = (flatten(without_paths(p)) for p in (baseline.protocol or {}, protocol))
    # A run lists the corrections that changed its figures. An earlier baseline had them wrong.
    splits = tuple(f"{split}.corrections." for split in baseline.protocol or ())
    old = {key: False for key in new if key.startswith(splits)} | old
    if changes := [f"{k}: {old[k]} -> {new[k]}" for k in old if new.get(k, old[k]) != old[k]]:
        raise _refusal(
            f"was scored under another protocol ({'; '.join(changes)}), so the metrics are not "
            f"comparable. Restore the task's keys. If the protocol has changed: {REMEDY}"
        )


def require_machine(baseline: Baseline, config: Config, environment: Environment) -> None:
    if baseline.kind == "accuracy" or config.benchmark.other_machine:
        return
    machine = baseline.environment.machine if baseline.environment else "another machine"
    if machine != environment.machine:
        raise _refusal(
            f"was timed on {machine}, and this is {environment.machine}. Write one here with "
            "`expframe baseline FILE benchmark=performance`, or add benchmark.other_machine=true."
        )


def _refusal(reason: str) -> InputError:
    return InputError(f"benchmark.file {reason}", "benchmark.file")
