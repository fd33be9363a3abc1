"""Intervals that take whole texts, where a text gives several states."""

import numpy as np
import pytest

from pga_nbdev.core.errors import PGAError
from pga_nbdev.core.options import Options
from pga_nbdev.method.intervals import bootstrap, group_count, group_of, jackknife, resample
from pga_nbdev.method.score import Question, score, score_layers, summarise

rng = np.random.default_rng(0)
STATES = rng.normal(size=(1, 60, 24))
BASIS = np.eye(24)[:, :5]
OPTIONS = Options(k=5, n_null=5, bootstrap=20)
TEXT = np.arange(60) // 4


@pytest.mark.parametrize("rescore", [jackknife, bootstrap])
def test_one_row_a_text_changes_nothing_whatever_the_numbers(rescore):
    found = rescore(STATES, BASIS, OPTIONS, [0, 3], units=3 * rng.permutation(60))
    assert np.array_equal(found["z"], rescore(STATES, BASIS, OPTIONS, [0, 3])["z"])


def test_the_jackknife_leaves_out_whole_texts():
    assert group_count(60, OPTIONS, TEXT) == 15
    kept = group_of(15, 15, 0)[TEXT] != 2
    wanted = summarise(score_layers(STATES[:, kept], BASIS, OPTIONS)).z.item()
    assert jackknife(STATES, BASIS, OPTIONS, [2], units=TEXT)["z"].item() == pytest.approx(wanted)


def test_the_bootstrap_draws_whole_texts():
    counts = np.bincount(resample(15, 2), minlength=15).repeat(4)
    (wanted,) = score(STATES, [Question({0: BASIS}, OPTIONS, counts={0: counts})])
    found = bootstrap(STATES, BASIS, OPTIONS, [2], units=TEXT)["z"].item()
    assert found == pytest.approx(summarise(wanted).z.item())


@pytest.mark.parametrize("units", [np.zeros(60, int), np.arange(60) < 2])
def test_a_text_that_holds_nearly_all_rows_gives_no_interval(units):
    with pytest.raises(PGAError, match="too few" if len(set(units)) > 1 else "several different"):
        group_count(60, OPTIONS, units)


def test_an_index_past_the_groups_leaves_out_two():
    kept = ~np.isin(group_of(60, 20, 0), [19, 0])
    wanted = summarise(score_layers(STATES[:, kept], BASIS, OPTIONS)).z.item()
    assert jackknife(STATES, BASIS, OPTIONS, [39])["z"].item() == pytest.approx(wanted)
