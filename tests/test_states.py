"""`States` is a value: fixed when it is made, and never mistaken for other states."""

import copy
import errno
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from helpers import SAMPLE, SMALL, VOCAB, save_model, tiny_model

import pga_nbdev as pga
from pga_nbdev.core.options import Options

IDS = np.random.default_rng(0).integers(2, VOCAB, (40, 10)).tolist()
SCORE = {"k": 6, "null": "analytic"}
EVEN = np.arange(40) % 2 == 0


def extract(model, **options):
    return pga.extract(model, IDS, min_tokens=1, **options)


def files_in(cache):
    return {path: path.stat().st_mtime_ns for path in cache.rglob("*")}


def damped(states):
    hidden = states.hidden.copy()
    hidden[..., :16] = 0
    return replace(states, hidden=hidden)


@pytest.fixture(scope="module")
def uncached(folder):
    return extract(folder, loss=True, sites=True, cache=False)


@pytest.mark.parametrize(
    "again",
    [
        lambda states: states,
        lambda states: states.select(EVEN),
        lambda states: copy.deepcopy(replace(states, subject=None)),
        lambda states: pickle.loads(pickle.dumps(replace(states, subject=None))),
    ],
)
def test_no_array_can_be_written_to(uncached, again):
    states = again(uncached)
    names = ("hidden", "prenorm", "last_token", "loss", "attn", "mlp", "unembedding")
    for array in (*(getattr(states, name) for name in names), states.head.gain):
        with pytest.raises(ValueError, match="read-only"):
            array[...] = 0
    assert not states.edited


@pytest.mark.parametrize(
    "give", [np.asarray, torch.from_numpy, lambda a: np.broadcast_to(a, a.shape)]
)
def test_a_callers_arrays_stay_theirs(uncached, give):
    hidden, unembedding = uncached.hidden.copy(), uncached.unembedding.copy()
    made = [
        pga.States.from_arrays(give(hidden), give(unembedding)),
        pga.States.from_arrays(give(hidden)).with_unembedding(give(unembedding)),
        replace(uncached, hidden=give(hidden)),
    ]
    borrowed = pga.States.from_arrays(hidden, unembedding, copy=False)
    assert np.shares_memory(borrowed.hidden, hidden)
    assert np.shares_memory(borrowed.unembedding, unembedding)
    hidden[...] = unembedding[...] = 0
    for states in made:
        assert np.array_equal(states.hidden, uncached.hidden)
        assert np.array_equal(states.unembedding, uncached.unembedding)


@pytest.mark.parametrize("edited_first", [True, False])
def test_edited_states_share_no_cache_entry_with_the_real_ones(folder, edited_first):
    real = extract(folder)
    both = [real, damped(real)]
    for states in both[::-1] if edited_first else both:
        found = pga.measure(states, **SCORE, bootstrap=4).table
        wanted = pga.measure(states.hidden, unembedding=real.unembedding, **SCORE, bootstrap=4)
        assert np.allclose(found.z_high, wanted.table.z_high, atol=1e-4)


@pytest.mark.parametrize("name", ["hidden", "prenorm", "attn", "mlp", "last_token", "loss"])
def test_an_edit_to_any_array_makes_other_states(folder, name):
    real = extract(folder, loss=True, sites=True)
    edited = replace(real, **{name: getattr(real, name) + 1})
    assert edited.edited and edited.select(EVEN).edited and "edited" in repr(edited)
    assert "were edited" in edited.record()["notes"][0] and real.same_weights(edited) is None
    assert not replace(real, **{name: getattr(real, name).copy()}).edited
    for states, first, wanted in ((real, 1, 1), (edited, 2, 2), (extract(folder), 3, 1)):
        found = states.derived("test", (), lambda first=first: {"value": np.array(first)})
        assert found["value"] == wanted


def test_the_model_does_not_run_for_edited_states(folder):
    real = extract(folder)
    other_ids = replace(real, contexts=replace(real.contexts, ids=IDS[::-1]))
    for states in (damped(real), damped(real).select(EVEN), other_ids):
        with pytest.raises(pga.PGAError, match="they were edited"):
            pga.measure(states, **SCORE, site="mlp")
        with pytest.raises(pga.PGAError, match="they were edited"):
            pga.intervene(states, k=6)


def test_the_model_does_not_run_for_another_models_states(folder, other_folder):
    states = replace(extract(folder), subject=extract(other_folder).subject)
    with pytest.raises(pga.PGAError, match="not those of"):
        states.with_sites()


def test_states_of_an_object_keep_the_weights_that_it_had():
    model = tiny_model("llama")
    before, twin = extract(model), extract(tiny_model("llama"))
    for weight in model.parameters():
        weight.data += 0.1 * torch.randn_like(weight)
    after = extract(model)
    assert before.record() == twin.record() != after.record()
    assert before.same_weights(twin) and before.same_weights(after) is False
    assert np.array_equal(before.embedding(), twin.embedding())
    assert np.array_equal(before.unembedding, twin.unembedding)


def test_the_smallest_change_to_any_weight_is_noticed(monkeypatch):
    monkeypatch.setattr("pga_nbdev.models.model._COPIED_NUMBERS", 0)
    model = tiny_model("llama")
    states = extract(model)
    for weight in model.parameters():
        last = weight.data.view(-1)[-1:]
        kept = last.clone()
        last.copy_(torch.nextafter(kept, kept + 1))
        for use in (states.embedding, states.with_sites, states.check_runnable):
            with pytest.raises(pga.PGAError, match="has changed"):
                use()
        last.copy_(kept)
    assert np.array_equal(states.embedding(), model.get_input_embeddings().weight.detach())


def test_a_change_that_is_no_weight_is_noticed():
    model = tiny_model("llama")
    states = extract(model)
    model.model.layers[0].mlp.register_forward_hook(lambda _, __, output: output + 1)
    with pytest.raises(pga.PGAError, match="has changed"):
        states.with_sites()


def test_states_of_a_folder_keep_the_weights_that_it_had(tmp_path):
    states, wanted = extract(save_model(tmp_path / "model")), extract(tiny_model())
    save_model(tmp_path / "model", seed=1)
    assert np.array_equal(states.unembedding, wanted.unembedding)
    assert np.array_equal(states.embedding(), wanted.embedding())
    with pytest.raises(pga.PGAError, match="changed while"), states.running():
        pass


@pytest.mark.parametrize(
    "rows",
    [
        list(range(0, 40, 2)),
        range(-40, 0, 2),
        slice(None, None, 2),
        np.flatnonzero(EVEN),
        iter(range(0, 40, 2)),
        pd.Index(range(0, 40, 2)),
        EVEN,
        list(EVEN),
        EVEN.tolist(),
        torch.from_numpy(EVEN),
        pd.Series(EVEN),
        pd.Series(EVEN, index=range(100, 140), dtype="boolean"),
    ],
)
def test_select_takes_rows_in_any_form(uncached, rows):
    chosen = uncached.select(rows)
    assert chosen.contexts.ids == IDS[::2] and chosen.text_index.tolist() == [*range(0, 40, 2)]
    for name in ("hidden", "attn", "mlp"):
        assert np.array_equal(getattr(chosen, name), getattr(uncached, name)[:, ::2])
    for name in ("prenorm", "last_token", "loss"):
        assert np.array_equal(getattr(chosen, name), getattr(uncached, name)[::2])


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        (EVEN[:30], "has 30 values"),
        (pd.Series(EVEN)[::-1], "not in order"),
        (pd.Series([*EVEN[1:], None], dtype="boolean"), "no gap"),
        ([0.5], "whole numbers"),
        ([[0, 1]], "one list"),
        ([40], "no row 40"),
        ([], "No context"),
        (np.zeros(40, bool), "No context"),
        (3, "not int"),
    ],
)
def test_select_refuses_what_it_would_have_to_guess(uncached, rows, cause):
    with pytest.raises(pga.PGAError, match=cause):
        uncached.select(rows)


def test_without_the_cache_nothing_is_written(folder, cache):
    states = pga.extract(folder, **SAMPLE)
    before = files_in(cache)
    for readout in ("raw", "embedding", "fisher"):
        pga.measure(states, k=6, n_null=5, bootstrap=4, readout=readout, site="mlp", cache=False)
    assert files_in(cache) == before
    pga.measure(states, k=6, n_null=5, bootstrap=4)
    assert files_in(cache) != before


def test_states_made_without_the_cache_stay_out_of_it(folder, cache):
    states = extract(folder, cache=False).with_options(Options(cache=True))
    pga.measure(states, **SCORE, readout="embedding", bootstrap=4)
    assert not cache.exists()


def test_a_read_only_cache_serves_every_score(folder, monkeypatch):
    wanted = pga.measure(folder, **SMALL, bootstrap=4, cache=False)
    pga.extract(folder, **SAMPLE)

    def refuse(*_, **__):
        raise OSError(errno.EROFS, "Read-only file system")

    monkeypatch.setattr("pathlib.Path.mkdir", refuse)
    assert np.allclose(pga.measure(folder, **SMALL, bootstrap=4).table.z_low, wanted.table.z_low)


def test_the_callers_token_ids_are_not_shared(folder):
    ids = copy.deepcopy(IDS)
    states = pga.extract(folder, ids, min_tokens=1)
    ids[0][-1] += 1
    assert states.contexts.ids == IDS


def test_an_edit_is_checked(uncached):
    for hidden, cause in (
        (uncached.hidden * np.nan, "not finite"),
        (uncached.hidden[:, :9], "select"),
    ):
        with pytest.raises(pga.PGAError, match=cause):
            replace(uncached, hidden=hidden)
