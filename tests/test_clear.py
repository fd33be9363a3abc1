"""What `compare` calls clear."""

import re

import numpy as np
import pytest
import torch
from scipy.stats import t as student

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.method.intervals import group_of, jackknife

WIDTH = 64
READOUT = np.eye(WIDTH)[:, :8]
SCALE = np.r_[np.full(8, 1.6), np.ones(WIDTH - 9), 8]


def layers(count, n=100, seed=0):
    return (np.random.default_rng(seed).normal(size=(count, n, WIDTH)) * SCALE).astype(np.float32)


def test_the_simultaneous_interval_allows_for_the_number_of_layers():
    a = layers(25)
    b = a + 0.3 * np.random.default_rng(1).normal(size=a.shape)
    b[7, :, -4:-1] *= 4
    options = {"basis": READOUT, "null": "analytic", "bootstrap": 10}
    found = pga.compare(a, b, **options)
    assert found.changed == [7]
    for table in (found.table, pga.compare(a, b, layers=[7], **options).table):
        by_formula = table[table.delta_z_se == 0]
        ratio = (by_formula.delta_z_joint_high - by_formula.delta_z) / (
            by_formula.delta_z_high - by_formula.delta_z
        )
        wanted = student.ppf(1 - 0.025 / len(table), 9) / student.ppf(0.975, 9)
        assert len(by_formula) and np.allclose(ratio, wanted)


def test_the_word_stands_beside_an_interval_that_agrees_with_it(tmp_path):
    a = layers(3)
    b = a * np.where(np.arange(WIDTH) < 8, np.array([1, 0.5, 0.3])[:, None, None], 1)
    found = pga.compare(a, b, basis=READOUT, null="analytic")
    interval = r"\[(\S+), (\S+)\]"
    printed = re.findall(rf"{interval} +{interval}( clear)?$", repr(found), re.MULTILINE)
    assert [bool(word) for *_, word in printed] == [False, True, True]
    for *ends, word in printed:
        assert (abs(np.sign(np.array(ends, float)).sum()) == 4) == bool(word)
    assert repr(pga.Comparison.load(found.save(tmp_path))) == repr(found)


@pytest.mark.parametrize("null", ["uniform", "analytic"])
@pytest.mark.parametrize("kind", ["rotated", "scaled", "ties broken", "bfloat16"])
def test_rounding_is_never_clear(kind, null):
    rng = np.random.default_rng(2)
    a = layers(4)
    a[:2] = a[:2, rng.integers(12, size=100)]  # as where the contexts end in few tokens
    turn = np.linalg.qr(rng.normal(size=(WIDTH, WIDTH))).Q if kind == "rotated" else np.eye(WIDTH)
    b = {
        "rotated": a @ turn,
        "scaled": a * np.float32(1.7),
        "ties broken": a * (1 + 2e-7 * rng.normal(size=a.shape)),
        "bfloat16": torch.tensor(a).bfloat16().float().numpy(),
    }[kind]
    head = rng.normal(size=(100, WIDTH)) * np.where(np.arange(WIDTH) < 8, 5, 1)
    heads = {"unembedding": head, "unembedding_b": head @ turn}
    found = pga.compare(a, b, **heads, k=8, null=null, n_null=10, bootstrap=10)
    table = found.table
    assert not found.changed and (table.delta_z_joint_low * table.delta_z_joint_high <= 0).all()


def test_the_same_states_under_another_readout_are_no_matter_of_rounding():
    a = layers(1)
    heads = {"unembedding": READOUT.T, "unembedding_b": np.roll(READOUT.T, 8, axis=1)}
    assert pga.compare(a, a, **heads, k=8, null="analytic").changed == [0]


def test_the_jackknife_leaves_out_two_groups_where_compare_asks_for_that():
    states, options = layers(1), Options(k=8, n_null=10, bootstrap=5)
    kept = ~np.isin(group_of(100, 5, options.seed), [4, 0])
    wanted = pga.subspace_pga(states[:, kept], basis=READOUT, n_null=10).table.z[0]
    assert jackknife(states, READOUT, options, [9])["z"].item() == pytest.approx(wanted, abs=1e-3)
