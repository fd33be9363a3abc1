"""Probes: no leak between folds, no slip between labels and texts, and one class for one label."""

import itertools
import json

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLE, passages
from pandas.testing import assert_frame_equal

import pga_nbdev as pga

LAST_TOKEN = {"min_tokens": 6, "layers": "0"}


def marked(labels):
    """Different texts, each of which ends in its label: layer 0 alone gives it away."""
    texts = [" ".join(text.split()) for text in passages(len(labels))]
    return [
        f"{i} {text[:30]} {'xy'[y]}" for i, (text, y) in enumerate(zip(texts, labels, strict=True))
    ]


@pytest.fixture
def coins():
    return np.random.default_rng(0).integers(0, 2, 60).tolist()


def test_copies_of_a_context_do_not_teach_the_probe_their_label(folder, coins):
    ids = np.random.default_rng(1).integers(3, 100, (40, 12)).tolist()
    states = pga.extract(folder, ids * 4, min_tokens=1)
    rounded = states.hidden * np.random.default_rng(2).normal(1, 1e-6, states.hidden.shape)
    for source in (states, states.hidden, rounded):
        assert pga.probe(source, labels=coins[:40] * 4).accuracy.max() < 0.75


def test_rows_that_are_equal_in_one_layer_only_are_not_copies(coins):
    hidden = np.random.default_rng(0).normal(size=(2, 60, 4))
    hidden[0] = np.eye(4)[coins]
    assert pga.probe(hidden, labels=coins).accuracy[0] == 1


def test_labels_follow_their_texts_past_blank_and_short_ones(pga_command, folder, tmp_path, coins):
    texts = marked(coins)
    texts[2], texts[7] = "", "x"
    (tmp_path / "texts.txt").write_text("\n".join(texts) + "\n\n")
    sample = LAST_TOKEN | {"n": 40}
    table = pga.probe(folder, texts, labels=coins, **sample)
    assert table.accuracy.item() == 1 and 0.5 <= table.baseline.item() < 0.7
    for source in (tmp_path / "texts.txt", iter(texts)):
        assert_frame_equal(pga.probe(folder, source, labels=coins, **sample), table)
    for source in (texts, tmp_path / "texts.txt", iter(texts), itertools.cycle(texts)):
        with pytest.raises(pga.PGAError, match=r"59 labels and (6.|more) texts"):
            pga.probe(folder, source, labels=coins[1:], **sample)

    frame = pd.DataFrame({"text": texts, "kind": coins})
    for source in (frame, iter(frame.to_dict("records"))):
        assert_frame_equal(pga.probe(folder, source, labels="kind", **sample), table)
    frame.to_csv(tmp_path / "texts.csv")
    flags = ["--texts", tmp_path / "texts.csv", "-n", 40, "--min-tokens", 6, "--format", "json"]
    printed = json.loads(pga_command("probe", folder, *flags, "--labels", "kind")[1])
    assert printed["rows"][0]["accuracy"] == 1 and printed["classes"] == table.attrs["classes"]
    assert "both by number" in pga_command("probe", folder, *flags, "--labels", "3")[2]
    assert "topic" in pga_command("probe", folder, *flags, "--labels", "topic")[2]


def test_labels_follow_the_rows_of_states(folder, coins):
    states = pga.extract(folder, marked(coins), min_tokens=6)
    rows = np.random.default_rng(0).permutation(60)
    labels = [coins[row] for row in rows]
    labels[3] = labels[9] = None
    table = pga.probe(states.select(rows), labels=labels, layers="0")
    assert table.accuracy.item() == 1 and sum(table.attrs["classes"].values()) == 58
    with pytest.raises(pga.PGAError, match="60 labels for 50 rows"):
        pga.probe(states.select(range(50)), labels=coins)


def test_labels_follow_states_that_distinct_thins_out(folder):
    ids = [[i + 3, 5, 3 + i // 2] for i in range(60)]
    labels = ["abcc"[i % 4] if i % 2 == 0 else "dropped" for i in range(60)]
    table = pga.probe(pga.extract(folder, ids, min_tokens=1), labels=labels, distinct=True)
    assert table.attrs["classes"] == {"a": 15, "c": 15}


@pytest.mark.parametrize(
    ("spellings", "names"),
    [
        ([(0, 0.0, "0", False), (1.0, 1, " 1.00", np.True_)], ["0", "1"]),
        ([("Neg", "neg", "NEG ", "neg"), ("pos", "Pos", "POS", "pos")], ["Neg", "pos"]),
        ([(-1, -1.0, "-1", -1), (1, "+1", 1, 1)], ["-1", "1"]),
    ],
)
def test_one_label_is_one_class_however_it_is_spelt(spellings, names, caplog):
    hidden = np.random.default_rng(0).normal(size=(1, 40, 4))
    hidden[0, 1::2, 0] += 10
    table = pga.probe(hidden, labels=[spellings[i % 2][i // 10] for i in range(40)])
    assert table.accuracy.item() == 1 and table.attrs["classes"] == dict.fromkeys(names, 20)
    assert f"The classes are {names[0]} (20), {names[1]} (20)." in caplog.text


def test_minus_one_in_a_class_label_column_is_no_label(folder, coins, caplog):
    datasets = pytest.importorskip("datasets")
    labels = [-1 if i % 5 == 0 else y for i, y in enumerate(coins)]
    data = datasets.Dataset.from_dict({"text": marked(coins), "label": labels})
    data = data.cast_column("label", datasets.ClassLabel(names=["fine", "bad"]))
    table = pga.probe(folder, data, labels="label", **LAST_TOKEN)
    assert table.accuracy.item() == 1 and list(table.attrs["classes"]) == ["bad", "fine"]
    assert "no label were skipped: 12." in caplog.text


def test_a_sorted_source_is_drawn_from_as_a_whole(folder):
    labels = [0] * 100 + [1] * 100
    found = [
        pga.probe(folder, marked(labels), labels=labels, n=50, seed=seed, **LAST_TOKEN).attrs
        for seed in (0, 0, 1, 2)
    ]
    assert all(min(each["classes"].values()) >= 15 for each in found)
    assert found[0] == found[1] and any(each != found[0] for each in found)


def test_an_endless_stream_is_read_so_far(folder, caplog):
    records = ({"text": f"number {i} {'xy'[i % 2]}", "y": i % 2} for i in itertools.count())
    assert pga.probe(folder, records, labels="y", n=30, **LAST_TOKEN).accuracy.item() == 1
    assert "first 200,000 texts" in caplog.text


@pytest.mark.parametrize(
    ("labels", "cause"),
    [
        ([0, 1] * 19, "38 labels"),
        ([0] * 38 + [1] * 2, "'1' has 2"),
        ([[0, 1]] * 40, "not one word or number"),
        ([None] * 40, "has a label"),
        ("topic", "no columns"),
        (3, "must be a list"),
    ],
)
def test_labels_that_cannot_be_probed_are_refused(folder, labels, cause):
    with pytest.raises(pga.PGAError, match=cause):
        pga.probe(pga.extract(folder, **SAMPLE), labels=labels)
