"""The verdict on one or several seeds of a finished run, against a baseline."""

import math
from collections.abc import Collection, Iterator, Sequence

from expframe.config.schema import Config
from expframe.gate.baseline import Baseline, Curve
from expframe.gate.rules import Rule
from expframe.runs.provenance import Environment
from expframe.runs.result import (
    TRAINING_SPEED,
    Comparison,
    Figures,
    Result,
    Verdict,
    epoch_figures,
    final_figures,
)


def judge(
    results: Sequence[Result],
    baseline: Baseline,
    config: Config,
    environment: Environment | None = None,
) -> Verdict:
    """One epoch is judged. Earlier ones are noisier, and are shown to locate a change."""
    settings, runs = config.benchmark, baseline.runs_like(config)
    epoch, measured, expected = _ends(results, runs, baseline, settings.mode)
    known = [name for name in baseline.directions if any(name in end for end in expected)]
    tested = _tested(known, config, results[0]["monitor"])
    rule = Rule.of(settings, len(runs), len(results), len(tested), results[0]["eval_samples"])

    judged = list(_compare(epoch, measured, expected, baseline, rule, tested))
    comparisons = [*_earlier(results, runs, epoch, baseline, rule), *judged]
    failures = [_describe(comparison) for comparison in comparisons if not comparison["passed"]]
    if absent := [name for name in tested if name not in known]:
        failures.append(f"the baseline has no {', '.join(absent)} for this epoch to compare with")
    identical, told = _identity(results, runs, baseline, config, environment)
    if settings.identical and not identical:
        failures.append(f"benchmark.identical is set, and {told}")

    changed = baseline.changed_keys(config) or {}
    return Verdict(
        mode=settings.mode,
        file=settings.file,
        passed=not failures,
        failures=failures,
        rule=rule.description,
        seeds=[result["seed"] for result in results],
        identical=identical,
        changed={key: list(both) for key, both in changed.items()},
        notes=[*_notes(judged, baseline, results[0], passed=not failures), *_sentence(told)],
        comparisons=comparisons,
    )


def _ends(
    results: Sequence[Result], runs: Sequence[Curve], baseline: Baseline, mode: str
) -> tuple[int, list[Figures], list[dict[str, float]]]:
    """The epoch that is judged, with each candidate's and each baseline run's figures there."""
    curves = [epoch_figures(result) for result in results]
    epoch, finals = min(map(len, curves)), [final_figures(result) for result in results]
    if epoch == 0:  # fixed weights
        trained = ("loss", TRAINING_SPEED)
        return 0, finals, [{n: v for n, v in run.final.items() if n not in trained} for run in runs]
    if mode == "performance":
        return 0, finals, [run.final for run in runs]
    if mode == "full_accuracy" and not baseline.is_foreign:
        return epoch, finals, [run.final for run in runs]
    shared = range(1, min(epoch, *(len(run.epochs) for run in runs)) + 1)
    scored = [n for n in shared if all(curve[n - 1].keys() - {"loss"} for curve in curves)]
    epoch = max(scored, default=1)
    return epoch, [c[epoch - 1] for c in curves], [r.epochs[epoch - 1] for r in runs if r.epochs]


def _tested(known: Sequence[str], config: Config, monitor: str) -> list[str]:
    settings = config.benchmark
    if settings.metrics:
        return list(dict.fromkeys(settings.metrics))
    if settings.mode == "performance":
        return list(known) or [monitor]
    return list(dict.fromkeys([monitor, *(n for n in known if n == "loss" or settings.margin)]))


def _earlier(
    results: Sequence[Result], runs: Sequence[Curve], epoch: int, baseline: Baseline, rule: Rule
) -> Iterator[Comparison]:
    curves = [epoch_figures(result) for result in results]
    for index in range(epoch - 1):
        measured = [curve[index] for curve in curves]
        expected = [run.epochs[index] for run in runs if index < len(run.epochs)]
        shared = [{n: v for n, v in figures.items() if n in measured[0]} for figures in expected]
        yield from _compare(index + 1, measured, shared, baseline, rule, tested=())


def _compare(
    epoch: int,
    measured: Sequence[Figures],
    expected: Sequence[dict[str, float]],
    baseline: Baseline,
    rule: Rule,
    tested: Collection[str],
) -> Iterator[Comparison]:
    for name, better in baseline.directions.items():
        if not (values := [figures[name] for figures in expected if name in figures]):
            continue
        own = [v for f in measured if (v := f.get(name)) is not None and math.isfinite(v)]
        value = rule.measured(own, values, better) if len(own) == len(measured) else None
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


def _identity(
    results: Sequence[Result],
    runs: Sequence[Curve],
    baseline: Baseline,
    config: Config,
    environment: Environment | None,
) -> tuple[bool | None, str]:
    """Whether the weights are the baseline's; None where they need not be."""
    key = "first_epoch_sha256" if config.benchmark.mode == "epoch_accuracy" else "weights_sha256"
    theirs = {run.seed: own for run in runs if (own := getattr(run, key))}
    twins = [result for result in results if result["seed"] in theirs]
    if not twins:
        return (
            None,
            "the baseline has no weights of this seed" if config.benchmark.identical else "",
        )
    if all(result.get(key) == theirs[result["seed"]] for result in twins):
        return True, "the weights are identical to the baseline's"
    if not all(result["exact"] for result in twins):
        return None, "the weights cannot be compared, since the run is not exact"
    if environment is None or baseline.environment is None:
        return None, "the weights cannot be compared, since the baseline's machine is not known"
    if differences := environment.differences(baseline.environment):
        return None, f"the weights cannot be compared: {'; '.join(differences)}"
    return False, "the weights differ from the baseline's, with its seed, processor and versions"


def _notes(
    judged: Sequence[Comparison], baseline: Baseline, result: Result, passed: bool
) -> Iterator[str]:
    if baseline.is_foreign:
        yield "Warning: the baseline has no fingerprint, so its data and protocol may differ."
    elif baseline.data.get("train") != result["data"].get("train", baseline.data.get("train")):
        yield "The training data is not the baseline's."
    for c in judged:
        if baseline.directions[c["name"]] == "higher" and (c["limit"] or 0) < 0 < c["expected"]:
            yield f"Warning: {c['name']} is too noisy to fail. Raise benchmark.seeds."
    if passed and (better := [c["name"] for c in judged if c["improved"]]):
        yield f"Clearly better in {', '.join(better)}. Write a new baseline to keep the gain."


def _sentence(told: str) -> list[str]:
    return [f"{told[0].upper()}{told[1:]}."] if told else []


def _describe(comparison: Comparison) -> str:
    epoch, value = comparison["epoch"], comparison["measured"]
    name = comparison["name"] + (f" at epoch {epoch}" if epoch else "")
    if value is None:
        return f"{name} is missing or not finite"
    return f"{name} is {value:.4f}, beyond the limit of {comparison['limit']:.4f}"
