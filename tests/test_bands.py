"""The bands of the readout, against plain NumPy."""

import numpy as np
import pytest
from helpers import FLAGS, SAMPLE, VOCAB, tiny_model

import pga_nbdev as pga
from pga_nbdev.analyses.bands import bands
from pga_nbdev.paper.bottom_band import ratio_interval

rng = np.random.default_rng(0)
IDS = [rng.integers(2, VOCAB, size=10).tolist() for _ in range(40)]


@pytest.mark.parametrize("family", ["gpt_neox", "llama"])
def test_bands_against_one_svd(family):
    states = pga.extract(tiny_model(family), IDS, min_tokens=1)
    head = states.head
    whole = (head.unembedding - head.unembedding.mean(0, dtype=float)) * head.gain
    whole -= whole.mean(1, keepdims=True) * (family == "gpt_neox")
    directions = np.linalg.svd(whole).Vh
    table = bands(states, n_bands=5, n_null=10)
    assert np.allclose(table.groupby("layer").variance.sum(), 1)
    assert table["last"][:5].tolist() == [7, 14, 20, 26, 32]
    streams = [*states.hidden[:-1], states.prenorm]
    for row in table.query("layer in (1, 3)").itertuples():
        basis, stream = directions[row.first - 1 : row.last].T, streams[row.layer]
        share = (stream @ basis).var(0).sum() / stream.var(0).sum()
        z = pga.subspace_pga(stream, basis=basis, n_null=10).table.z.item()
        assert (row.variance, row.z) == pytest.approx((share, z), rel=1e-3, abs=1e-3)


def test_arrays_with_an_outlier_and_a_layer_that_does_not_vary(caplog):
    unembedding = rng.normal(size=(200, 24)) * np.geomspace(8, 1, 24)
    layers = rng.normal(size=(3, 60, 24))
    layers[0], layers[2, 7, -1] = 1, 500
    table = bands(layers, unembedding=unembedding, n_bands=4, n_null=10).set_index("layer")
    without = bands(np.delete(layers, 7, 1), unembedding=unembedding, n_bands=4, n_null=10)
    assert set(table.index) == {1, 2} and "no row: 0" in caplog.text and "centred" in caplog.text
    assert table.z_robust[1].equals(table.z[1])
    assert np.allclose(table.z_robust[2], without.z[without.layer == 2], atol=1e-3)
    with pytest.raises(pga.PGAError, match="reads only 9 of the 24"):
        bands(layers, unembedding=unembedding[:10], n_bands=4)


@pytest.mark.parametrize(
    ("count", "cause"), [(33, "cannot be cut"), (1, "least 2"), (2.5, "whole")]
)
def test_a_bad_count_is_refused_before_any_pass(folder, passes, count, cause):
    with pytest.raises(pga.PGAError, match=cause):
        bands(folder, n_bands=count, **SAMPLE)
    assert not passes


def test_the_interval_of_a_ratio_covers_with_25_texts():
    draws, texts = np.random.default_rng(1), np.repeat(range(25), 8)
    covered = []
    for _ in range(600):
        shared = 0.4 * draws.normal(size=25)[texts] + 0.8 * draws.normal(size=200)
        above, below = np.exp(shared + 0.7 * draws.normal(size=(2, 200)))
        _, low, high = ratio_interval(2 * above, below, texts)
        covered.append(low < 2 < high)
    assert 0.91 < np.mean(covered) < 0.97


def test_the_command_saves_its_table_and_plot(folder, pga_command, tmp_path):
    flags = [*FLAGS[:6], "--n-null", 5, "--out", tmp_path / "out"]
    status, out, _ = pga_command("bands", folder, *flags)
    assert status == 0 and "n_bands = 20" in out
    saved = {file.name for file in (tmp_path / "out").iterdir()}
    assert saved == {"bands.csv", "bands.png", "bands.pdf", "run.json"}
