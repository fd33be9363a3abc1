"""Several positions a text, means and positions by token, against plain transformers."""

import inspect
import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import passages, save_model, tiny_model, tiny_tokenizer
from scipy.spatial.distance import pdist
from scipy.stats import sem

import pga_nbdev as pga
from pga_nbdev.analyses.ablate import mean_intervals
from pga_nbdev.analyses.intervene import standard_error
from pga_nbdev.analyses.mantel import mantel_test
from pga_nbdev.core.options import Options
from pga_nbdev.studies.sample import Sample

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


@pytest.fixture
def several(folder):
    return pga.extract(folder, TEXTS, per_text=4, n=46, **SHORT)


def test_compare_and_the_fisher_readout_follow(folder, other_folder, several, tmp_path):
    scoring = {"k": 4, "n_null": 3, "n": 46, "per_text": 4, **SHORT}
    found = pga.compare(folder, other_folder, TEXTS, **scoring)
    np.testing.assert_allclose(found.a.table.z, pga.measure(several, k=4, n_null=3).table.z)
    smaller = save_model(tmp_path / "smaller", vocab=280)
    with pytest.raises(pga.PGAError, match="tokenizers differ, so per_text"):
        pga.compare(folder, smaller, TEXTS, **scoring)
    pga.compare(folder, smaller, TEXTS, **scoring | {"per_text": 1, "n": 20}, position="mean")
    whole = several.select(list(several.contexts.longest().values()))
    options = Options(k=4, readout="fisher", fisher_n=5)
    np.testing.assert_array_equal(*(Sample.of(x, options).bases() for x in (several, whole)))


def test_a_probe_cannot_learn_a_label_from_the_same_text(several):
    rng = np.random.default_rng(0)
    texts = several.text_index
    hidden = rng.normal(size=(4, 12, 32))[:, texts] + 0.01 * rng.normal(size=(4, 46, 32))
    table = pga.probe(replace(several, hidden=hidden), labels=texts % 2, folds=3)
    assert table.accuracy.mean() < 0.8  # rows dealt singly give 1


def test_labels_follow_their_texts_from_across_the_source(folder):
    table = pga.probe(folder, TEXTS, labels=["a"] * 20 + ["b"] * 20, per_text=4, n=80, **SHORT)
    counts = table.attrs["classes"]
    assert counts["a"] + counts["b"] == 80 and counts["a"] % 4 == 0 and min(counts.values()) > 20


def test_mantel_is_not_fooled_by_what_a_text_shares():
    rng = np.random.default_rng(0)
    texts = np.repeat(range(12), [4] * 9 + [2] * 3)
    found = []
    for _ in range(40):
        a, b = (pdist(rng.normal(size=(12, 30))[texts]) for _ in range(2))
        found.append([mantel_test(a, b, 99, texts=each)[1] for each in (texts, None)])
    whole, parted = (np.array(found) <= 0.05).mean(0)
    assert whole <= 0.15 and parted > 0.4


def test_copies_within_a_text_do_not_narrow_an_interval():
    draws = np.random.default_rng(0).lognormal(size=(30, 2))
    found = {"kl": draws, "agreement": draws > 1, "entropy_change": draws}
    copied = {name: values.repeat(4, axis=0) for name, values in found.items()}
    texts = np.repeat(range(30), 4)
    np.testing.assert_allclose(mean_intervals(copied, texts), mean_intervals(found))
    np.testing.assert_allclose(standard_error(draws, np.arange(30)), sem(draws))


def test_edits_take_whole_texts(several):
    once = several.select(range(3, 46, 4))
    thrice = once.select(np.repeat(range(11), 3))
    for call in (
        lambda states: pga.intervene(states, k=4),
        lambda states: pga.intervene(states, k=4, experiment="displacement", layers=[1]).query(
            "arm in ('target', 'decoy')"
        ),
        lambda states: pga.ablate(states, layer=1, components=1),
    ):
        ours, wanted = (call(states).select_dtypes("number") for states in (thrice, once))
        np.testing.assert_allclose(ours, wanted, atol=1e-3)


@pytest.mark.parametrize("name", ["lens", "intervene", "ablate"])
def test_a_mean_predicts_nothing(name, folder):
    own = {"layer": 1, "components": 1} if name == "ablate" else {}
    means = pga.extract(folder, IDS, position="mean", min_tokens=2)
    for source, options in (("never/loaded", {"position": "mean"}), (means, {})):
        with pytest.raises(pga.PGAError, match="mean over positions"):
            getattr(pga, name)(source, **own, **options)


def test_the_flags(folder, pga_command):
    flags = ["--per-text", "3", "--where", "words", "-n", "12", "--max-tokens", "32", "-k", "4"]
    status, printed, _ = pga_command("mantel", folder, *flags, "--format", "json")
    assert status == 0 and json.loads(printed)["settings"]["where"] == "words"
    assert {"tokenizer", "basis", "unembedding"} <= set(inspect.signature(pga.mantel).parameters)
