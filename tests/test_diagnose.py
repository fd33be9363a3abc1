"""A diagnosis names the planted cause of every layer that is below chance."""

import numpy as np
import pytest
import torch
from helpers import tiny_model

import pga_nbdev as pga

SCORE = {"k": 8, "null": "analytic", "n_null": 20}
TOKENS = {"min_tokens": 8, "max_tokens": 14}
READ = np.arange(64) < 8
HEAD = np.random.default_rng(1).normal(size=(400, 64)) * np.where(READ, 5, 1)
IDS = np.random.default_rng(2).integers(2, 40, size=(100, 12)).tolist()


def aligned_layers(count):
    return np.random.default_rng(0).normal(size=(count, 200, 64)) * np.where(READ, 1.6, 1)


@pytest.fixture(scope="module")
def planted():
    """An outlier takes the correction in layers 1 and 2. Layers 2 and 4 have strong directions."""
    states = aligned_layers(5)
    states[1, :, -1] *= 12
    states[[2, 4], :, -3:] *= [12, 9, 7]
    states[1, 7, 20] = states[2, 9, 20] = 1000
    return pga.diagnose(states, HEAD, **SCORE)


def test_an_outlier_is_named_where_it_is_the_cause(planted):
    assert planted.causes.layer.tolist() == [1, 2, 4] and planted.profile.masked == [2]
    assert planted.causes.cause.tolist() == ["contexts", "components", "components"]
    assert "outlying contexts (text_index 7)" in planted.cause(1)
    assert 1 not in planted.directions and 1 not in planted.components.layer.tolist()
    with pytest.raises(pga.PGAError, match="only these layers"):
        planted.cause(3)


@pytest.mark.parametrize("layer", [2, 4])
def test_components_are_found_beside_an_outlier_and_in_the_last_layer(planted, layer):
    assert planted.causes.set_index("layer").restoring_ccr[layer] == 3
    assert np.linalg.norm(planted.directions[layer][-3:], axis=0) == pytest.approx([1, 1], abs=0.02)


def test_the_words_agree_with_the_marks(planted):
    above, below = "above chance", "below chance"
    assert planted.verdicts.sign.tolist() == [above, "disagree", below, above, below]
    opening = planted.summary()[0]
    assert opening == next(iter(planted.explain().values())) and ". " not in opening
    assert opening.startswith("Layer 1 only looks below chance")
    assert "layer 2 is masked and layer 4 is below chance because" in opening
    assert "z_robust" in planted.plot().get_yticklabels()[1].get_text()


def test_every_cause_comes_back(planted, tmp_path):
    loaded = pga.Diagnosis.load(planted.save(tmp_path))
    assert loaded.to_dict() == planted.to_dict() and repr(loaded) == repr(planted)
    assert loaded.directions.keys() == {2, 4}
    page = (tmp_path / "report.html").read_text("utf-8")
    assert page.index("text_index 7") < page.index("What was measured?")


@pytest.mark.parametrize("outlier", [False, True])
def test_a_control_makes_a_layer_masked_only_if_z_robust_agrees(outlier):
    """The strong directions lie inside the readout of 20, and outside that of 10."""
    states = np.random.default_rng(0).normal(size=(3, 200, 64))
    head = np.diag(np.linspace(5, 1, 64))
    states[:, :, :4] *= 1.5
    states[1, :, 11 : 12 if outlier else 15] *= 8
    states[1, 7, 40] = 1000 * outlier
    found = pga.diagnose(states, head, **SCORE | {"k": 20})
    row = found.robustness.query("control == 'k = 10' and layer == 1").iloc[0]
    assert row.z < -3 and not found.profile.masked
    assert any("“k = 10” makes layer 1 masked" in line for line in found.summary()) != outlier


def reading_eight_axes():
    model = tiny_model().requires_grad_(False)
    model.get_output_embeddings().weight[:, :8] *= 20
    return model


def test_the_gain_is_named_where_moving_it_changes_no_prediction():
    model = reading_eight_axes()
    before = model(torch.tensor(IDS[:2])).logits
    for parameter in model.gpt_neox.final_layer_norm.parameters():
        parameter[-4:] *= 30
    model.get_output_embeddings().weight[:, -4:] /= 30
    assert torch.allclose(model(torch.tensor(IDS[:2])).logits, before, atol=1e-4)
    found = pga.diagnose(model, IDS, fisher_n=10, **SCORE, **TOKENS)
    assert found.causes.set_index("layer").cause[3] == "gain"
    assert "because of the final norm's gain" in found.summary()[0]


def test_the_last_layers_writers_are_found_before_its_norm():
    model = reading_eight_axes()
    model.gpt_neox.layers[2].mlp.dense_4h_to_h.weight[-3:] *= 40
    found = pga.diagnose(model, IDS, fisher_n=10, **SCORE, **TOKENS)
    assert "written most by MLP 3 (" in found.cause(3) and 3 not in found.profile.masked


def test_mean_pooling_is_another_question(planted):
    model = tiny_model()
    found = pga.diagnose(model, IDS, fisher_n=10, **SCORE, **TOKENS)
    rows = found.robustness[found.robustness.control == "mean pooling"]
    assert np.allclose(rows.z, pga.measure(model, IDS, position="mean", **SCORE, **TOKENS).table.z)
    assert not found.verdicts.verdict.str.contains("pooling").any()
    assert "mean pooling" in planted.left_out


@pytest.mark.parametrize("positions", [{"position": "mean"}, {"per_text": 3}])
def test_other_positions_are_diagnosed(positions):
    model = reading_eight_axes()
    model.gpt_neox.layers[1].mlp.dense_4h_to_h.weight[-3:] *= 40
    found = pga.diagnose(model, IDS, n=90, fisher_n=10, **SCORE, **TOKENS, **positions)
    assert "written most by MLP 2 (" in found.cause(2) and found.explain()
    of_a_token = "per_text" in positions
    assert ("kl" in found.behaviour) == ("last token" in set(found.loadings.kind)) == of_a_token
    assert ("mean pooling" in set(found.robustness.control)) == of_a_token
