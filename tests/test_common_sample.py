"""The common sample: its texts, its stamp, and rows that agree with `measure`."""

import pandas as pd
import pytest

import pga_nbdev as pga
from pga_nbdev.paper.common import COMMON, PARTS, THRESHOLDS, _moves, _spreads
from pga_nbdev.reproduction.jobs import Job, long_texts
from pga_nbdev.reproduction.settings import Settings

SIZES = {"texts": "builtin", "n": "60", "min_tokens": "12", "max_tokens": "12", "per_text": "2"}


def tiny(folder, **changes):
    lists = {"common.models": str(folder), "robust.models": str(folder), "robust.parts": "2"}
    groups = {f"{group}.{key}": SIZES[key] for group in ("common", "robust") for key in SIZES}
    return Settings.load("ci", overrides={"k": "4", "n_null": "5"} | lists | groups | changes)


def test_long_texts_keep_their_numbers(tmp_path):
    (file := tmp_path / "texts.txt").write_text("a b\na b c\nd\nd e f g\nh i j\n")
    assert long_texts(str(file), 2, words=2) == ["", "a b c", "", "d e f g"]
    with pytest.raises(pga.PGAError, match=r"needs 4 texts of more than 2 words, and .* has 3"):
        long_texts(str(file), 4, words=2)


def test_the_rows_are_those_of_measure(folder, tmp_path):
    for experiment in (COMMON, PARTS, THRESHOLDS):
        experiment.update(tiny(folder), tmp_path)
        assert not experiment.unfinished(tiny(folder), tmp_path)
    states = Job(tiny(folder), "common", str(folder)).states()
    assert pd.Series(states.text_index).value_counts().tolist() == [2] * 30
    second = states.select(states.text_index % 2 == 1)
    for rows, profile in (
        (COMMON.read(tmp_path).query("control == 'fixed k'"), pga.measure(states, k=4, n_null=5)),
        (PARTS.read(tmp_path).query("part == 1"), pga.measure(second, null="analytic", n_null=5)),
        (
            THRESHOLDS.read(tmp_path).query("times == 5 and share == 0.05"),
            pga.measure(states, null="analytic", n_null=5),
        ),
    ):
        for column in ("z", "z_robust"):
            assert rows[column].tolist() == pytest.approx(profile.table[column].tolist(), abs=1e-3)
    for count in ("1", "3"):
        other = tiny(folder, **{"common.per_text": count})
        assert COMMON.outdated(COMMON.read(tmp_path), other) == [str(folder)]


def test_spreads_and_moves_of_planted_rows():
    parts = {"layer": [1, 1, 2, 2], "z": [0, 4, 1, 1], "z_robust": [0, 2, 5, 5]}
    found = _spreads(pd.DataFrame(parts).assign(model="a", outliers=[0, 3, 0, 0]))
    assert found.with_outliers.tolist() == [True, False]
    assert (found.spread_z**2).tolist() == pytest.approx([8, 0])
    assert (found.spread_z_robust**2).tolist() == pytest.approx([2, 0])
    tried = {"times": [3, 5, 10], "z_robust": [-2.5, -2.2, -1.0], "outliers": [9, 4, 0]}
    found = _moves(pd.DataFrame(tried).assign(model="a", layer=1, z=-5, share=0.05))
    assert found.changed.tolist() == [0, 0, 1]
    assert found.moved.tolist() == pytest.approx([0.3, 0, 1.2])
