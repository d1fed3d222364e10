"""The gate's error rates, on simulated curves."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import expframe
from expframe.config.identity import with_values
from expframe.gate.baseline import Baseline
from expframe.gate.gate import judge
from expframe.gate.rules import SeedNoise

SAMPLES = 1000
DIRECTIONS = {"loss": "lower", "accuracy": "higher", "top5": "higher"}
# The final error, and its spread between seeds as a share of it.
RECIPES = {"usual": (0.2, 0.05), "noisy": (0.1, 0.4), "saturated": (0.001, 0.5)}


@pytest.fixture(scope="module")
def config():
    return expframe.compose("benchmark=full_accuracy", "benchmark.file=unread.json")


def simulate(rng, error, spread, epochs=2, drop=0.0):
    """A seed's luck drifts from epoch to epoch, and its loss and its errors share most of it."""
    luck, curve = rng.normal(), []
    for left in reversed(range(epochs)):
        luck = 0.8 * luck + 0.6 * rng.normal()
        level = error * (1 + left / 2) * math.exp(spread * luck) + drop
        wrong = rng.binomial(SAMPLES, min(level, 1))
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


def failure_rate(config, recipe, trials, seeds=5, candidates=1, drop=0.0):
    rng, failures = np.random.default_rng(0), 0
    for _ in range(trials):
        curves = [simulate(rng, *RECIPES[recipe]) for _ in range(seeds)]
        runs = [{"epochs": curve, "final": curve[-1]} for curve in curves]
        baseline = Baseline(task="t", data={}, directions=DIRECTIONS, runs=runs, recipe={})
        results = [as_result(simulate(rng, *RECIPES[recipe], drop=drop)) for _ in range(candidates)]
        failures += not judge(results, baseline, config)["passed"]
    return failures / trials


@pytest.mark.long
def test_false_alarms_stay_at_one_percent(config):
    assert 0.003 < failure_rate(config, "usual", 10_000) <= 0.013


@pytest.mark.slow
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize(
    ("seeds", "candidates", "metrics"), [(5, 1, []), (10, 3, []), (3, 1, []), (5, 1, [*DIRECTIONS])]
)
def test_false_alarms_in_every_kind_of_gate(config, recipe, seeds, candidates, metrics):
    gated = with_values(config, {"benchmark.metrics": metrics})
    rate = failure_rate(gated, recipe, 10_000, seeds, candidates)
    print(f"\n{recipe}, {seeds} against {candidates}, {len(metrics) or 2} figures: {rate:.2%}")
    assert rate <= 0.013


def test_more_seeds_see_a_smaller_drop(config):
    five_spreads = 5 * math.hypot(0.2 * 0.05, math.sqrt(0.2 * 0.8 / SAMPLES))
    assert failure_rate(config, "usual", 300, 10, 3, drop=five_spreads) > 0.99
    assert failure_rate(config, "usual", 300, 5, 1, drop=five_spreads) < 0.9


def test_the_limit_is_students_prediction_bound():
    values = [-2.0, -1.2, -1.7, -0.9, -1.5]  # negative, so no logarithm is taken
    reach = stats.t.ppf(0.995, 4) * np.std(values, ddof=1) * math.sqrt(1 / 5 + 1 / 3)
    mean = np.mean(values)
    band = SeedNoise(values, "lower", 0).band(0.005, 3)
    assert (band.best, band.limit) == pytest.approx((mean - reach, mean + reach))


def test_the_detectable_drop_is_caught_about_nine_times_in_ten():
    rng, caught = np.random.default_rng(0), 0
    truth = SeedNoise(list(-10 + stats.zscore(rng.normal(size=10), ddof=1)), "lower", 0)
    for _ in range(1000):
        limit = SeedNoise(list(rng.normal(-10, 1, 10)), "lower", 0).band(0.005, 1).limit
        caught += rng.normal(-10 + truth.band(0.005, 1).detectable) > limit
    assert 870 < caught < 930


@pytest.mark.parametrize(("value", "better"), [(1.0, "higher"), (0.0, "lower")])
def test_a_saturated_metric_allows_a_few_samples_and_no_more(value, better):
    limit = SeedNoise([value] * 5, better, SAMPLES).band(0.005, 1).limit
    assert 2 < abs(limit - value) * SAMPLES < 10


@given(
    st.lists(st.floats(-1e6, 1e6) | st.floats(0, 1), min_size=3, max_size=8),
    st.sampled_from(["higher", "lower"]),
)
def test_the_typical_seed_lies_between_the_bounds(values, better):
    band = SeedNoise(values, better, SAMPLES).band(0.005, 1)
    low, high = (band.best, band.limit) if better == "lower" else (band.limit, band.best)
    assert low < band.expected < high


def test_a_tiny_share_can_still_fail():
    noise = SeedNoise([0.0041, 0.0038, 0.0042, 0.0039, 0.00403], "higher", 4952)
    assert noise.band(0.005, 1).limit > 0.003
