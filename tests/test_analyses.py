"""The paper's other analyses, on any model: in Python and on the command line."""

import io
import json

import numpy as np
import pandas as pd
import pytest
from helpers import FLAGS, SAMPLE, SMALL, passages, save_model, tiny_model, tiny_tokenizer
from pandas.testing import assert_frame_equal

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.analyses.probe import probe_accuracy
from pga_nbdev.analyses.rsa import cross_model_rsa
from pga_nbdev.analyses.spectral import spectral_table
from pga_nbdev.studies.readouts import Readout
from pga_nbdev.analyses.lens import behaviour_table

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


def test_labels_follow_their_texts_past_those_that_are_skipped(pga_command, folder, tmp_path):
    labels = np.random.default_rng(0).choice(["a", "b"], 50).tolist()
    texts = [text[:30] + f" {label}" for text, label in zip(passages(50), labels, strict=True)]
    texts[0] = texts[7] = "x"
    sample = {"n": 40, "min_tokens": 6, "layers": "0"}
    table = pga.probe(folder, texts, labels=labels, **sample)
    assert table.accuracy.item() == 1 and 0.5 <= table.baseline.item() < 0.7
    frame = pd.DataFrame({"text": texts, "kind": labels})
    for source in (frame, iter(frame.to_dict("records"))):
        assert_frame_equal(pga.probe(folder, source, labels="kind", **sample), table)
    frame.to_csv(tmp_path / "texts.csv")
    flags = ["--texts", tmp_path / "texts.csv", "-n", 40, "--min-tokens", 6, "--format", "json"]
    printed = json.loads(pga_command("probe", folder, *flags, "--labels", "kind")[1])
    assert printed["rows"][0]["accuracy"] == 1
    assert "both by number" in pga_command("probe", folder, *flags, "--labels", "3")[2]
    assert "topic" in pga_command("probe", folder, *flags, "--labels", "topic")[2]


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0, 1] * 19, "38 labels"),
        ([0] * 38 + [1] * 2, "sorted by class"),
        ([0, 1] * 19 + [None, 1], "Text 39 has no label"),
        ("topic", "no columns"),
        (3, "must be a list"),
    ],
)
def test_labels_that_cannot_be_probed_are_refused(states, labels, cause):
    with pytest.raises(pga.PGAError, match=cause):
        pga.probe(states, labels=labels)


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
    assert "spectral makes no use of k, bootstrap" in caplog.text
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
