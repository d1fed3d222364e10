"""The verdict on one or several seeds of a finished run, against a baseline."""

import math
from collections.abc import Collection, Iterator, Sequence

from expframe.config.schema import Config
from expframe.gate.baseline import Baseline, Curve
from expframe.gate.rules import Rule, is_beyond_reach
from expframe.runs.provenance import Environment
from expframe.runs.result import (
    TRAINING_SPEED,
    Comparison,
    MetricValues,
    Result,
    StageResult,
    Verdict,
    epoch_metrics,
    final_metrics,
)


def judge(
    results: Sequence[Result],
    baseline: Baseline,
    config: Config,
    environment: Environment | None = None,
) -> Verdict:
    """One epoch is judged. Earlier ones are noisier, and are shown to locate a change."""
    settings, runs = config.benchmark, baseline.comparable_runs(config)
    curves = [epoch_metrics(result) for result in results]
    epoch = min(map(len, curves))
    measured, expected = [final_metrics(result) for result in results], [run.final for run in runs]
    if epoch == 0:  # fixed weights
        trained = ("loss", TRAINING_SPEED)
        expected = [{n: v for n, v in final.items() if n not in trained} for final in expected]
    elif settings.mode == "performance":
        epoch = 0
    elif settings.mode != "full_accuracy" or baseline.is_foreign:
        epoch = _last_shared_epoch(curves, runs)
        measured = [curve[epoch - 1] for curve in curves]
        expected = [run.epochs[epoch - 1] for run in runs if run.epochs]

    known = [name for name in baseline.directions if any(name in values for values in expected)]
    tested = _tested_metrics(known, config, results[0]["monitor"])
    rule = Rule.of(settings, len(runs), len(results), len(tested), results[0]["eval_samples"])
    judged = list(_compare(epoch, measured, expected, baseline, rule, tested))
    comparisons: list[Comparison] = []
    for index in range(epoch - 1):
        measured = [curve[index] for curve in curves]
        expected = [run.epochs[index] for run in runs if index < len(run.epochs)]
        shared = [{n: v for n, v in values.items() if n in measured[0]} for values in expected]
        comparisons += _compare(index + 1, measured, shared, baseline, rule, tested=())
    comparisons += judged

    failures = [_describe(comparison) for comparison in comparisons if not comparison["passed"]]
    if absent := [name for name in tested if name not in known]:
        failures.append(f"the baseline has no {', '.join(absent)} for this epoch to compare with")
    identical, finding = _compare_weights(results, baseline, config, environment)
    if settings.identical and not identical:
        failures.append(f"benchmark.identical is set, and {finding}")
    if not failures and not identical:
        failures += _reasons_it_cannot_fail(judged, baseline, results[0], settings.mode)
    notes = list(_notes(judged, baseline, passed=not failures))
    if finding:
        notes.append(f"{finding[0].upper()}{finding[1:]}.")
    return Verdict(
        mode=settings.mode,
        file=settings.file,
        passed=not failures,
        failures=failures,
        rule=rule.description,
        seeds=[result["seed"] for result in results],
        identical=identical,
        changed={key: list(change) for key, change in baseline.changed_keys(config).items()},
        notes=notes,
        comparisons=comparisons,
    )


def _last_shared_epoch(curves: Sequence[Sequence[MetricValues]], runs: Sequence[Curve]) -> int:
    """The last epoch that the baseline has and that every candidate evaluated."""
    shared = range(1, min(*map(len, curves), *(len(run.epochs) for run in runs)) + 1)
    evaluated = [n for n in shared if all(curve[n - 1].keys() - {"loss"} for curve in curves)]
    return max(evaluated, default=1)


def _tested_metrics(known: Sequence[str], config: Config, monitor: str) -> list[str]:
    settings = config.benchmark
    if settings.metrics:
        return list(dict.fromkeys(settings.metrics))
    if settings.mode == "performance":
        return list(known) or [monitor]
    return list(dict.fromkeys([monitor, *(n for n in known if n == "loss" or settings.margin)]))


def _compare(
    epoch: int,
    measured: Sequence[MetricValues],
    expected: Sequence[dict[str, float]],
    baseline: Baseline,
    rule: Rule,
    tested: Collection[str],
) -> Iterator[Comparison]:
    for name, better in baseline.directions.items():
        if not (values := [metrics[name] for metrics in expected if name in metrics]):
            continue
        finite = [v for m in measured if (v := m.get(name)) is not None and math.isfinite(v)]
        value = rule.noise(values, better).mean_of(finite) if len(finite) == len(measured) else None
        band, sign = rule.band(values, better), 1 if better == "higher" else -1
        is_tested = name in tested
        yield Comparison(
            epoch=epoch,
            name=name,
            expected=band.expected,
            measured=value,
            limit=band.limit if is_tested else None,
            detectable=band.detectable if is_tested else None,
            band=sorted([band.best, band.limit]),
            passed=value is not None and (not is_tested or sign * (value - band.limit) >= 0),
            improved=is_tested and value is not None and sign * (value - band.best) > 0,
        )


def _compare_weights(
    results: Sequence[Result], baseline: Baseline, config: Config, environment: Environment | None
) -> tuple[bool | None, str]:
    """Whether the weights are the baseline's (None if they need not be), and that in words."""
    settings, runs = config.benchmark, baseline.comparable_runs(config)
    key = "first_epoch_sha256" if settings.mode == "epoch_accuracy" else "weights_sha256"
    hashes = {run.seed: getattr(run, key) for run in runs if getattr(run, key)}
    same_seed = [result for result in results if result["seed"] in hashes]
    if not same_seed:
        return None, "the baseline has no weights of this seed" if settings.identical else ""
    if all(result.get(key) == hashes[result["seed"]] for result in same_seed):
        return True, "the weights are identical to the baseline's"
    if not all(result["exact"] for result in same_seed):
        return None, "the weights cannot be compared, since the run is not exact"
    if environment is None or baseline.environment is None:
        return None, "the weights cannot be compared, since the baseline's machine is not known"
    if differences := environment.differences(baseline.environment):
        return None, f"the weights cannot be compared: {'; '.join(differences)}"
    return False, "the weights differ from the baseline's, with its seed, processor and versions"


def _reasons_it_cannot_fail(
    judged: Sequence[Comparison], baseline: Baseline, result: Result, mode: str
) -> list[str]:
    """Empty if any tested metric would catch a model that has learnt nothing. The loss counts only
    in a gate of one epoch, or alone: evaluation could be broken."""
    tested = [c for c in judged if c["limit"] is not None]
    first_stage = next(iter(result.get("stages", {}).values()), StageResult())
    untrained = first_stage.get("initial_metrics", {}) if first_stage.get("steps") else {}
    if (first_loss := first_stage.get("first_loss")) is not None:
        untrained = untrained | {"loss": first_loss}
    reasons = []
    for c in [c for c in tested if c["name"] != "loss" or mode == "epoch_accuracy"] or tested:
        name, limit, expected = c["name"], c["limit"] or 0, c["expected"]
        if not is_beyond_reach(limit, expected, baseline.directions[name], untrained.get(name)):
            return []
        reasons.append(
            f"{name} is too noisy to be judged: with its limit of {limit:.4f}, a model that has "
            "learnt nothing would pass. Write the baseline with more benchmark.seeds or more "
            "validation samples, or set benchmark.margin"
        )
    return reasons


def _notes(judged: Sequence[Comparison], baseline: Baseline, passed: bool) -> Iterator[str]:
    if baseline.is_foreign:
        yield "Warning: the baseline has no fingerprint, so its data and protocol may differ."
    if passed and (better := [c["name"] for c in judged if c["improved"]]):
        yield f"Clearly better in {', '.join(better)}. Write a new baseline to keep the gain."


def _describe(comparison: Comparison) -> str:
    epoch, value = comparison["epoch"], comparison["measured"]
    name = comparison["name"] + (f" at epoch {epoch}" if epoch else "")
    if value is None:
        return f"{name} is missing or not finite"
    return f"{name} is {value:.4f}, beyond the limit of {comparison['limit']:.4f}"
