"""Small versions of benchmarks/calibration.py: each statistic that claims a rate shows it."""

import runpy

import pytest
from helpers import ROOT

SIMULATE = runpy.run_path(str(ROOT / "benchmarks" / "calibration.py"))
pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("kind", "null"), [("bright", "uniform"), ("dark", "analytic"), ("sinks", "analytic")]
)
def test_intervals_cover(kind, null):
    assert min(SIMULATE["interval_rates"](kind, 100, null, runs=50).values()) >= 0.88


def test_the_simulation_can_tell_an_interval_that_does_not_cover():
    assert SIMULATE["percentile_rates"](runs=12)["z"] < 0.8


@pytest.mark.parametrize(("kind", "n"), [("bright", 60), ("texts", 128)])
def test_the_intervals_of_a_difference_cover(kind, n):
    rates = SIMULATE["difference_rates"](kind, "paired", n, "analytic", 20)
    assert min(rates["z"], rates["z_robust"], rates["gap"]) >= 0.85


@pytest.mark.parametrize("null", ["uniform", "analytic"])
def test_a_random_readout_is_seldom_significant(null):
    rates = SIMULATE["p_rates"](null, draws=20, runs=1000)
    assert 0.03 < rates["p"] < 0.07 and 0.02 < rates["p_adj"] < 0.085


def test_the_intervals_of_an_ablation_cover():
    rates = SIMULATE["ablation_rates"](200, 1.2, runs=2000)
    assert 0.92 < rates.pop("kl") < 0.99 and all(0.92 < rate < 0.97 for rate in rates.values())
