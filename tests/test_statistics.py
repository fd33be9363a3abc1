"""Intervals, verdicts, the notes on what moves z, and the versions of derived values."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, SAMPLE, SMALL
from scipy import stats

import pga_nbdev as pga
from pga_nbdev.analyses import lens as predictions
from pga_nbdev.diagnosis.controls import verdict
from pga_nbdev.method.intervals import group_of
from pga_nbdev.method.rho import centred_ranks
from pga_nbdev.reproduction.rows import Experiment
from pga_nbdev.reproduction.settings import Settings
from pga_nbdev.results.plots import draw_overlay
from pga_nbdev.studies import measure as measurement

rng = np.random.default_rng(0)
STATES = rng.normal(size=(90, 32)) * np.r_[np.full(6, 1.5), np.ones(25), 8]
OPTIONS = {"basis": np.eye(32)[:, :6], "n_null": 10}


@pytest.mark.parametrize(("asked", "groups"), [(3, 3), (500, 20)])
def test_the_jackknife_by_hand(asked, groups):
    row = pga.subspace_pga(STATES, bootstrap=asked, **OPTIONS).table.iloc[0]
    again = pd.concat(
        [
            pga.subspace_pga(STATES[group_of(90, groups, 0) != g], **OPTIONS).table
            for g in range(groups)
        ]
    )
    for name in ("z", "gap"):
        half = stats.t.ppf(0.975, groups - 1) * np.sqrt((groups - 1) * again[name].var(ddof=0))
        assert [row[f"{name}_low"], row[f"{name}_high"]] == pytest.approx(
            [row[name] - half, row[name] + half]
        )


def test_too_few_contexts_for_an_interval():
    with pytest.raises(pga.PGAError, match="too few"):
        pga.subspace_pga(STATES[:5], bootstrap=2, **OPTIONS)


def test_stopped_intervals_go_on(folder, monkeypatch):
    wanted, asked, jackknife = (
        pga.measure(folder, **SMALL, bootstrap=20, cache=False),
        [],
        measurement.jackknife,
    )

    def stopping(*given):
        if len(asked) == stop_at:
            raise KeyboardInterrupt
        asked.extend(given[3])
        return jackknife(*given)

    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(measurement, "jackknife", stopping)
    stop_at = 10
    with pytest.raises(KeyboardInterrupt):
        pga.measure(folder, **SMALL, bootstrap=20)
    stop_at = None
    assert pga.measure(folder, **SMALL, bootstrap=20).table.equals(wanted.table) and asked == list(
        range(20)
    )


@pytest.mark.parametrize(
    "values",
    [
        rng.normal(size=3000),
        rng.integers(4, size=500),
        np.r_[1e-9 * rng.normal(size=500), 1e9],
        [np.inf, 1, 1, -3],
    ],
)
def test_ranks_by_buckets_are_scipys(values):
    assert np.allclose(
        centred_ranks(np.array(values)), (stats.rankdata(values) - 0.5) / len(values) - 0.5
    )


def test_only_controls_that_ask_the_same_enter_a_verdict():
    z = pd.Series(
        {"as measured": -9.0, "k = 50": -7.0, "seed 1": -8.0, "distinct last tokens": -5.0}
    )
    apart = pd.Series(
        {"CCR-0": 3.0, "CCR-5": 9.0, "CCR-10": 20.0, "matched null": 0.1, "input embedding": -9.0}
    )
    assert verdict(pd.concat([z, apart])) == verdict(z) and verdict(z)["holds"]
    assert verdict(z.mask(z == -7, 4.0))["overturned_by"] == "k = 50"


def test_profiles_of_unequal_n_are_noted_where_they_meet(caplog):
    large, small = (pga.subspace_pga(STATES[:n], **OPTIONS) for n in (90, 40))
    large.plot(large.plot())
    assert "n differs" not in caplog.text
    for draw in (lambda: small.plot(large.plot()), lambda: draw_overlay([large, small])):
        caplog.clear()
        assert "n differs" in draw().get_title("right") and "n differs (40, 90)" in caplog.text


def test_a_doubtful_component_is_noted_only_where_a_verdict_rests_on_it():
    noise = np.random.default_rng(0).normal(size=(200, 64))
    scales = np.tile(np.where(np.arange(64) < 8, 2.0, 1), (2, 1))
    scales[0, [0, 1]] = scales[1, [63, 0]] = 8, 7.9  # both in the readout; one in and one out
    layers = np.linalg.qr(noise - noise.mean(0)).Q * scales[:, None]
    asked = {"basis": np.eye(64)[:, :8], "null": "analytic"}
    profile = pga.subspace_pga(layers, **asked)
    (note,) = profile.notes
    assert profile.aligned == [0, 1] and "verdict at layer 1 depends on which component" in note
    assert "depends" not in repr(pga.subspace_pga(layers, ccr=0, **asked))


def test_a_released_run_loads_as_stored_with_a_note(tmp_path):
    old = pga.load(ROOT / "tests" / "format_1" / "run")
    assert np.allclose(old.table, pd.read_csv(ROOT / "tests" / "format_1" / "run" / "layers.csv"))
    assert "since been corrected: p_adj" in old.notes[-1]
    assert pga.load(old.save(tmp_path)).notes == old.notes


def test_changed_code_derives_anew_from_the_same_states(folder, tmp_path, passes):
    entropy = predictions.final_divergences(pga.extract(folder, **SAMPLE))[1].mean()
    shutil.copytree(
        ROOT / "pga_nbdev", tmp_path / "pga_nbdev", ignore=shutil.ignore_patterns("*.pyc")
    )
    with (tmp_path / "pga_nbdev" / "analyses" / "divergence.py").open("a") as file:
        file.write("\n_before = entropies\nentropies = lambda p: 2 * _before(p)\n")
    code = f"""
import sys, pga_nbdev as pga
from pga_nbdev.analyses.lens import final_divergences
states = pga.extract({str(folder)!r}, **{SAMPLE})
print(final_divergences(states)[1].mean(), "pga_nbdev.models.loading" in sys.modules)
"""
    found, loaded = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, text=True
    ).split()
    assert float(found) == pytest.approx(2 * entropy) and loaded == "False"


def test_a_raised_version_derives_anew(folder, tmp_path, monkeypatch):
    settings = Settings.load("ci", None, {"n": "20", "k": "4"}, [str(folder)])

    def rows(job):
        return pd.DataFrame({"entropy": [predictions.final_divergences(job.states())[1].mean()]})

    (analysis := Experiment("entropy", "main", rows)).update(settings, tmp_path)
    monkeypatch.setattr(predictions, "entropies", lambda p: np.full(len(p), 0.25))
    replace(analysis, version=2).update(settings, tmp_path)
    assert analysis.read(tmp_path).entropy.tolist() == [0.25]
