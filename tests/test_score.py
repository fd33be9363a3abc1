"""What the z-score means, and what `subspace_pga` refuses."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import stats

import pga_nbdev as pga
from pga_nbdev.core.options import NULLS, Options
from pga_nbdev.method.intervals import bootstrap
from pga_nbdev.method.nulls import Null
from pga_nbdev.method.rho import textbook_rho
from pga_nbdev.method.robust import outliers
from pga_nbdev.method.score import Question, Scores, score, score_layers, summarise

rng = np.random.default_rng(0)
STATES, HEAD = rng.normal(size=(3, 60, 24)), rng.normal(size=(100, 24))
AXES = np.stack([np.eye(24)[:, start : start + 5] for start in range(0, 20, 5)])


@pytest.mark.slow
def test_a_random_readout_gives_a_standard_normal_z():
    rng = np.random.default_rng(1)
    states = rng.normal(size=(50, 32)) / np.arange(1, 33) ** 0.3
    z = [
        pga.subspace_pga(states, rng.normal(size=(80, 32)), k=8, n_null=40, seed=i).table.z.item()
        for i in range(150)
    ]
    assert abs(np.mean(z)) < 0.3 and 0.8 < np.std(z) < 1.25
    assert stats.kstest(z, "norm").pvalue > 0.01


@pytest.mark.parametrize(
    ("axes", "sign"), [(slice(0, 8), 1), (slice(-8, None), -1)], ids=["bright", "dark"]
)
def test_planted_structure_has_the_right_sign(axes, sign):
    rng = np.random.default_rng(2)
    head, states = rng.normal(size=(500, 64)), rng.normal(size=(200, 64))
    head[:, :8] *= 10
    states[:, axes] *= 4
    assert sign * pga.subspace_pga(states, head, k=8).table.z.item() > 3


def test_rotating_states_and_readout_together_changes_no_rho():
    rotation = np.linalg.qr(np.random.default_rng(3).normal(size=(24, 24))).Q
    rho = pga.subspace_pga(STATES, HEAD, k=5, n_null=2).table.rho
    assert np.allclose(
        pga.subspace_pga(STATES @ rotation, HEAD @ rotation, k=5, n_null=2).table.rho,
        rho,
        atol=1e-6,
    )
    assert not np.allclose(
        pga.subspace_pga(STATES @ rotation, HEAD, k=5, n_null=2).table.rho, rho, atol=1e-3
    )


def test_the_columns_by_hand():
    null = np.array([[0.1, 0.2, 0.3, 0.4], [0.5, 0.5, 0.5, 0.9]])
    row = summarise(Scores(np.array([0.42, 0.6]), null, {})).iloc[0]
    z = 0.17 / np.sqrt(0.05 / 3)
    assert [row.gap, row.z, row.z_se] == pytest.approx([0.17, z, np.sqrt(1 / 4 + z**2 / 6)])
    assert (row.p, row.p_adj) == (
        1 / 5,
        3 / 5,
    )  # among all five, the first draw is further out, as is the other's last


def test_the_seed_alone_decides_the_draws(monkeypatch):
    first = pga.subspace_pga(STATES, HEAD, k=5, n_null=25)
    assert not np.allclose(first.null, pga.subspace_pga(STATES, HEAD, k=5, n_null=25, seed=1).null)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    assert np.array_equal(
        first.null[1:], pga.subspace_pga(STATES, HEAD, k=5, n_null=25, layers="1-2").null
    )


def test_torch_input_equals_numpy():
    tensors = torch.tensor(STATES, requires_grad=True).bfloat16()
    wanted = pga.subspace_pga(tensors.detach().float().numpy(), HEAD, k=5, n_null=5).table
    assert pga.subspace_pga(
        tuple(tensors), torch.nn.Parameter(torch.tensor(HEAD)), k=5, n_null=5
    ).table.equals(wanted)


def test_a_basis_stands_for_its_span_and_may_differ_by_layer():
    rng = np.random.default_rng(4)
    bases = rng.normal(size=(3, 24, 4))
    together = pga.subspace_pga(STATES, basis=bases, n_null=5).table.rho
    apart = [
        pga.subspace_pga(s, basis=b @ rng.normal(size=(4, 4)), n_null=5)
        for s, b in zip(STATES, bases, strict=True)
    ]
    assert together.tolist() == pytest.approx([profile.table.rho.item() for profile in apart])


def test_the_matched_null_forgives_a_readout_that_only_misses_the_strong_axes():
    rng = np.random.default_rng(5)
    strong = np.arange(64) < 6
    states, basis = rng.normal(size=(200, 64)) * np.where(strong, 5, 1), rng.normal(size=(64, 8))
    basis[strong] *= 0.1
    z = {
        null: pga.subspace_pga(states, basis=basis, null=null).table.z.item()
        for null in ("uniform", "matched")
    }
    assert z["uniform"] < -5 and abs(z["matched"]) < 3


@pytest.mark.parametrize("null", ["uniform", "matched"])
def test_the_torch_path_scores_and_resamples_as_the_compiled_one(null):
    options, basis = Options(k=5, n_null=12, null=null), np.eye(24)[:, :5]
    compiled, batched = (
        score_layers(STATES, basis, options, device) for device in ("cpu", "torch-cpu")
    )
    assert np.allclose(compiled.null, batched.null, atol=1e-6) and np.allclose(
        compiled.rho, batched.rho, atol=1e-6
    )
    resampled = [
        bootstrap(STATES, basis, options, range(2), device)["z"] for device in ("cpu", "torch-cpu")
    ]
    assert np.allclose(*resampled, atol=1e-3)


def test_one_constant_layer_is_reported_and_the_rest_are_scored():
    profile = pga.subspace_pga(
        np.concatenate([np.ones((1, 60, 24)), STATES]), HEAD, k=5, n_null=10, bootstrap=3
    )
    assert "Layer 0 was not scored: its states are constant" in repr(profile)
    assert (
        profile.table.iloc[1:].notna().all(axis=None)
        and profile.to_dict()["layers"][0]["z"] is None
    )
    assert np.array_equal(profile.null[1:], pga.subspace_pga(STATES, HEAD, k=5, n_null=10).null)


def spoiled(array, value):
    array = array.copy()
    array.flat[7] = value
    return array


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"states": spoiled(STATES, np.nan)}, "states holds values that are not finite"),
        ({"unembedding": spoiled(HEAD, np.inf)}, "unembedding holds values that are not finite"),
        ({"unembedding": HEAD.T}, "`unembedding` transposed"),
        ({"states": STATES[0].T}, "`states` transposed"),
        ({"states": STATES[0, 0]}, "must have shape"),
        ({"states": [[1, 2], [3]]}, "rectangular"),
        ({"states": STATES.astype(complex)}, "real numbers"),
        ({"k": 0}, "k must be"),
        ({"k": 2.5}, "k must be"),
        ({"k": 24}, "between 1 and d − 1"),
        ({"unembedding": HEAD[:3]}, "above the rank"),
        ({"unembedding": 0 * HEAD}, "above the rank"),
        ({"states": STATES[:, :3]}, "Too few rows"),
        ({"states": np.zeros((20_001, 24))}, "above the limit of 20,000"),
        ({"states": np.full((60, 24), 0.1)}, "constant"),
        ({"states": np.outer(np.arange(60.0), HEAD[0])}, "nothing is left"),
        ({"ccr": 24}, "leaves nothing"),
        ({"ccr": -1}, "ccr must be"),
        ({"n_null": 1}, "n_null must be"),
        ({"seed": -1}, "seed must be"),
        ({"layers": "2-1"}, "rising ranges"),
        ({"layers": [3]}, "no layer 3"),
        ({"null": "normal"}, "uniform, matched"),
        ({"unembedding": None}, "either an unembedding"),
        ({"unembedding": None, "basis": np.ones((24, 5))}, "rank 1"),
        ({"unembedding": None, "basis": HEAD[:5]}, "transposed"),
        ({"unembedding": None, "basis": HEAD[:24, :4]}, "has 4 columns"),
    ],
)
def test_bad_input_names_its_cause(change, cause):
    with pytest.raises(pga.PGAError, match=cause):
        pga.subspace_pga(**{"states": STATES, "unembedding": HEAD, "k": 5, "n_null": 5} | change)


def test_heavy_libraries_load_only_when_needed():
    code = """
import sys, pga_nbdev as pga, pga_nbdev.cli.commands
assert not {"numpy", "pandas", "torch", "transformers"} & set(sys.modules)
import numpy as np
print(pga.subspace_pga(np.random.rand(20, 8), np.random.rand(30, 8), k=3, n_null=3))
assert not {"torch", "transformers", "matplotlib"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_a_new_null_is_one_subclass(monkeypatch):
    class Axes(Null):
        name = "axes"

        def draws(self, corrected, basis, options, shared):
            return corrected, AXES

    monkeypatch.setitem(NULLS, "axes", "coordinate axes")
    options = Options(k=5, n_null=4, ccr=0, null="axes")
    found = score_layers(STATES, AXES[0], options)
    wanted = [textbook_rho(STATES[1] - STATES[1].mean(0), axes) for axes in AXES]
    assert found.null[1] == pytest.approx(wanted, abs=1e-5)
    assert np.isfinite(bootstrap(STATES, AXES[0], options, [0])["z"]).all()


@pytest.mark.parametrize("null", ["uniform", "matched", "analytic"])
def test_questions_put_together_get_the_answers_that_they_get_alone(null):
    options = Options(k=8, n_null=5, null=null)
    first, second = np.eye(24)[:, :8], np.eye(24)[:, 8:16]
    kept = np.arange(60) % 7 > 0
    questions = [
        Question({0: first, 2: first}, options),
        Question({2: second}, options),
        Question({2: first}, replace(options, ccr=0)),
        Question({2: first}, options, counts={2: kept}),
    ]
    alone = [
        score_layers(STATES[::2], first, options),
        score_layers(STATES[2:], second, options),
        score_layers(STATES[2:], first, replace(options, ccr=0)),
        score_layers(STATES[2:, kept], first, options),
    ]
    for found, wanted in zip(score(STATES, questions), alone, strict=True):
        assert summarise(found).equals(summarise(wanted))


def test_a_subspace_that_holds_nothing_of_a_layer_is_not_scored():
    layers = [STATES[0], STATES[1] * (np.arange(24) >= 5)]
    found = score_layers(layers, AXES[0], Options(k=5, n_null=4))
    assert list(found.degenerate) == [1] and "orthogonal" in found.degenerate[1]
    assert np.isfinite(found.rho).tolist() == [True, False]


@pytest.mark.parametrize("scale", [1e-30, 1, 1e30])
@pytest.mark.parametrize(("far", "found"), [(0, 0), (1, 1), (3, 3), (4, 0)])
def test_outliers_are_far_and_few(far, found, scale):
    states = STATES[0] + 100
    states[:far, 0] += 40
    given = (states * scale).astype(np.float32)
    assert outliers(given).tolist() == list(range(found))
    assert np.array_equal(given, (states * scale).astype(np.float32))


def test_states_that_are_nearly_all_equal_have_no_outliers():
    assert not len(outliers(np.eye(60, 2, dtype=int)))
