"""`compare` on two kinds of text."""

import json
import runpy

import numpy as np
import pandas as pd
import pytest
from helpers import FLAGS, ROOT, SAMPLE, SMALL, passages
from scipy.stats import t as student
from scipy.stats import ttest_ind_from_stats

import pga_nbdev as pga

QUICK = SMALL | {"bootstrap": 5}


@pytest.fixture(scope="module")
def plain():
    return passages(40)


@pytest.fixture(scope="module")
def shouted():
    return [text.upper() for text in passages(90)[40:]]


def test_each_side_is_what_measure_gives_and_the_interval_is_welchs(folder, plain, shouted):
    found = pga.compare(folder, texts=plain, texts_b=shouted, **QUICK)
    a, b = (pga.measure(folder, texts, **QUICK).table for texts in (plain, shouted))
    assert not found.paired and np.allclose(found.table.delta_z, b.z - a.z)
    # At the interval's end, Welch's test on G = 5 values with those standard errors has p = 0.05.
    spread = [(side.z_high - side.z) / student.ppf(0.975, 4) * 5**0.5 for side in (a, b)]
    test = ttest_ind_from_stats(
        a.z + found.table.delta_z_low, spread[0], 5, b.z, spread[1], 5, equal_var=False
    )
    assert np.allclose(test.pvalue, 0.05)
    assert not any(word in note for note in found.notes for word in ("weights", "length", "both"))


def test_b_may_be_left_out_or_be_a(pga_command, folder, other_folder, plain, shouted, tmp_path):
    pd.DataFrame({"text": plain, "loud": shouted[:40]}).to_csv(file := tmp_path / "both.csv")
    (tmp_path / "loud.json").write_text(json.dumps(shouted))
    flags = [*FLAGS, "--bootstrap", 5, "--texts", file, "--format", "json"]
    loud = ["--texts-b", tmp_path / "loud.json"]
    alone, twice, by_column, other = (
        json.loads(pga_command("compare", folder, *more, *flags)[1])
        for more in (loud, [folder, *loud], ["--column-b", "loud"], [other_folder, *loud])
    )
    assert alone["layers"] == twice["layers"] == by_column["layers"] != other["layers"]
    assert (alone["a"]["texts"], alone["b"]["texts"]) == ("both.csv", "loud.json")
    assert any("Both the models and the texts" in note for note in other["notes"])
    status, _, error = pga_command("compare", folder, *flags)
    assert status == 2 and "--texts-b" in error


def test_n_is_equal_and_unlike_lengths_and_shared_texts_are_noted(folder, plain):
    options = {"min_tokens": 4, "max_tokens": 30, "k": 6, "n_null": 10, "bootstrap": 4}
    short = [text[:20] for text in passages(70)[40:]]
    found = pga.compare(folder, texts=plain, texts_b=[plain[0], *short], **options)
    assert found.a.run["n"] == found.b.run["n"] == 31
    assert all(words in " ".join(found.notes) for words in ("differ in length", "in both samples"))
    distinct = pga.compare(folder, texts=plain, texts_b=short, distinct=True, **options)
    assert distinct.a.run["n"] == distinct.b.run["n"] < 30


def test_the_second_source_is_checked_before_the_model_runs(folder, plain, passes):
    with pytest.raises(pga.PGAError, match="That leaves 30, and n is 40"):
        pga.compare(folder, texts=plain, texts_b=plain[:30], **QUICK)
    assert passes == []


def test_states_of_other_texts_need_saying_so(folder, plain, shouted):
    a = pga.extract(folder, plain, **SAMPLE)
    b = pga.extract(folder, shouted, **SAMPLE | {"n": 50})
    with pytest.raises(pga.PGAError, match="paired=False"):
        pga.compare(a, b, k=6)
    found = pga.compare(a, b, paired=False, k=6, n_null=10, bootstrap=5)
    wanted = pga.compare(folder, texts=plain, texts_b=shouted, **QUICK)
    assert np.allclose(found.table, wanted.table) and "first 40 of 50" in " ".join(found.notes)


def test_a_generation_prompt_is_for_the_side_with_the_chats(folder, plain):
    chats = ([{"role": "user", "content": text[:20]}] for text in passages(80)[40:])
    options = QUICK | {"min_tokens": 4, "max_tokens": 40, "generation_prompt": True}
    found = pga.compare(folder, texts=plain, texts_b=chats, **options)
    prompts = [side.run["settings"]["generation_prompt"] for side in (found.a, found.b)]
    assert prompts == [False, True] and found.b.run["n"] == 40


@pytest.mark.slow
def test_the_intervals_of_independent_samples_cover():
    simulate = runpy.run_path(str(ROOT / "benchmarks" / "calibration.py"))["difference_rates"]
    rates = simulate("bright", "dark", 60, "analytic", runs=30)
    assert min(rates["z"], rates["gap"]) >= 0.87
