"""What each release wrote opens whole: saved results, the cache and the paper's rows."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from recording import RELEASED, lay_out

import pga_nbdev as pga
from pga_nbdev.core.errors import ModelUnavailable
from pga_nbdev.models.cache import list_cache
from pga_nbdev.models.model import Model
from pga_nbdev.paper import scale
from pga_nbdev.reproduction.settings import Settings

FIRST, SECOND = RELEASED / "0.1.0", RELEASED / "0.1.0-statistics-2"
CONTEXTS = {"texts": "texts.txt", "n": 24, "min_tokens": 12, "max_tokens": 12}
OPTIONS = CONTEXTS | {"k": 4, "n_null": 5}


def saved_with(file):
    folders = sorted(found.parent for found in RELEASED.glob(f"*/runs/**/{file}"))
    assert folders
    return pytest.mark.parametrize(
        "saved", folders, ids=[each.relative_to(RELEASED).as_posix() for each in folders]
    )


def assert_holds(table, file):
    written = pd.read_csv(file)
    assert len(table) == len(written)
    numbers = written.select_dtypes(["number", "bool"])
    np.testing.assert_allclose(table[numbers.columns].astype(float), numbers.astype(float))
    assert set(written) <= set(table)


@pytest.fixture(params=[FIRST, SECOND], ids=lambda folder: folder.name)
def release(request, tmp_path, monkeypatch):
    """A copy of what a release wrote, as working folder and cache. No model may be loaded."""
    monkeypatch.chdir(lay_out(tmp_path))
    shutil.copytree(request.param, tmp_path, dirs_exist_ok=True)
    shutil.copy(FIRST / "settings.ini", tmp_path)
    monkeypatch.setattr(Model, "running", lambda *_, **__: pytest.fail("the model was loaded"))
    return request.param


@saved_with("layers.csv")
def test_a_profile_opens_whole(saved, tmp_path):
    profile = pga.load(saved)
    pd.testing.assert_frame_equal(profile.table, pd.read_csv(saved / "layers.csv"))
    draws = pd.read_csv(saved / "null.csv").drop(columns="layer")
    np.testing.assert_allclose(profile.null, draws.to_numpy(float))
    stored = json.loads((saved / "run.json").read_text("utf-8"))
    stored.pop("files", None)
    assert set(stored.pop("notes")) <= set(profile.notes)
    assert stored.items() <= ({"format_version": 1, "statistics": 2} | profile.run).items()
    assert "n = 24" in repr(profile) and len(profile.to_dict()["layers"]) == len(draws)
    if saved.name in ("bootstrap", "measure-intervals"):
        again = pga.load(profile.save(tmp_path / "again"))
        assert again.table.equals(profile.table) and again.run == profile.run


@saved_with("robustness.csv")
def test_a_diagnosis_opens_whole(saved):
    diagnosis = pga.Diagnosis.load(saved)
    for name in ("robustness", "causes", "components", "loadings", "bands", "behaviour"):
        assert_holds(getattr(diagnosis, name), saved / f"{name}.csv")
    assert diagnosis.explain() and "n = 24" in repr(diagnosis)
    if SECOND in saved.parents:
        assert_holds(diagnosis.attribution, saved / "attribution.csv")
        assert diagnosis.verdicts.verdict.equals(pd.read_csv(saved / "verdicts.csv").verdict)
        assert np.array_equal(diagnosis.directions[1], np.load(saved / "components_layer1.npy"))


@saved_with("comparison.csv")
def test_a_comparison_opens_whole(saved):
    comparison = pga.Comparison.load(saved)
    assert_holds(comparison.table, saved / "comparison.csv")
    assert_holds(comparison.b.table, saved / "b" / "layers.csv")
    assert comparison.paired == ("unpaired" not in saved.name)
    assert "n = 24" in repr(comparison) and r"\toprule" in comparison.to_latex()


@saved_with("track.csv")
def test_a_track_opens_whole(saved):
    track = pga.Track.load(saved)
    assert_holds(track.table, saved / "track.csv")
    assert len(track.summary()) == 2 and not track.failed and "n = 24" in repr(track)


@pytest.mark.parametrize(
    "name", ["ablate", "spectral", "lens", "mantel", "probe", "rsa", "intervene"]
)
def test_the_folder_of_a_table_is_known_for_what_it_is(name):
    """No function loads these. Taken for a profile, one is refused and does not crash."""
    with pytest.raises(pga.PGAError):
        pga.load(SECOND / "runs" / name)


def test_the_cache_serves_every_study(release, monkeypatch):
    assert {"first", "second"} <= {Path(name).name for name in list_cache().model}
    saved = pga.load("runs/compare/a")
    again = pga.measure("first", **OPTIONS, bootstrap=4)
    assert np.allclose(again.table[["rho", "z"]], saved.table[["rho", "z"]], atol=1e-3)
    assert all(again.run[key] == saved.run[key] for key in ("fingerprint", "text_hash"))
    compared = pga.compare("first", "second", **OPTIONS, bootstrap=4)
    assert np.allclose(
        compared.table.delta_z, pd.read_csv("runs/compare/comparison.csv").delta_z, atol=1e-3
    )
    if release == SECOND:
        site = pga.measure("first", **OPTIONS, site="mlp")
        assert np.allclose(site.table.z, pga.load("runs/measure-site").table.z, atol=1e-3)
        lens = pd.read_csv("runs/lens/lens.csv")
        assert np.allclose(pga.lens("first", **CONTEXTS)[lens.columns], lens, atol=1e-4)

    def out_of_reach(*_, **__):
        raise ModelUnavailable("Cannot get the weights.")

    # The Fisher control needs the model. Without it, all that the release gave is still there.
    monkeypatch.setattr(Model, "running", out_of_reach)
    diagnosis = pga.diagnose("first", **OPTIONS)
    behaviour = pd.read_csv(FIRST / "runs" / "diagnose" / "behaviour.csv")
    assert np.allclose(diagnosis.behaviour[behaviour.columns], behaviour, atol=1e-4)
    too_wide = ["k = 50", "k = 100", "k = 200"]  # d = 16
    assert list(diagnosis.left_out) == [*too_wide, "fisher readout", "mean pooling"]


@pytest.mark.parametrize("name", ["profiles", "corrections"])
def test_rows_open_whole_and_stay_finished(release, name):
    shutil.rmtree("cache")
    [experiment] = [each for each in scale.EXPERIMENTS if each.name == name]
    written = pd.read_csv(experiment.path(Path("reproduce")))
    assert np.array_equal(experiment.read(Path("reproduce")).z, written.z)
    assert written.model.nunique() == 2
    assert experiment.unfinished(Settings.load("tiny", "settings.ini"), Path("reproduce")) == []
