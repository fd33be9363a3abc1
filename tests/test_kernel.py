"""Both rank kernels against SciPy in float64."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import pdist
from scipy.stats import rankdata, spearmanr

import pga_nbdev as pga
from pga_nbdev.method.gpu import TorchGeometry
from pga_nbdev.method.kernel import Geometry
from pga_nbdev.method.nulls import null_bases
from pga_nbdev.method.readout import gram_matrices
from pga_nbdev.method.rho import centred_ranks, textbook_rho

KERNELS = pytest.mark.parametrize("kernel", [Geometry, TorchGeometry])


def cloud(n, d, seed=0):
    return np.random.default_rng(seed).normal(size=(n, d)) / np.arange(1, d + 1) ** 0.5


def oracle(states, basis, ccr):
    centred = states.astype(np.float64) - states.astype(np.float64).mean(0)
    centred /= np.abs(centred).max()
    top = np.linalg.svd(centred, full_matrices=False).Vh[:ccr]
    return textbook_rho(centred - centred @ top.T @ top, basis)


def dwarfed(factor, n=700):
    states = cloud(n, 64)
    states[:, -1] *= factor
    return states


CASES = {
    "plain": (cloud(1000, 128), 1, 1e-5),
    "float16": (cloud(400, 64).astype(np.float16), 1, 1e-5),
    "huge": (cloud(400, 64) * 1e200, 1, 1e-5),
    "tiny": (cloud(400, 64) * 1e-200, 1, 1e-5),
    "huge float32": ((cloud(400, 64) * 1e36).astype(np.float32), 1, 1e-5),
    "offset": (cloud(400, 64) + 1e8, 1, 1e-5),
    "offset float32": ((cloud(400, 64) + 1e4).astype(np.float32), 1, 1e-5),
    "n < d": (cloud(150, 600), 5, 1e-5),
    "few rows": (cloud(8, 64), 1, 1e-5),
    "repeated rows": (cloud(800, 64)[np.random.default_rng(0).zipf(1.3, 800) % 800], 1, 1e-3),
    "one axis, kept": (dwarfed(1e4), 0, 1e-3),
    "one vast axis, kept": (dwarfed(1e6), 0, 1e-3),
    "one axis, few rows": (dwarfed(1e4, n=200), 0, 1e-3),
    "one axis, removed with more": (dwarfed(1e7), 3, 1e-3),
}


@pytest.mark.parametrize("case", CASES)
def test_rho_and_draws_match_scipy(case):
    states, ccr, bound = CASES[case]
    basis = np.eye(states.shape[1])[:, :16]
    profile = pga.subspace_pga(states, basis=basis, ccr=ccr, n_null=2)
    wanted = [oracle(states, each, ccr) for each in (basis, *null_bases(states.shape[1], 16, 2))]
    assert [profile.table.rho.item(), *profile.null[0]] == pytest.approx(wanted, abs=bound)


@pytest.mark.slow
def test_five_thousand_rows_do_not_overflow():
    states, basis = cloud(5000, 24), null_bases(24, 8, 1)
    assert Geometry(states).correlations(basis)[0] == pytest.approx(
        textbook_rho(states, basis[0]), abs=1e-5
    )


@KERNELS
def test_a_subspace_that_misses_a_vast_rotated_axis(kernel):
    rotation = np.linalg.qr(np.random.default_rng(1).normal(size=(64, 64))).Q
    states, basis = dwarfed(1e6, n=300) @ rotation.T, rotation[:, :16]
    assert kernel(states).correlations(basis[None])[0] == pytest.approx(
        textbook_rho(states, basis), abs=1e-3
    )


@KERNELS
@settings(max_examples=25, deadline=None, derandomize=True, database=None)
@given(
    n=st.integers(4, 320),
    d=st.integers(3, 40),
    share=st.floats(0, 1),
    decay=st.floats(0, 2),
    seed=st.integers(0, 99),
)
def test_any_cloud(kernel, n, d, share, decay, seed):
    states = np.random.default_rng(seed).standard_t(3, size=(n, d)) / np.arange(1, d + 1) ** decay
    bases = null_bases(d, 2 + int(share * (d - 3)), 2, seed)
    assert kernel(states).correlations(bases) == pytest.approx(
        [textbook_rho(states, b) for b in bases], abs=1e-5
    )


@pytest.mark.parametrize("copies", [30, 2100])
def test_a_bin_too_full_for_its_counter(copies):
    """Two states with 2,100 copies each put more than 2²² pairs into one bin."""
    states, basis = cloud(150, 16)[np.r_[:150, [0, 1] * copies]], null_bases(16, 4, 1)
    assert Geometry(states).correlations(basis) == pytest.approx(
        TorchGeometry(states).correlations(basis), abs=1e-5
    )


@KERNELS
@pytest.mark.parametrize("n", [60, 600])
def test_counts_equal_copies_without_their_own_pairs(kernel, n):
    rng = np.random.default_rng(0)
    states, counts, basis = (
        cloud(n, 16)[rng.integers(2 * n // 3, size=n)],
        rng.integers(1, 4, n),
        null_bases(16, 4, 1),
    )
    drawn = np.repeat(np.arange(n), counts)
    keep = pdist(drawn[:, None]) > 0
    wanted = spearmanr(
        *(pdist(rows[drawn], "cosine")[keep].round(11) for rows in (states, states @ basis[0]))
    )
    assert kernel(states, counts).correlations(basis)[0] == pytest.approx(
        wanted.statistic, abs=1e-6
    )


@settings(deadline=None, derandomize=True, database=None)
@given(st.lists(st.integers(-3, 3), min_size=1))
def test_ties_share_their_average_rank(values):
    assert centred_ranks(np.array(values, float)) == pytest.approx(
        (rankdata(values) - 0.5) / len(values) - 0.5
    )


def test_the_torch_kernel_shrinks_its_batch_when_memory_runs_out(monkeypatch):
    import torch

    states, bases, scores = cloud(50, 16), null_bases(16, 4, 9), TorchGeometry._scores

    def small_device(self, rows):
        if len(rows) > 2:
            raise torch.OutOfMemoryError
        return scores(self, rows)

    monkeypatch.setattr(TorchGeometry, "_scores", small_device)
    assert TorchGeometry(states).correlations(bases) == pytest.approx(
        [textbook_rho(states, b) for b in bases]
    )


def test_the_torch_kernel_keeps_its_digits_under_autocast():
    import torch

    states = np.random.default_rng(0).normal(size=(60, 32))
    bases = null_bases(32, 8, 2)
    wanted = TorchGeometry(states)
    with torch.autocast("cpu"):
        geometry = TorchGeometry(states)
        rhos, moments = geometry.correlations(bases), geometry.analytic_null(8)
    assert np.array_equal(rhos, wanted.correlations(bases)) and moments == wanted.analytic_null(8)


@pytest.mark.parametrize("count", [2, 5, 13, 3000])
def test_values_that_differ_only_in_their_last_bits_are_ranked(count):
    steps = np.random.default_rng(count).permutation(count) // 2 * 2.0**-52
    values = np.concatenate([1 + steps, -1 - steps, [0.0, -0.0]])
    assert centred_ranks(values) == pytest.approx((rankdata(values) - 0.5) / len(values) - 0.5)


def test_both_gram_matrices_are_exact_where_the_mean_row_dwarfs_the_rest():
    matrix = np.random.default_rng(0).normal(size=(5000, 6)) + 1e7
    grams = gram_matrices(matrix)
    for name, rows in (("raw", matrix), ("centred", matrix - matrix.mean(0))):
        wanted = rows.T @ rows
        found = grams[name] / np.trace(grams[name])
        assert np.abs(found - wanted / np.trace(wanted)).max() < 1e-12
