"""z_robust in `compare`, `track` and the logs."""

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import SMALL, tiny_model, tiny_tokenizer
from matplotlib.colors import to_rgba
from transformers import TrainerState

import pga_nbdev as pga
from pga_nbdev.results.style import INK
from pga_nbdev.studies.track import history_table

READOUT = np.eye(64)[:, :8]
STATES = np.random.default_rng(0).normal(size=(2, 100, 64)) * np.r_[[1.6] * 8, [1] * 55, 8]
QUICK = {"basis": READOUT, "null": "analytic", "bootstrap": 10}


def with_sinks(rows):
    states = STATES.copy()
    states[:, rows, 20] += 400
    return states


def test_a_change_that_sinks_make_is_not_clear():
    found = pga.compare(STATES, with_sinks([3, 40, 41, 77]), **QUICK)
    assert (found.table.delta_z_joint_high < 0).all() and not found.changed
    assert "does not hold in z_robust" in repr(found)


def test_paired_sides_lose_the_outliers_of_both_and_others_their_own():
    a, b = with_sinks([3]), with_sinks([40, 41])
    table = pga.compare(a, b, **QUICK).table
    wanted = pga.measure(np.delete(STATES, [3, 40, 41], axis=1), basis=READOUT, null="analytic")
    assert np.allclose(table[["z_robust_a", "z_robust_b"]], wanted.table[["z"]], atol=1e-3)
    apart = pga.compare(a, b, paired=False, **QUICK)
    assert [side.run["outliers"]["0"] for side in apart.profiles()] == [[3], [40, 41]]


def test_a_gain_that_moves_into_the_head_is_no_change():
    model = tiny_model("llama")
    moved = copy.deepcopy(model)
    with torch.no_grad():
        moved.model.norm.weight[:6] *= 7
        moved.lm_head.weight[:, :6] /= 7
    found = pga.compare(model, moved, tokenizer=tiny_tokenizer(), bootstrap=5, **SMALL)
    table = found.table
    assert table.delta_z.abs().max() > 1 and table.delta_z_robust.abs().max() < 0.05
    assert (table.delta_z_robust_joint_low * table.delta_z_robust_joint_high <= 0).all()


def test_only_layers_that_share_the_draws_share_their_error():
    b = with_sinks([3])
    b[0] = STATES[0] * np.r_[[0.5] * 8, [1] * 56]
    table = pga.compare(STATES, b, basis=READOUT, n_null=10, bootstrap=5).table
    assert table.delta_z_robust_se.tolist() == [pytest.approx(table.delta_z_se[0]), 0]


def test_the_matched_null_compares_by_z_alone():
    found = pga.compare(STATES, STATES[::-1], basis=READOUT, null="matched", n_null=5, bootstrap=4)
    assert "robust" not in found.to_csv() + repr(found) + found.to_latex()


def test_a_track_counts_a_layer_as_masked_only_if_both_scores_do():
    def entry(step, **scores):
        each = [(name, at, z) for name, zs in scores.items() for at, z in enumerate(zs)]
        return {"step": step} | {f"pga/{name}_layer_{at}": z for name, at, z in each}

    history = [entry(1, z=[1, -9, -9, 1]), entry(2, z=[1, -9, -9, 1], z_robust=[1, -8, 1, 1])]
    track = pga.Track(history_table(history))
    assert track.summary().masked_layers.tolist() == [2, 1]
    assert track.summary().min_z_robust.equals(pd.Series([np.nan, -8]))
    assert "z_robust +1.0 -8.0" in repr(track)
    dots = pga.plot_history(history).collections[-1]
    assert (dots.get_edgecolors()[-4:] == to_rgba(INK)).all(1).tolist() == [0, 1, 0, 0]


def test_the_logs_hold_both_scores():
    given = {"tokenizer": tiny_tokenizer(), "bootstrap": 4, **SMALL}
    logs, table = pga.monitor(tiny_model(), **given), pga.measure(tiny_model(), **given).table
    for name in ("z_robust", "z_robust_low"):
        assert [logs[f"pga/{name}_layer_{at}"] for at in range(4)] == table[name].tolist()
    assert logs["pga/min_z_robust"] == pytest.approx(table.z_robust.min())


def starts_a_word(token):
    return token.startswith(" ")


@pytest.mark.parametrize(
    "chosen", [{"per_text": 4}, {"position": "mean"}, {"where": starts_a_word, "min_tokens": 4}]
)
def test_every_study_follows_other_positions(chosen, folder, other_folder, tmp_path):
    given = SMALL | {"layers": [2], "bootstrap": 40} | chosen
    wanted = pga.measure(folder, **given).table
    found = pga.compare(folder, other_folder, **given)
    assert found.table.z_a.equals(wanted.z) and found.resamples == min(
        20, 40 // chosen.get("per_text", 1)
    )
    assert pga.Comparison.load(found.save(tmp_path / "out")).changed == found.changed
    tracked = pga.track(folder.parent, revisions={folder.name: 1}, **given).table
    assert np.allclose(tracked.z_robust_low, wanted.z_robust_low)
    callback = pga.PGACallback(tokenizer=tiny_tokenizer(), **given)
    callback.on_train_begin(None, TrainerState(), None, model=tiny_model())
    assert np.allclose(callback.track.table.z_robust, wanted.z_robust, atol=0.01)


def test_a_track_tells_two_functions_of_one_name_apart(folder):
    given = SMALL | {"layers": [2], "min_tokens": 4}
    for where in (lambda token: " " in token, lambda token: " " not in token):
        tracked = pga.track(folder.parent, revisions={folder.name: 1}, where=where, **given)
        assert tracked.table.z.equals(pga.measure(folder, where=where, **given).table.z)
