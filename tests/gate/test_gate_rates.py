"""The gate's error rates, on simulated curves."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import expframe
from expframe.config.identity import with_values
from expframe.config.schema import Benchmark
from expframe.gate.baseline import Baseline
from expframe.gate.gate import judge
from expframe.gate.rules import Rule

SAMPLES = 1000
DIRECTIONS = {"loss": "lower", "accuracy": "higher", "top5": "higher"}
# The final error, and its spread between seeds as a share of it.
RECIPES = {"usual": (0.2, 0.05), "noisy": (0.1, 0.4), "saturated": (0.001, 0.5)}


@pytest.fixture(scope="module")
def config():
    return expframe.compose("benchmark=full_accuracy", "benchmark.file=unread.json")


def simulate(rng, error, spread, epochs=2, factor=1.0):
    """A seed's luck drifts from epoch to epoch, and its loss and its errors share most of it.
    `factor` is on the errors alone, so the loss does not give it away."""
    luck, curve = rng.normal(), []
    for left in reversed(range(epochs)):
        luck = 0.8 * luck + 0.6 * rng.normal()
        level = error * (1 + left / 2) * math.exp(spread * luck)
        wrong = rng.binomial(SAMPLES, min(factor * level, 1))
        loss = (0.05 + 3 * level) * math.exp(spread * 0.5 * rng.normal())
        top5 = 1 - rng.binomial(wrong, 0.1) / SAMPLES
        curve.append({"loss": loss, "accuracy": 1 - wrong / SAMPLES, "top5": top5})
    return curve


def as_result(curve):
    history = [
        {"loss": e["loss"], "metrics": {k: e[k] for k in ("accuracy", "top5")}} for e in curve
    ]
    facts = {"monitor": "accuracy", "directions": DIRECTIONS, "eval_samples": SAMPLES}
    return {"seed": 99, "data": {}, "history": history, "metrics": history[-1]["metrics"], **facts}


def trial(rng, config, recipe, seeds, factor):
    """Whether the gate fails, after how many runs, and whether it only asks for more seeds."""
    curves = [simulate(rng, *RECIPES[recipe]) for _ in range(seeds)]
    runs = [{"epochs": curve, "final": curve[-1]} for curve in curves]
    baseline = Baseline(task="t", data={}, directions=DIRECTIONS, runs=runs, recipe={})
    results, wanted = [], config.benchmark.first_candidates
    while wanted:
        while len(results) < wanted:
            results.append(as_result(simulate(rng, *RECIPES[recipe], factor=factor)))
        wanted = (verdict := judge(results, baseline, config)).get("candidates_wanted")
    return not verdict["passed"], len(results), "too noisy" in str(verdict["failures"])


def rates(config, recipe, trials, seeds=5, deviations=0.0):
    """The means of `trial`, for errors that are so many standard deviations higher on the log
    scale."""
    rng = np.random.default_rng(0)
    factor = math.exp(deviations * log_spread(recipe)) if deviations else 1
    return np.mean([trial(rng, config, recipe, seeds, factor) for _ in range(trials)], axis=0)


def log_spread(recipe):
    rng = np.random.default_rng(1)
    errors = [1 - simulate(rng, *RECIPES[recipe])[-1]["accuracy"] for _ in range(20_000)]
    return np.log(errors).std()


@pytest.mark.long
def test_false_alarms_stay_under_one_percent_and_a_drop_is_caught(config):
    alarms, runs, _ = rates(config, "usual", 5000)
    assert 0.002 < alarms <= 0.011
    assert 1.3 < runs <= 2
    assert rates(config, "usual", 500, deviations=3.5)[0] >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
def test_the_default_gates_rates(config, recipe):
    alarms, runs, _ = rates(config, recipe, 100_000)
    print(f"\n{recipe}: {alarms:.3%} false alarms, {runs:.3f} runs")
    assert alarms <= 0.011
    assert runs <= 2
    if recipe != "saturated":
        caught, runs, _ = rates(config, recipe, 10_000, deviations=3.5)
        print(f"3.5 deviations: {caught:.2%} caught, {runs:.2f} runs")
        assert caught >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("seeds", "candidates", "metrics"),
    [(1, "auto", []), (3, "auto", []), (5, "auto", [*DIRECTIONS]), (5, 1, []), (10, 3, [])],
)
def test_false_alarms_in_every_kind_of_gate(config, recipe, seeds, candidates, metrics):
    gated = with_values(config, {"benchmark.metrics": metrics, "benchmark.candidates": candidates})
    rate, runs, too_noisy = rates(gated, recipe, 10_000, seeds)
    print(f"\n{recipe}, {seeds} and {candidates}, {len(metrics) or 2} figures, {runs} runs:")
    print(f"{rate - too_noisy:.2%} false alarms, and {too_noisy:.2%} too noisy to be judged")
    assert rate - too_noisy <= 0.013


def test_the_sequence_sees_what_one_seed_misses(config):
    one = with_values(config, {"benchmark.candidates": 1})
    assert rates(config, "usual", 100, deviations=4.5)[0] > 0.95
    assert rates(one, "usual", 100, deviations=4.5)[0] < 0.6


def test_one_seed_that_diverges_does_not_hide_in_the_spread(config):
    rng = np.random.default_rng(0)
    runs = [{"final": simulate(rng, *RECIPES["usual"])[-1]} for _ in range(5)]
    baseline = Baseline(task="t", data={}, directions=DIRECTIONS, runs=runs, recipe={})
    results = [as_result(simulate(rng, *RECIPES["usual"], factor=f)) for f in (1, 1, 1, 1, 4.5)]
    (failure,) = judge(results, baseline, config)["failures"]
    assert "for one seed" in failure


def band_of(values, better, samples=SAMPLES, measured=(), is_sequential=False):
    """With two tested figures."""
    rule = Rule.of(Benchmark(), len(values), len(measured) or 1, 2, samples, is_sequential)
    return rule.band(values, measured, better)


def test_the_limit_is_that_of_students_two_sample_test():
    values = [-2.0, -1.2, -1.7, -0.9, -1.5]  # negative, so no logarithm is taken
    for measured, alpha in [([-1.0], 0.005), ([-1.0, -1.9, -0.6], 0.85 * 0.005)]:
        limit = band_of(values, "lower", 0, measured).limit
        at_limit = np.array(measured) - np.mean(measured) + limit
        assert stats.ttest_ind(at_limit, values, alternative="greater")[1] == pytest.approx(alpha)


@pytest.mark.long
def test_the_detectable_drop_is_caught_about_nine_times_in_ten(config):
    typical = list(-10 + stats.zscore(np.arange(5), ddof=1))
    deviations = band_of(typical, "lower", 0, is_sequential=True).detectable
    assert 0.87 < rates(config, "usual", 1500, deviations=deviations)[0] < 0.94


@pytest.mark.parametrize(("value", "better"), [(1.0, "higher"), (0.0, "lower")])
def test_a_saturated_metric_allows_a_few_samples_and_no_more(value, better):
    assert 2 < abs(band_of([value] * 5, better).limit - value) * SAMPLES < 10
    last_limit = band_of([value] * 5, better, is_sequential=True).last_limit
    assert 2 < abs(last_limit - value) * SAMPLES < 10


@given(
    st.lists(st.floats(-1e6, 1e6) | st.floats(0, 1), min_size=3, max_size=8),
    st.sampled_from(["higher", "lower"]),
    st.booleans(),
)
def test_the_bounds_lie_in_order(values, better, is_sequential):
    band = band_of(values, better, is_sequential=is_sequential)
    bounds = [band.best, band.expected, band.doubt, band.limit, band.single_limit]
    assert bounds == sorted(bounds, reverse=better == "higher")
    assert band.best != band.expected != band.doubt


def test_a_tiny_share_can_still_fail():
    assert band_of([0.0041, 0.0038, 0.0042, 0.0039, 0.00403], "higher", 4952).limit > 0.003
