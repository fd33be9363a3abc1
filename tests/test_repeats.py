"""Copies of a text are one unit, and lists and labels are read as they were meant."""

import numpy as np
import pandas as pd
import pytest
from helpers import passages, tiny_tokenizer

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.studies.measure import rescored
from pga_nbdev.studies.sample import open_sample
from pga_nbdev.texts.contexts import choose_contexts
from pga_nbdev.texts.sources import read_texts

SHORT = {"min_tokens": 6, "max_tokens": 40}


def test_copies_cut_at_other_places_are_one_unit_and_teach_a_probe_nothing(folder):
    texts = np.random.default_rng(1).integers(3, 300, (30, 40)).tolist() * 8
    for _ in ("computed", "cached"):
        states = pga.extract(folder, texts, position="random", min_tokens=37)
        assert states.units.tolist() == [*range(30)] * 8
    assert states.select([31, 2, 61]).units.tolist() == [31, 2, 31]
    assert pga.probe(states, labels=[0, 1] * 120).accuracy.max() < 0.8


def test_copies_in_a_file_are_known_from_the_cache(folder, tmp_path):
    (path := tmp_path / "texts.txt").write_text("\n".join([f"{i} is a number" for i in "abc"] * 3))
    for _ in ("computed", "cached"):
        states = pga.extract(folder, path, n=9, position="random", min_tokens=1)
        assert states.units.tolist() == [0, 1, 2] * 3


def test_texts_that_only_open_alike_are_units_of_their_own():
    texts = [[5] * 7 + [i] for i in range(3)]
    (contexts,) = choose_contexts(texts, [None], Options(per_text=4, min_tokens=1))
    assert contexts.units().tolist() == contexts.text_index


def test_copies_leave_the_jackknife_together_on_both_sides_of_a_pair():
    rng = np.random.default_rng(0)
    given = {"unembedding": rng.normal(size=(50, 16)), "k": 4, "n_null": 10, "bootstrap": 20}
    copied = np.tile(rng.normal(size=(1, 15, 16)), (1, 4, 1))
    assert pga.measure(copied, **given).run["intervals"] == "jackknife over 15 groups"
    a, b = (open_sample(x, "builtin", given) for x in (copied, rng.normal(size=(1, 60, 16))))
    assert b.units.tolist() == [*range(60)]
    paired = b.paired_with(a).varied(bootstrap=15)
    assert paired.units.tolist() == a.paired_with(b).units.tolist() == [*range(15)] * 4
    assert not np.allclose(rescored(paired, 15)["z"], rescored(b.varied(bootstrap=15), 15)["z"])


def test_an_interval_needs_several_texts(folder):
    with pytest.raises(pga.PGAError, match="several different texts"):
        pga.measure(folder, passages(1), per_text=20, k=4, n_null=5, bootstrap=5, **SHORT)


@pytest.fixture
def frame():
    return pd.DataFrame({"text": [f"Text {i} is not too short" for i in range(30)]}).assign(
        y=[0, 1, -1] * 10
    )


def test_shuffled_texts_do_not_slip_against_their_labels(folder, frame):
    texts = frame.sample(frac=1, random_state=0).text
    with pytest.raises(pga.PGAError, match=r"different orders.*loc.*to_numpy"):
        pga.probe(folder, texts, labels=frame.y, **SHORT)
    assert len(pga.probe(folder, texts, labels=frame.y.loc[texts.index], **SHORT))


def test_a_class_label_column_has_no_class_minus_one(folder, frame):
    datasets = pytest.importorskip("datasets", minversion="4")
    data = datasets.Dataset.from_pandas(frame).cast_column("y", datasets.ClassLabel(names=[*"ab"]))
    assert pga.probe(folder, data, labels=data["y"], **SHORT).attrs["classes"] == {"a": 10, "b": 10}


def test_na_is_no_label_among_numbers_and_ambiguous_among_words(folder, frame, tmp_path):
    frame.assign(y=[0, 1, "NA"] * 10, z=["EU", "AS", "NA"] * 10).to_csv(path := tmp_path / "a.csv")
    assert pga.probe(folder, path, labels="y", **SHORT).attrs["classes"] == {"0": 10, "1": 10}
    with pytest.raises(pga.PGAError, match="'NA' could be a class"):
        pga.probe(folder, path, labels="z", **SHORT)
    assert pga.probe(folder, path, labels=["EU", "NA"] * 15, **SHORT).attrs["classes"]["NA"] == 15


@pytest.mark.parametrize("cell", ["0 42 85", "(0, 42, 85)", "0,42,85"])
def test_ids_without_brackets(tmp_path, cell):
    table = pd.DataFrame({"input_ids": [cell], "attention_mask": ["0 1 1"]})
    table.to_csv(tmp_path / "ids.csv")
    assert list(read_texts(tmp_path / "ids.csv")) == [[42, 85]]
    assert list(read_texts(table.input_ids)) == [[0, 42, 85]]
    assert list(read_texts([cell])) == [cell]


def test_lists_written_as_strings():
    chat = [{"role": "user", "content": "Hello"}]
    assert list(read_texts(pd.Series([str(chat)]))) == [chat]
    assert list(read_texts(["[0, 42]"])) == [[0, 42]]
    assert list(read_texts(["See", "[1]"])) == ["See", "[1]"]
    with pytest.raises(pga.PGAError, match="cut short"):
        list(read_texts(["[0 1 ... 9]"]))


def test_documents_reach_the_template(monkeypatch):
    tokenizer = tiny_tokenizer()
    monkeypatch.setattr(tokenizer, "chat_template", "{{ documents[0].text }}")
    record = {"messages": [{"role": "user", "content": "Hi"}], "documents": [{"text": "A page"}]}
    (contexts,) = choose_contexts([record], [tokenizer], Options(min_tokens=1))
    assert tokenizer.decode(contexts.ids[0]) == "A page"


def test_a_utf8_mark_under_another_encoding_and_a_linked_folder(tmp_path):
    (folder := tmp_path / "texts").mkdir()
    (folder / "a.txt").write_text("Café", "utf-8-sig")
    with pytest.raises(pga.PGAError, match="mark of UTF-8"):
        list(read_texts(folder, encoding="cp1252"))
    (folder / "more").symlink_to(folder)
    notes = []
    assert list(read_texts(folder, None, "utf-8", notes)) == ["Café"]
    assert notes == ["These files were not read (link to a folder): more."]
