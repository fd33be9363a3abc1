"""Several positions a text, means and positions by token, against plain transformers."""

import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import passages, tiny_model, tiny_tokenizer

import pga_nbdev as pga

TEXTS = passages(40)
SHORT = {"min_tokens": 8, "max_tokens": 32}
IDS = [np.random.default_rng(n).integers(10, 200, n).tolist() for n in (32, 29, 30, 5, 20)]


def plain(model, ids):
    """(L + 1, positions, d), without those of a learnt prompt."""
    with torch.no_grad():
        layers = model(input_ids=torch.tensor([ids]), output_hidden_states=True).hidden_states
    return torch.stack(layers)[:, 0, -len(ids) :].numpy()


def assert_plain(states, model, pick=lambda layers: layers[:, -1]):
    wanted = np.stack([pick(plain(model, ids)) for ids in states.contexts.ids], axis=1)
    np.testing.assert_allclose(states.hidden, wanted, atol=2e-4)


def assert_sites_add_up(states):
    total = states.hidden[0] + states.attn.sum(0) + states.mlp.sum(0)
    np.testing.assert_allclose(total, states.prenorm, atol=1e-4)


def test_several_positions_come_from_one_pass(folder, passes):
    states = pga.extract(folder, IDS, per_text=4, min_tokens=2, sites=True)
    lengths = [20, 24, 28, 32, 18, 22, 26, 29, 19, 23, 27, 30, 3, 4, 5, 13, 15, 18, 20]
    assert list(map(len, states.contexts.ids)) == lengths
    assert np.bincount(states.text_index).tolist() == [4, 4, 4, 3, 4]
    assert states.last_token.tolist() == [ids[-1] for ids in states.contexts.ids]
    assert sorted(passes) == sorted(ids for ids in IDS if len(ids) > 8)
    assert_plain(states, tiny_model())
    assert_sites_add_up(states)
    pga.extract(folder, IDS, min_tokens=2)
    assert len(passes) == 4


def test_n_counts_states(folder):
    states = pga.extract(folder, TEXTS, per_text=4, n=10, **SHORT)
    assert states.text_index.tolist() == [0] * 4 + [1] * 4 + [2] * 2
    with pytest.raises(pga.PGAError, match="leaves 160 positions, and n is 200"):
        pga.extract(folder, TEXTS, per_text=4, n=200, **SHORT)


def test_the_loss_is_one_per_text_and_a_prefix_keeps_its_own(folder):
    several = pga.extract(folder, IDS, per_text=4, n=17, min_tokens=2, loss=True)
    one = pga.extract(folder, IDS, min_tokens=2, loss=True, cache=False)
    np.testing.assert_allclose(several.loss, one.loss[several.text_index], rtol=1e-5)
    assert several.mean_loss() == pytest.approx(one.mean_loss(), rel=1e-5)
    prefix = torch.tensor([IDS[0][:20]])
    cached = pga.extract(folder, prefix.tolist(), min_tokens=2, loss=True)
    own = tiny_model()(prefix, labels=prefix).loss.item()
    assert cached.loss[0] == pytest.approx(own, rel=1e-4)


def adapted(kind):
    if kind == "longrope":
        rope = {"rope_type": "longrope", "short_factor": [1.0] * 4, "rope_theta": 1e3}
        rope |= {"long_factor": [2.0, 3.0, 9.0, 30.0], "original_max_position_embeddings": 24}
        sizes = {"max_position_embeddings": 96, "original_max_position_embeddings": 24}
        return tiny_model("phi3", rope_parameters=rope, **sizes)
    peft = pytest.importorskip("peft")
    config = peft.PromptTuningConfig(task_type="CAUSAL_LM", num_virtual_tokens=3)
    if kind == "activated":
        config = peft.LoraConfig(
            task_type="CAUSAL_LM",
            target_modules=["dense"],
            init_lora_weights=False,
            alora_invocation_tokens=[7],
        )
    return peft.get_peft_model(tiny_model(), config).eval()


@pytest.mark.parametrize("kind", ["longrope", "activated", "prompt"])
def test_a_pass_is_shared_only_where_later_tokens_change_nothing(kind, passes):
    model = adapted(kind)
    ids = [[*IDS[0][:10], 7, *IDS[0][11:29], 7, 11, 12], IDS[1]]
    assert_plain(pga.extract(model, ids, per_text=4, min_tokens=2), model)
    assert len(passes) == (2 if kind == "prompt" else 8)
    means = pga.extract(model, ids, position="mean", min_tokens=2)
    assert_plain(means, model, lambda layers: layers[:, 1:].mean(1))


@pytest.mark.parametrize("live", [False, True])
def test_means_have_rows_of_their_own(folder, live):
    model = tiny_model()
    source, ids = model if live else folder, [IDS[0][:12], *IDS]
    means = pga.extract(source, ids, position="mean", min_tokens=2)
    last = pga.extract(source, ids, min_tokens=2)
    assert_plain(means, model, lambda layers: layers[:, 1:].mean(1))
    assert_plain(last, model)
    assert_sites_add_up(means.with_sites())
    pooled = pga.extract(source, ids, per_text=3, min_tokens=2).pooled()
    np.testing.assert_allclose(pooled.hidden, means.hidden, atol=1e-4)
    assert pga.measure(pooled, k=4, n_null=3).run["settings"]["position"] == "mean"
    with pytest.raises(pga.PGAError, match="come without it"):
        pga.States.from_arrays(last.hidden).pooled()


def test_where_filters_then_spaces_then_thins(folder):
    tokenizer = tiny_tokenizer()
    texts = ["a b c d e f g h i j k l, m; n, o p! q", "no marks at all in this one", "so, it ends"]

    def endings(**options):
        states = pga.extract(folder, texts, min_tokens=2, **options)
        return [tokenizer.decode(token) for token in states.last_token], states.contexts.notes

    found, notes = endings(where="punctuation", n=2)
    assert found == ["!", ","] and "passes --where were skipped: 1" in notes[0]
    assert endings(where="punctuation", per_text=2, n=2)[0] == [";", "!"]
    assert endings(where="punctuation", per_text=4, n=4, distinct=True)[0] == [",", ";", "!"]
    assert all(text.strip().isalpha() for text in endings(where="words", per_text=5)[0])


def test_each_choice_of_positions_is_remembered_apart(folder, tmp_path):
    file = tmp_path / "texts.jsonl"
    file.write_text("\n".join(map(json.dumps, TEXTS)))
    choices = [{}, {"per_text": 3}, {"where": "words"}, {"where": "punctuation"}]
    choices += [{"where": lambda text, letter=letter: letter in text} for letter in "et"]
    for choice in choices:
        profile = pga.measure(folder, file, n=12, k=4, n_null=3, **SHORT, **choice)
        fresh = pga.measure(folder, TEXTS, n=12, k=4, n_null=3, cache=False, **SHORT, **choice)
        np.testing.assert_allclose(profile.table.rho, fresh.table.rho, atol=1e-3)
    assert json.loads(json.dumps(profile.run))["settings"]["where"] == "function <lambda>"
    code = (
        "import sys, pga_nbdev as pga\n"
        "pga.extract(*sys.argv[1:], n=12, per_text=3, min_tokens=8, max_tokens=32)\n"
        "assert not {'torch', 'transformers'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code, folder, file], check=True)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"per_text": 2, "position": 5}, "per_text and position = 5"),
        ({"per_text": 2, "position": "mean"}, "per_text and position = mean"),
        ({"where": "words", "position": "random"}, "where and position = random"),
        ({"distinct": True, "position": "mean"}, "distinct"),
        ({"where": "verbs"}, "where must be"),
        ({"per_text": 0}, "per_text must be"),
    ],
)
def test_what_has_no_meaning_is_refused(options, cause):
    with pytest.raises(pga.PGAError, match=cause):
        pga.measure("never/loaded", **options)
