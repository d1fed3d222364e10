"""The verdict on one or several seeds of a finished run, against a baseline."""

import math
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from expframe.config.schema import Config
from expframe.gate.baseline import Baseline, Curve
from expframe.gate.fixed_weights import changed_figures
from expframe.gate.reading import Reading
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
    evaluation_fault: str | None = None,
) -> Verdict:
    """One epoch is judged. Earlier ones are noisier, and are shown to locate a change."""
    settings, runs = config.benchmark, baseline.comparable_runs(config)
    curves = [epoch_metrics(result) for result in results]
    epoch, measured, expected = _figures_to_judge(results, curves, baseline, config)
    known = [name for name in baseline.directions if any(name in values for values in expected)]
    tested = _tested_metrics(known, config, results[0]["monitor"])
    identical, finding = _compare_weights(results, baseline, config, environment)

    if_meant = "If that is meant, write the baseline again with your recipe's overrides"
    failures = [f"{evaluation_fault}. {if_meant}"] if evaluation_fault else []
    if absent := [name for name in tested if name not in known]:
        failures.append(f"the baseline has no {', '.join(absent)} for this epoch to compare with")
    if settings.identical and not identical:
        failures.append(f"benchmark.identical is set, and {finding}")
    is_repeat = bool(identical) and all(_is_among(figures, expected) for figures in measured)
    is_sequential = _may_add_seeds(results[0], baseline, config) and not (is_repeat or failures)
    samples = results[0]["eval_samples"]
    rule = Rule.of(settings, len(runs), len(results), len(tested), samples, is_sequential)

    readings: list[Reading] = []
    for index in range(epoch - 1):
        early = [curve[index] for curve in curves]
        former = [run.epochs[index] for run in runs if index < len(run.epochs)]
        shared = [{n: v for n, v in values.items() if n in early[0]} for values in former]
        readings += _read(index + 1, early, shared, baseline, rule, tested=())
    readings += (judged := list(_read(epoch, measured, expected, baseline, rule, tested)))
    if is_repeat:
        readings = [replace(reading, is_repeat=True) for reading in readings]
    failures += (failure for reading in readings if (failure := reading.failure))
    is_in_doubt = not failures and any(reading.is_in_doubt for reading in readings)
    if not (failures or identical or is_in_doubt):
        too_noisy = _too_noisy_to_fail(judged, results[0], settings.mode)
        is_in_doubt = bool(too_noisy) and len(rule.looks) > 1  # more seeds may show less spread
        if not is_in_doubt:
            readings = [replace(r, is_too_noisy=r in too_noisy) for r in readings]
            failures = [failure for reading in readings if (failure := reading.failure)]

    passed = not (failures or is_in_doubt)
    comparisons = [reading.as_comparison() for reading in readings]
    notes = list(_notes(comparisons, baseline, passed))
    if passed and len(rule.looks) > 1:
        notes.append("A figure beyond its limit would have called for more seeds.")
    if finding:
        notes.append(f"{finding[0].upper()}{finding[1:]}.")
    verdict = Verdict(
        mode=settings.mode,
        file=settings.file,
        passed=passed,
        failures=failures,
        rule=rule.description,
        seeds=[result["seed"] for result in results],
        identical=identical,
        changed={key: list(change) for key, change in baseline.changed_keys(config).items()},
        notes=notes,
        comparisons=comparisons,
    )
    if is_in_doubt:
        verdict["candidates_wanted"] = rule.looks[1].candidates
    return verdict


def _figures_to_judge(
    results: Sequence[Result],
    curves: Sequence[Sequence[MetricValues]],
    baseline: Baseline,
    config: Config,
) -> tuple[int, list[MetricValues], list[dict[str, float]]]:
    """The epoch, which is 0 if they belong to none, and the candidates' and the baseline's."""
    mode, runs, epoch = (
        config.benchmark.mode,
        baseline.comparable_runs(config),
        min(map(len, curves)),
    )
    measured, expected = [final_metrics(result) for result in results], [run.final for run in runs]
    if epoch == 0:  # fixed weights
        trained = ("loss", TRAINING_SPEED)
        return 0, measured, [{n: v for n, v in f.items() if n not in trained} for f in expected]
    if mode == "performance":
        return 0, measured, expected
    if mode == "full_accuracy" and not baseline.is_foreign:
        return epoch, measured, expected
    epoch = _last_shared_epoch(curves, runs)
    expected = [run.epochs[epoch - 1] for run in runs if run.epochs]
    return epoch, [curve[epoch - 1] for curve in curves], expected


def _may_add_seeds(result: Result, baseline: Baseline, config: Config) -> bool:
    """Fixed weights and a fork have no other seeds. NVIDIA's run is no seed of this recipe."""
    has_seeds = bool(epoch_metrics(result)) and config.init.checkpoint is None
    is_repeatable = has_seeds or config.benchmark.mode == "performance"
    return config.benchmark.candidates == "auto" and is_repeatable and not baseline.is_foreign


def _is_among(figures: MetricValues, expected: Sequence[dict[str, float]]) -> bool:
    return any(not changed_figures(values, figures) for values in expected if values)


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


def _read(
    epoch: int,
    measured: Sequence[MetricValues],
    expected: Sequence[dict[str, float]],
    baseline: Baseline,
    rule: Rule,
    tested: Collection[str],
) -> Iterator[Reading]:
    for name, better in baseline.directions.items():
        if not (values := [metrics[name] for metrics in expected if name in metrics]):
            continue
        finite = [v for m in measured if (v := m.get(name)) is not None and math.isfinite(v)]
        mean = rule.noise(values, better).mean_of(finite) if len(finite) == len(measured) else None
        band = rule.band(values, finite, better)
        yield Reading(epoch, name, better, band, mean, finite, is_tested=name in tested)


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


def untrained_figures(result: Result) -> MetricValues:
    """Those from before a run's first step, as far as it measured them."""
    first_stage = next(iter(result.get("stages", {}).values()), StageResult())
    untrained = first_stage.get("initial_metrics", {}) if first_stage.get("steps") else {}
    if (first_loss := first_stage.get("first_loss")) is not None:
        return untrained | {"loss": first_loss}
    return untrained


def _too_noisy_to_fail(judged: Sequence[Reading], result: Result, mode: str) -> list[Reading]:
    """Empty if any tested metric would catch a model that has learnt nothing. The loss counts only
    in a gate of one epoch, or alone: evaluation could be broken."""
    tested = [reading for reading in judged if reading.is_tested]
    counted = [r for r in tested if r.name != "loss" or mode == "epoch_accuracy"] or tested
    untrained = untrained_figures(result)
    cannot_fail = all(
        is_beyond_reach(r.band.last_limit, r.band.expected, r.better, untrained.get(r.name))
        for r in counted
    )
    return counted if cannot_fail else []


def _notes(judged: Sequence[Comparison], baseline: Baseline, passed: bool) -> Iterator[str]:
    if baseline.is_foreign:
        yield "Warning: the baseline has no fingerprint, so its data and protocol may differ."
    if passed and (better := [c["name"] for c in judged if c["improved"]]):
        yield f"Clearly better in {', '.join(better)}. Write a new baseline to keep the gain."
