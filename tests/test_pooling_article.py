"""The five versions of one sample, and their effects, against plain calls."""

import numpy as np
import pytest

import pga_nbdev as pga
from pga_nbdev.paper.pooling import POOLING, POOLING_EFFECTS, _versions
from pga_nbdev.reproduction.jobs import Job
from pga_nbdev.reproduction.settings import Settings


@pytest.fixture
def job(folder, tmp_path):
    words = ["the", "cat", "sat", "on", "a", "mat", "and", "it", "was", "warm"]
    rng = np.random.default_rng(0)
    lines = [" ".join(rng.choice(words, size)) for size in (10, 80, 80) * 10]
    (file := tmp_path / "texts.txt").write_text("\n".join(lines))
    own = {"models": folder, "n": 30, "min_tokens": 8, "max_tokens": 60, "window": 8, "groups": 3}
    overrides = {f"pooling.{key}": str(value) for key, value in own.items()}
    settings = Settings.load("ci", overrides=overrides | {"texts": str(file), "k": "4"})
    return Job(settings, "pooling", str(folder))


def test_each_version_changes_one_thing(job):
    ids = {name: sample.states.contexts.ids for name, sample in _versions(job).items()}
    whole = [len(context) < 60 for context in ids["mixed"]]
    assert whole == [True, False, False] * 10
    for ends, mixed, cut in zip(whole, ids["mixed"], ids["cut"], strict=True):
        assert cut == (mixed[:-2] if ends else mixed)
    for name in ("mixed", "cut"):
        for long, short in zip(ids[name], ids[f"{name}, short"], strict=True):
            assert short[-8:] == long[-8:] and len(short) <= 9
    assert ids["pooled"] == ids["mixed, short"]


def test_the_effect_of_pooling_is_that_of_plain_calls(job, folder):
    short = _versions(job)["pooled"].states.contexts.ids
    same = {"k": 4, "null": "analytic", "n_null": job.options.n_null, "min_tokens": 2}
    mean, last = (pga.measure(folder, short, position=at, **same).table for at in ("mean", "last"))
    rows = POOLING.compute(job).query("contexts == 'pooled'")
    assert rows.z.tolist() == pytest.approx(mean.z.tolist(), abs=1e-3)
    blocks = mean.layer.max()
    late = mean.layer.between(min(blocks // 2 + 1, blocks - 1), blocks - 1)
    effect = POOLING_EFFECTS.compute(job).set_index("of").loc["pooling"]
    for score in ("z", "z_robust"):
        assert effect[score] == pytest.approx((mean[score] - last[score])[late].mean(), abs=1e-3)
        assert effect[f"{score}_low"] < effect[score] < effect[f"{score}_high"]
