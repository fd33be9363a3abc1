"""The paper's other analyses, on any model: in Python and on the command line."""

import io
import json
from copy import deepcopy

import numpy as np
import pandas as pd
import pytest
from helpers import FLAGS, SAMPLE, SMALL, passages, save_model, tiny_model, tiny_tokenizer
from pandas.testing import assert_frame_equal
from scipy import stats

import pga_nbdev as pga
from pga_nbdev.analyses.ablate import mean_intervals
from pga_nbdev.analyses.lens import behaviour_table
from pga_nbdev.analyses.probe import probe_accuracy
from pga_nbdev.analyses.rsa import cross_model_rsa
from pga_nbdev.analyses.spectral import spectral_table, twonn
from pga_nbdev.core.options import Options
from pga_nbdev.studies.readouts import Readout

SCORE = {"k": 6, "n_null": 10}


@pytest.fixture
def states(folder):
    return pga.extract(folder, **SAMPLE)


def test_each_analysis_gives_the_rows_of_its_method(states, other_folder):
    other = pga.extract(other_folder, **SAMPLE)
    options = Options(**SCORE, ccr=2, seed=3)
    given = SCORE | {"ccr": 2, "seed": 3}
    readouts = [Readout.of(options).spectrum(each).top(6) for each in (states, other)]
    agreement = cross_model_rsa([states.hidden, other.hidden], readouts, options)
    labels = np.arange(40) % 2
    for found, wanted in [
        (pga.spectral(states, **given), spectral_table(states.hidden, 2)),
        (pga.lens(states, **given), behaviour_table(states, 2)),
        (pga.rsa(states, other, **given), agreement.rename(columns={"layer_a": "layer"})),
        (pga.probe(states, labels=labels, **given), probe_accuracy(states.hidden, labels, seed=3)),
    ]:
        assert_frame_equal(found[wanted.columns], wanted)


@pytest.mark.parametrize(
    "more", [{}, {"site": "mlp"}, {"readout": "folded"}, {"basis": np.eye(32)[:, :6]}]
)
def test_mantel_tests_the_rho_that_measure_gives(states, more):
    tests = pga.mantel(states, permutations=19, k=6, layers="2-3", **more)
    joined = tests.merge(pga.measure(states, **SCORE, **more).table, on="layer")
    assert joined.layer.tolist() == [2, 3] and np.allclose(joined.rho_x, joined.rho_y, atol=1e-3)


@pytest.mark.parametrize("name", ["spectral", "lens", "mantel", "rsa", "intervene"])
def test_the_command_gives_pythons_rows(pga_command, folder, other_folder, tmp_path, name):
    models = [folder, other_folder] if name == "rsa" else [folder]
    everything = getattr(pga, name)(*models, **SMALL)
    wanted = everything[everything.layer >= 2].reset_index(drop=True)
    arguments = [name, *models, *FLAGS, "--layers", "2-3"]
    printed = pga_command(*arguments, "--format", "csv", "--out", tmp_path / "run")[1]
    assert_frame_equal(pd.read_csv(io.StringIO(printed)), wanted, check_dtype=False)
    assert (tmp_path / "run" / f"{name}.csv").read_text() == printed
    run = json.loads((tmp_path / "run" / "run.json").read_text())
    assert (run["study"], run["n"], run["settings"]["layers"]) == (name, 40, [2, 3])
    assert str(folder) in pga_command(*arguments)[1]


def test_a_displacement_is_made_at_the_inner_layer_of_highest_z(states):
    z = pga.measure(states, **SCORE).table.z
    moved = pga.intervene(states, experiment="displacement", **SCORE)
    assert set(moved.layer) == {z[:-1].idxmax()}


def test_rsa_pairs_unlike_models_by_depth_and_share_of_the_width(folder, tmp_path):
    wide = save_model(tmp_path / "wide", vocab=300, hidden_size=64, num_hidden_layers=6)
    table = pga.rsa(folder, wide, **SMALL | {"k": 0.25})
    assert table.layer_b.tolist() == [0, 2, 4, 6] and table.z.notna().all()


def test_unused_options_are_named_and_misleading_ones_refused(states, caplog):
    pga.spectral(states, bootstrap=20, k=500)
    assert "spectral makes no use of k=, bootstrap=" in caplog.text
    for call, cause in [
        (lambda: pga.lens(states, site="mlp"), "takes no site"),
        (lambda: pga.lens(states.hidden, unembedding=states.unembedding), "final norm"),
        (lambda: pga.lens(states, layers="9"), "no layer 9"),
        (lambda: pga.spectral(states, nn=3), "Unknown option nn"),
        (lambda: pga.mantel(states, k=6, permutations=0), "at least 1"),
        (lambda: pga.rsa(states, states.select(range(30)), k=6), "same texts"),
        (lambda: pga.intervene(states, experiment="both"), "projection or displacement"),
        (lambda: pga.intervene(states.hidden, unembedding=states.unembedding, k=6), "passes"),
    ]:
        with pytest.raises(pga.PGAError, match=cause):
            call()


def test_a_degenerate_layer_gets_a_note_and_no_row(caplog):
    layers = np.random.default_rng(0).normal(size=(3, 20, 8))
    layers[1] = 1
    assert set(pga.spectral(layers).layer) == {0, 2} and "no row: 1." in caplog.text


def test_old_states_are_not_patched_into_new_weights():
    model = tiny_model()
    states = pga.extract(model, tokenizer=tiny_tokenizer(), **SAMPLE)
    model.load_state_dict(tiny_model(seed=1).state_dict())
    with pytest.raises(pga.PGAError, match="has changed"):
        pga.intervene(states, k=6)


@pytest.mark.parametrize("rounding", ["float32", "float16", "offset"])
def test_twonn_counts_copies_that_differ_by_rounding_once(rounding):
    rng = np.random.default_rng(0)
    layer = rng.normal(size=(200, 6)) @ rng.normal(size=(6, 32)) + 30 * (rounding == "offset")
    noise = 2e-3 if rounding == "float16" else 1e-6
    rows = np.vstack([layer, *(layer * rng.normal(1, noise, layer.shape) for _ in range(2))])
    rows = rows.astype(np.float16 if rounding == "float16" else np.float32)
    alone, repeated = (pga.spectral([each]).twonn for each in (rows[:200], rows))
    assert np.allclose(repeated, alone, rtol=0.01) and alone.min() > 4


def test_twonn_does_not_take_dense_points_for_copies():
    line = 5 + np.random.default_rng(0).random((3000, 1)) * np.ones(8)
    assert twonn(line) == pytest.approx(1, abs=0.2)


@pytest.mark.parametrize("n", [50, 200])
@pytest.mark.parametrize(
    "kl",
    [
        stats.lognorm(0.8),
        stats.lognorm(1.2),
        stats.lognorm(1.5),
        stats.gamma(0.3),
        stats.lomax(2.5),
    ],
)
def test_the_interval_of_kl_covers_its_mean(kl, n):
    draws = kl.rvs((n, 4000), random_state=0)
    found = mean_intervals({"kl": draws, "agreement": draws > 1, "entropy_change": draws})
    assert 0.92 <= np.mean((found.kl_low <= kl.mean()) & (kl.mean() <= found.kl_high)) <= 0.99


@pytest.mark.parametrize(
    ("name", "own"),
    [
        ("spectral", {}),
        ("lens", {}),
        ("mantel", {"k": 6, "permutations": 9}),
        ("probe", {"labels": [0, 1] * 6, "folds": 2}),
        ("intervene", {"k": 6}),
        ("ablate", {"layer": 1, "components": 1}),
        ("rsa", SCORE),
    ],
)
def test_every_analysis_carries_the_models_cautions(name, own, caplog):
    tokenizer = deepcopy(tiny_tokenizer())
    tokenizer.eos_token = tokenizer.convert_ids_to_tokens(77)
    texts = [f"{text[:20]} {i}" for i, text in enumerate(passages(12))]
    states = pga.extract(tiny_model(), texts, tokenizer=tokenizer, min_tokens=1)
    plain = pga.extract(tiny_model(), texts, tokenizer=tiny_tokenizer(), min_tokens=1)
    caplog.clear()
    getattr(pga, name)(*[plain] * (name == "rsa"), states, **own)
    assert "EOS" in caplog.text
