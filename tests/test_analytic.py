"""The analytic null: against draws, where it gives way to them, and in every study."""

import json

import numpy as np
import pandas as pd
import pytest
from helpers import FLAGS, SMALL, tiny_model, tiny_tokenizer
from scipy import stats

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.method import score
from pga_nbdev.method.correction import correct
from pga_nbdev.method.intervals import bootstrap
from pga_nbdev.method.kernel import Geometry
from pga_nbdev.method.nulls import null_bases

rng = np.random.default_rng(0)
PLAIN = rng.normal(size=(130, 96)) / np.arange(1, 97) ** 0.4
LINE = PLAIN * np.r_[1e4, 300, np.ones(94)]
READOUT = np.eye(96)[:, :16]
ANALYTIC = SMALL | {"null": "analytic", "k": 8}


@pytest.mark.parametrize(
    ("states", "counts", "k"),
    [
        (PLAIN, None, 8),
        (PLAIN, None, 32),
        (
            PLAIN[:, :64].repeat(2, 0) + 0.3 * rng.normal(size=(260, 64)),
            None,
            16,
        ),  # n is well above d
        (PLAIN[rng.zipf(1.15, 200) % 130], None, 16),
        (PLAIN, rng.integers(1, 4, 130), 16),
        (rng.standard_t(3, (130, 96)), None, 16),
        (rng.normal(size=(8, 96))[np.arange(130) % 8] + rng.normal(size=(130, 96)), None, 16),
    ],
    ids=["small k", "large k", "many contexts", "ties", "a resample", "heavy tails", "clusters"],
)
def test_the_moments_are_those_of_the_draws(states, counts, k):
    geometry = Geometry(correct(states, 1, counts), counts)
    found, draws = (
        geometry.analytic_null(k),
        geometry.correlations(null_bases(states.shape[1], k, 1000)),
    )
    assert not found.failure
    assert (
        abs(found.mean - draws.mean()) < 0.15 * draws.std() and 0.9 < found.std / draws.std() < 1.1
    )


def test_no_subspace_is_drawn_and_neither_seed_nor_order_matters(monkeypatch):
    monkeypatch.setattr(score, "null_bases", lambda *_: pytest.fail("a subspace was drawn"))
    first = pga.subspace_pga(PLAIN, basis=READOUT, null="analytic")
    again = pga.subspace_pga(PLAIN[::-1], basis=READOUT, null="analytic", seed=3)
    assert again.table.z.item() == pytest.approx(first.table.z.item(), rel=1e-4)
    assert first.table.z_se.item() == 0 and np.isnan(first.null).all()


@pytest.mark.parametrize(
    ("states", "k", "reason"),
    [
        (LINE, 16, "too few directions|too many cosines"),
        (PLAIN, 90, "more than 0.4"),
        (PLAIN, 1, "k is too small"),
        (PLAIN, 3, "k is too small"),
        (PLAIN[:10], 16, "too few different pairs"),
        (PLAIN[np.arange(130) % 6], 16, "too few different pairs"),
        (np.eye(96)[:60] * 3, 16, "too many cosines are equal"),
    ],
)
def test_where_it_fails_the_layer_is_drawn_and_says_so(states, k, reason):
    options = {"basis": np.random.default_rng(1).normal(size=(96, k)), "n_null": 12}
    found, drawn = (
        pga.subspace_pga(states, null=null, **options) for null in ("analytic", "uniform")
    )
    assert found.table.draws.item() == 12 and np.array_equal(found.null, drawn.null)
    assert found.table[["z", "z_se", "p"]].equals(drawn.table[["z", "z_se", "p"]])
    assert (
        pd.Series(found.notes)
        .str.contains(f"falls back to 12 draws at layer 0: .*(?:{reason})")
        .any()
    )


@pytest.mark.parametrize("clusters", [3, 4, 5, 8, 12])
def test_on_tight_clusters_it_is_right_or_falls_back(clusters):
    bases = null_bases(256, 100, 300)
    served = 0
    for seed in range(12):
        rng = np.random.default_rng(seed)
        centres = rng.normal(size=(clusters, 256))[rng.integers(clusters, size=40)]
        geometry = Geometry(correct(centres + 0.01 * rng.normal(size=(40, 256))))
        if not (found := geometry.analytic_null(100)).failure:
            z = (geometry.correlations(bases) - found.mean) / found.std
            assert abs(z.mean()) < 0.3 and abs(z.std() - 1) < 0.3
            served += 1
    assert served or clusters < 12


def test_holm_joins_both_kinds_of_layer_and_the_run_comes_back(tmp_path):
    even = (
        np.random.default_rng(2).normal(size=(2, 130, 96)) * np.r_[np.full(16, 1.03), np.ones(80)]
    )
    profile = pga.subspace_pga(
        [*even, LINE, 0 * PLAIN], basis=READOUT, null="analytic", n_null=30, bootstrap=5
    )
    table = profile.table
    assert table.draws.tolist() == [0, 0, 30, 0] and np.isnan(table.p_adj[3])
    assert table.p[:2].tolist() == pytest.approx(2 * stats.norm.sf(table.z[:2].abs()))
    p = table.p[:3].sort_values()
    assert table.p_adj[p.index].tolist() == pytest.approx(
        np.maximum.accumulate(p * [3, 2, 1]).clip(0, 1).tolist()
    )
    assert ((table.z_low < table.z) & (table.z < table.z_high))[:3].all()
    loaded = pga.load(profile.save(tmp_path))
    assert loaded.table.equals(table) and np.array_equal(loaded.null, profile.null, equal_nan=True)
    assert loaded.notes == profile.notes and json.dumps(profile.to_dict(), allow_nan=False)


def test_the_torch_path_gives_the_same():
    options, layers = (
        Options(k=16, n_null=5, null="analytic"),
        [PLAIN, PLAIN[np.arange(130) % 50], LINE],
    )
    tables = [
        score.summarise(score.score_layers(layers, READOUT, options, on))
        for on in ("cpu", "torch-cpu")
    ]
    assert np.allclose(*tables, rtol=2e-3, atol=1e-6) and tables[1].draws.tolist() == [0, 0, 5]
    assert np.allclose(
        *(bootstrap(layers, READOUT, options, [0], on)["z"] for on in ("cpu", "torch-cpu")),
        rtol=5e-3,
    )


def test_compare_has_no_monte_carlo_error(folder, other_folder):
    table = pga.compare(folder, other_folder, **ANALYTIC, layers="2-3", bootstrap=6).table
    assert (table[["delta_z_se", "delta_gap_se"]] == 0).all(axis=None)
    assert ((table.delta_z_low < table.delta_z) & (table.delta_z < table.delta_z_high)).all()


def test_each_control_of_diagnose_is_what_measure_gives(pga_command, folder, tmp_path):
    assert (
        pga_command("diagnose", folder, *FLAGS, "-k", 8, "--null", "analytic", "--out", tmp_path)[0]
        == 0
    )
    table = pd.read_csv(tmp_path / "robustness.csv").set_index("control")
    assert not table.index.str.startswith("seed").any()
    for name, change in {
        "as measured": {},
        "folded readout": {"readout": "folded"},
        "CCR-5": {"ccr": 5},
    }.items():
        assert np.allclose(table.z[name], pga.measure(folder, **ANALYTIC | change).table.z)


def test_monitor():
    model, options = tiny_model(), ANALYTIC | {"tokenizer": tiny_tokenizer()}
    assert pga.monitor(model, **options)["pga/z_layer_3"] == pytest.approx(
        pga.measure(model, **options).table.z[3]
    )
