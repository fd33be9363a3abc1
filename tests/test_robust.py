"""z_robust is blind to a few outlying contexts and to the final norm's gain, and k follows d."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import SAMPLE, SMALL, tiny_model, tiny_tokenizer

import pga_nbdev as pga
from pga_nbdev.method.intervals import group_of
from pga_nbdev.studies.measure import rescored
from pga_nbdev.studies.sample import open_sample

BASIS = np.eye(64)[:, :8]


def aligned(sinks=()):
    """Three aligned layers with one dark direction. The middle one has the sinks."""
    layers = np.random.default_rng(0).normal(size=(3, 120, 64))
    layers *= np.r_[np.full(8, 2), np.ones(55), 12]
    layers[1, list(sinks), 30] += 200
    return layers


@pytest.mark.parametrize("family", ["gpt_neox", "llama"])
@pytest.mark.parametrize("site", ["resid", "mlp"])
def test_moving_the_gain_into_the_head_moves_z_and_not_z_robust(family, site):
    model = tiny_model(family).requires_grad_(False)
    before = pga.measure(model, tokenizer=tiny_tokenizer(), **SMALL, site=site).table
    norm = model.model.norm if family == "llama" else model.gpt_neox.final_layer_norm
    factors = 2.0 ** torch.randint(-3, 4, (32,), generator=torch.Generator().manual_seed(0))
    for weight in norm.parameters():
        weight *= factors
    model.get_output_embeddings().weight /= factors
    after = pga.measure(model, tokenizer=tiny_tokenizer(), **SMALL, site=site).table
    assert np.allclose(before.z_robust, after.z_robust, atol=1e-3)
    assert (before.z - after.z).abs().max() > 0.5


def test_with_no_outlier_it_is_the_folded_z(folder):
    profile = pga.measure(folder, **SMALL)
    folded = pga.measure(folder, **SMALL, readout="folded").table
    assert profile.run["outliers"] == {} and folded.z.equals(folded.z_robust)
    assert np.allclose(profile.table.z_robust[:-1], folded.z[:-1])
    last = pga.measure(folder, **SMALL, readout="folded", null="analytic", layers=3).table.z.item()
    assert profile.table.z_robust.iloc[-1] == pytest.approx(last)


@pytest.mark.parametrize("null", ["uniform", "analytic"])
def test_sinks_mask_no_layer_and_are_named(null):
    layers = aligned([7, 50])
    profile = pga.subspace_pga(layers, basis=BASIS, null=null, n_null=30)
    without = pga.subspace_pga(np.delete(layers[1], [7, 50], 0), basis=BASIS, null="analytic")
    assert profile.table.z[1] < -3 and profile.masked == []
    assert profile.table.z_robust[1] == pytest.approx(without.table.z.item())
    assert profile.table.z_robust[[0, 2]].equals(profile.table.z[[0, 2]])
    (note,) = profile.notes
    assert "at layer 1, because of outlying contexts (text_index 7 and 50)." in note


def test_many_far_contexts_are_a_cluster_and_stay():
    profile = pga.subspace_pga(aligned(range(7)), basis=BASIS, null="analytic")
    assert profile.table.z_robust.equals(profile.table.z) and profile.masked == [1]


def test_its_jackknife_is_the_score_of_the_rows_that_remain():
    layers = aligned([7, 50])
    given = {"basis": BASIS, "n_null": 5, "bootstrap": 4}
    found = rescored(open_sample(layers, "builtin", given), 4)
    rows = (group_of(120, 4, 0) != 2) & ~np.isin(np.arange(120), [7, 50])
    obvious = pga.subspace_pga(layers[1, rows], basis=BASIS, null="analytic").table.z.item()
    assert found["z_robust"][1, 2] == pytest.approx(obvious, abs=1e-2)
    assert np.array_equal(found["z_robust"][[0, 2]], found["z"][[0, 2]])


def test_the_matched_null_has_none():
    table = pga.subspace_pga(aligned(), basis=BASIS, null="matched", n_null=5, bootstrap=2).table
    assert "z_low" in table and table.filter(like="robust").columns.empty


def test_an_edit_of_the_last_layer_is_not_scored_from_the_state_before_it(folder):
    states = pga.extract(folder, **SAMPLE)
    table = pga.measure(replace(states, hidden=states.hidden[..., ::-1]), k=6, n_null=10).table
    assert np.allclose(table.z_robust, table.z)


@pytest.mark.parametrize(("width", "k"), [(4, 1), (128, 25), (499, 99), (512, 100), (600, 100)])
def test_the_default_k(width, k):
    rng = np.random.default_rng(0)
    profile = pga.subspace_pga(
        rng.normal(size=(12, width)), rng.normal(size=(150, width)), n_null=3
    )
    assert profile.run["settings"]["k"] == k
