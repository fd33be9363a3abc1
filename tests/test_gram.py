"""Resampling from the Gram matrix, against rescoring the states."""

import numpy as np
import pytest

from pga_nbdev.core.options import Options
from pga_nbdev.method import score
from pga_nbdev.method.correction import DegenerateLayer, correct
from pga_nbdev.method.gram import GramLayer
from pga_nbdev.method.intervals import bootstrap, resample
from pga_nbdev.method.kernel import Geometry

BASIS = np.linalg.qr(np.random.default_rng(1).normal(size=(160, 16))).Q


def layer(kind):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(200, 160)) * np.arange(1, 161) ** -0.3
    states[:, 0] *= {"dominant": 300, "overwhelming": 1e6}.get(kind, 1)
    if kind == "copies":
        states = states[rng.integers(120, size=200)]
    if kind == "rank one":
        states = np.outer(states[:, 0], states[0])
    if kind == "constant":
        states = np.ones_like(states)
    return states + 1e3 * (kind == "offset")


def from_the_states(states, counts, ccr):
    try:
        geometry = Geometry(correct(states, ccr, counts), counts)
    except DegenerateLayer:
        return np.nan, np.nan
    null = geometry.analytic_null(16)
    gap = geometry.correlations(BASIS[None])[0] - null.mean
    return gap / (null.std or np.nan), gap


@pytest.mark.parametrize("ccr", [0, 1, 5])
@pytest.mark.parametrize(
    "kind", ["plain", "dominant", "copies", "offset", "overwhelming", "constant"]
)
def test_resamples_equal_those_of_the_states(kind, ccr):
    states = layer(kind)
    options = Options(k=16, ccr=ccr, null="analytic")
    found = bootstrap([states], BASIS, options, range(3), drawn=[False])
    for index in range(3):
        rows, counts = np.unique(resample(200, index), return_counts=True)
        z, gap = from_the_states(states[rows], counts, ccr)
        assert found["z"][0, index] == pytest.approx(z, rel=0.005, abs=0.005, nan_ok=True)
        assert found["gap"][0, index] == pytest.approx(gap, abs=1e-5, nan_ok=True)


def test_it_serves_ordinary_layers_and_declines_where_digits_run_out():
    def served(kind):
        return GramLayer(layer(kind), BASIS).geometry(np.ones(200), 1) is not None

    assert all(map(served, ["plain", "dominant", "copies", "offset"]))
    assert not any(map(served, ["overwhelming", "rank one", "constant"]))


def test_the_engine_takes_it(monkeypatch):
    monkeypatch.setattr(score, "correct", lambda *_: pytest.fail("the states were corrected"))
    options = Options(k=16, null="analytic")
    assert np.isfinite(bootstrap([layer("plain")], BASIS, options, [0], drawn=[False])["z"]).all()
