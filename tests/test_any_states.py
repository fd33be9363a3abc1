"""Studies on a States, on one without its model, and on plain arrays."""

import gc
import pickle
import weakref
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import FLAGS, SAMPLE, SMALL, save_model, tiny_model, tiny_tokenizer

import pga_nbdev as pga

SCORE = {"k": 6, "n_null": 10}


def test_states_stand_in_for_their_model(folder, other_folder):
    states, other = (pga.extract(each, **SAMPLE) for each in (folder, other_folder))
    for change in ({}, {"distinct": True}, {"site": "mlp"}, {"readout": "fisher"}):
        found, wanted = pga.measure(states, **SCORE | change), pga.measure(folder, **SMALL | change)
        assert found.table.equals(wanted.table) and found.run["settings"] == wanted.run["settings"]
    assert pga.subspace_pga(states, **SCORE).table.equals(pga.measure(states, **SMALL).table)
    wanted = pga.compare(folder, other_folder, **SMALL, bootstrap=3).table
    assert pga.compare(states, other, **SCORE, bootstrap=3).table.equals(wanted)
    heads = {"unembedding": states.unembedding, "unembedding_b": other.unembedding}
    found = pga.compare(states.hidden, other.hidden, **heads, **SCORE, bootstrap=3).table
    same = [name for name in wanted if "robust" not in name]  # arrays have no norm to fold
    assert np.allclose(found[same], wanted[same])
    with pytest.raises(pga.PGAError, match="same texts"):
        pga.compare(states.select(range(20)), other.select(range(20, 40)), **SCORE)
    for wrong in ({"n": 10}, {"max_tokens": 5}, {"texts": ["other"]}):
        with pytest.raises(pga.PGAError, match="already"):
            pga.measure(states, **SCORE | wrong)


def test_states_outlive_their_model():
    model = tiny_model()
    states = pga.extract(model, tokenizer=tiny_tokenizer(), **SAMPLE)
    whole, alive = pga.diagnose(states, **SCORE), weakref.ref(model)
    at_the_end = pga.ablate(states, layer=3, components=1)
    states = pickle.loads(pickle.dumps(replace(states, subject=None)))
    del model
    gc.collect()
    found = pga.diagnose(states, **SCORE)
    assert alive() is None and found.behaviour.equals(whole.behaviour)
    assert set(found.left_out) - set(whole.left_out) >= {"fisher readout", "input embedding"}
    kept = whole.robustness[~whole.robustness.control.isin(found.left_out)]
    assert np.allclose(found.robustness.z, kept.z) and pga.ablate(
        states, layer=3, components=1
    ).equals(at_the_end)
    for study in (
        lambda: pga.ablate(states, layer=1, components=1),
        lambda: pga.measure(states, **SCORE, site="attn"),
    ):
        with pytest.raises(pga.PGAError, match="needs forward passes through the model"):
            study()


def test_a_model_that_was_trained_since_is_not_run_for_old_states():
    model = tiny_model()
    states = pga.extract(model, tokenizer=tiny_tokenizer(), **SAMPLE)
    model.load_state_dict(tiny_model(seed=1).state_dict())
    for change in ({"readout": "fisher"}, {"site": "attn"}):
        with pytest.raises(pga.PGAError, match="has changed since"):
            pga.measure(states, **SCORE | change)


def test_diagnose_on_arrays_says_what_it_left_out(tmp_path):
    rng = np.random.default_rng(0)
    head, layers = (
        rng.normal(size=(90, 32)) * np.r_[np.full(6, 5), np.ones(26)],
        rng.normal(size=(3, 80, 32)),
    )
    layers[1, :, -3:] *= [12, 9, 7]
    found = pga.diagnose(torch.tensor(layers), head, **SCORE)
    assert found.profile.table.equals(
        pga.subspace_pga(layers, head, **SCORE).table
    ) and found.profile.masked == [1]
    assert {
        "behaviour",
        "attribution",
        "loadings",
        "folded readout",
        "distinct last tokens",
    } <= set(found.left_out)
    assert "Left out: behaviour. This needs the model's final norm" in repr(found) and len(
        found.bands
    )
    assert "Left out: attribution" in (found.save(tmp_path) / "report.html").read_text("utf-8")
    assert "bands" in pga.diagnose(list(layers), basis=np.eye(32)[:, :6], n_null=10).left_out
    with pytest.raises(pga.PGAError, match="no unembedding"):
        pga.diagnose(layers, **SCORE)


def test_k_as_a_fraction_of_the_width(folder, pga_command, tmp_path):
    wider = save_model(tmp_path / "wider", hidden_size=64)
    profiles = pga.measure_all([folder, wider], **SMALL | {"k": 0.25})
    assert [profile.run["settings"]["k"] for profile in profiles] == [8, 16]
    assert profiles[1].table.equals(pga.measure(wider, **SMALL | {"k": 16}).table)
    status, out, _ = pga_command("compare", folder, wider, *FLAGS, "-k", "0.25", "--bootstrap", 2)
    assert status == 0 and "k/d" not in out
    assert pga_command("measure", folder, *FLAGS, "-k", "1.5")[0] == 2


@pytest.mark.parametrize("family", ["bert", "vit"])
def test_the_refusal_of_an_encoder_points_to_the_arrays(family, tmp_path):
    from transformers import AutoConfig, AutoModel

    sizes = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "intermediate_size": 32,
    }
    model = AutoModel.from_config(AutoConfig.for_model(family, **sizes))
    model.save_pretrained(tmp_path)
    for given in (model, tmp_path):
        with pytest.raises(pga.PGAError, match="subspace_pga"):
            pga.measure(given, [[5, 6, i] for i in range(9)], min_tokens=1, k=4)
