"""The arms of the interventions, and the summaries on which the articles' verdicts rest."""

import numpy as np
import pandas as pd
import pytest

from pga_nbdev.analyses.intervene import displacement_steps
from pga_nbdev.analyses.spectral import METRICS
from pga_nbdev.method.nulls import null_bases
from pga_nbdev.paper.complement import commitment_depths
from pga_nbdev.paper.interventions import _contrast
from pga_nbdev.paper.lens import _masked_changes
from pga_nbdev.paper.spectral import _transfer


@pytest.mark.parametrize("scale", [1e-3, 1, 1e5])
def test_each_arm_has_its_length_and_its_subspace(scale):
    hidden = scale * np.random.default_rng(0).normal(size=(9, 20))
    readout, random = null_bases(20, 4, 2, seed=1).astype(float)
    steps = displacement_steps(hidden, readout, random, seed=0)

    def length(vectors):
        return np.linalg.norm(vectors, axis=1) / scale

    for arm in ("decoy", "PC1", "random", "long readout part", "long random-subspace part"):
        assert length(steps[arm]) == pytest.approx(length(steps["target"]), rel=1e-4)
    for arm in ("short complement part", "short random-subspace part"):
        assert length(steps[arm]) == pytest.approx(length(steps["readout part"]), rel=1e-4)
    inside = {"long readout part": readout, "short random-subspace part": random}
    for arm, basis in inside.items():
        assert length(steps[arm] @ basis) == pytest.approx(length(steps[arm]), rel=1e-4)
    for arm, basis in {"short complement part": readout, "random-complement part": random}.items():
        assert length(steps[arm] @ basis).max() < 1e-4


def layers(model, **columns):
    rows = pd.DataFrame(columns).rename_axis("layer").reset_index()
    return rows.assign(model=model, last_layer=len(rows) - 1)


def test_commitment_is_dated_by_its_last_crossing():
    wavering = layers("wavering", commitment=[0.1, 0.6, 0.4, 0.8, 1])
    early = layers("early", commitment=[0.6, 0.7, 1])
    found = commitment_depths(pd.concat([wavering, early], ignore_index=True))
    assert found.depth.tolist() == [0.75, 0]
    assert found.crossing.tolist() == pytest.approx([0.5625, 0])


def test_a_masked_layer_is_set_against_the_one_before_it_in_the_same_model():
    first = layers("first", z=[-9, 4, -5, 8], agreement=[0.9, 0.2, 0.5, 1], kl=[9, 5, 4, 0])
    second = layers("second", z=[0, -4, 3, -9], agreement=[0.3, 0.1, 0.7, 1], kl=[3, 7, 1, 0])
    rows = pd.concat([first, second], ignore_index=True).assign(jsd_pga=0, jsd_pga_partial=0)
    found = _masked_changes(rows)
    assert found.layer.tolist() == [2, 1] and found.kl_change.tolist() == [-1, 4]
    assert found.agreement_change.tolist() == pytest.approx([0.3, -0.2])


def test_held_out_models_choose_neither_the_best_metric_nor_its_direction():
    def shapes(model, **values):
        rows = layers(
            model, masked=[False, True, True, False], **dict.fromkeys(METRICS, 1) | values
        )
        return rows.assign(stage="after", chosen_on=model == "first")

    first = shapes("first", rankme=[9, 2, 3, 8], twonn=[1, 5, 2, 3])
    second = shapes("second", rankme=[1, 7, 8, 4], twonn=[1, 9, 9, 1])
    found = _transfer(pd.concat([first, second], ignore_index=True))
    assert found.index[0] == "RankMe, after CCR"
    assert found.to_numpy()[:3].tolist() == [[1, 0], [0.75, 1], [0.5, 0.5]]


def test_the_projection_contrast_reads_the_papers_layers():
    deep = layers("deep", kl=np.arange(25), agreement=np.arange(25) / 100).assign(width=1024)
    wide = layers("wide", kl=np.arange(17), agreement=np.arange(17) / 100).assign(width=2048)
    found = _contrast(pd.concat([deep, wide], ignore_index=True).assign(arm="readout"))
    assert (found.kl_middle[0], *found.kl_late) == (8, 21, 14)
    assert found.agreement_lead.tolist() == pytest.approx([0.07, 0])
