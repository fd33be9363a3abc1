"""A result replaces only one of its own kind, whichever release saved it, and never an input."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import FLAGS, ROOT

import pga_nbdev as pga
from pga_nbdev.results.result import Profiles, Table
from pga_nbdev.results.store import check_folder, save_result

FIRST = ROOT / "tests" / "released" / "0.1.0" / "runs"
SECOND = ROOT / "tests" / "released" / "0.1.0-statistics-2" / "runs"
SAVED = {
    FIRST / "bootstrap": "profile",
    FIRST / "several": "profiles",
    FIRST / "diagnose": "diagnosis",
    FIRST / "compare": "comparison",
    SECOND / "measure-intervals": "profile",
    SECOND / "measure-several": "profiles",
    SECOND / "diagnose-masked": "diagnosis",
    SECOND / "compare": "comparison",
    SECOND / "track": "track",
    SECOND / "ablate": "ablation",
    SECOND / "lens": "lens",
    SECOND / "spectral": "spectral",
}


def name_of(source):
    return f"{source.parents[1].name}-{source.name}"


def contents(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}


@pytest.fixture(scope="module")
def results():
    profile = pga.load(FIRST / "bootstrap")
    found = [
        profile,
        Profiles([replace(profile, run=profile.run | {"model": name}) for name in ("x", "y")]),
        pga.Diagnosis.load(FIRST / "diagnose"),
        pga.Comparison.load(FIRST / "compare"),
        pga.Track.load(SECOND / "track"),
    ]
    for study in ("ablation", "lens", "spectral"):
        found.append(Table(pd.DataFrame({"layer": [0]}), {"format_version": 1, "study": study}))
    return {result.kind: result for result in found}


@pytest.fixture(scope="module")
def files(results):
    return {kind: result.files() for kind, result in results.items()}


def refuses_all_but(own, out, files, message):
    before = contents(out.parent)
    for kind in set(files) - {own}:
        with pytest.raises(pga.PGAError, match=message):
            check_folder(out, kind)
        with pytest.raises(pga.PGAError, match=message):
            save_result(out, files[kind], kind)
    assert contents(out.parent) == before


@pytest.mark.parametrize("source", SAVED, ids=name_of)
def test_a_result_gives_way_only_to_its_own_kind(source, files, tmp_path):
    out, own = shutil.copytree(source, tmp_path / "out"), SAVED[source]
    shutil.copytree(FIRST / "bootstrap", out / "kept")
    (out / "mine.csv").write_text("My own table")
    theirs = {name for name in contents(out) if name.startswith(("kept/", "mine"))}
    for _ in ("as the release saved it", "as we save it"):
        refuses_all_but(own, out, files, f"out holds [^,]*{own}")
        check_folder(out, own)
        assert set(contents(save_result(out, files[own], own))) == {*files[own], *theirs}


@pytest.mark.parametrize(
    "source", [path for path in SAVED if SAVED[path] in ("profiles", "comparison")], ids=name_of
)
def test_a_part_of_a_result_is_never_replaced_alone(source, files, tmp_path, monkeypatch):
    part = min(shutil.copytree(source, tmp_path / "out").glob("*/run.json")).parent
    refuses_all_but(None, part, files, f"is part of [^,]*{SAVED[source]}")
    monkeypatch.chdir(part)
    with pytest.raises(pga.PGAError, match="is part of"):
        check_folder(".", "profile")
    alone = shutil.copytree(part, tmp_path / "elsewhere" / part.name)
    save_result(alone, files["profile"], "profile")


@pytest.mark.parametrize("held", ["profile", "diagnosis", "comparison"])
@pytest.mark.parametrize(("kind", "part"), [("comparison", "b"), ("profiles", "y")])
def test_a_result_in_a_sub_folder_that_we_need_is_kept(held, kind, part, files, tmp_path):
    save_result(tmp_path / part, files[held], held)
    before = contents(tmp_path)
    with pytest.raises(pga.PGAError, match=f"{part} holds a {held}"):
        check_folder(tmp_path, kind, models=["me/x", "me/y"])
    with pytest.raises(pga.PGAError, match=f"{part} holds a {held}"):
        save_result(tmp_path, files[kind], kind)
    assert contents(tmp_path) == before


def test_another_kind_may_have_a_sub_folder_of_its_own(results, files, tmp_path):
    save_result(tmp_path, files["diagnosis"], "diagnosis")
    with pytest.raises(pga.PGAError, match="holds a diagnosis, which an ablation may not"):
        results["ablation"].save(tmp_path)
    results["ablation"].save(tmp_path / "ablation")
    save_result(tmp_path, files["diagnosis"], "diagnosis")
    assert set(contents(tmp_path / "ablation")) == {"ablation.csv", "run.json"}


def test_a_diagnosis_keeps_the_file_that_was_its_basis(tmp_path):
    out = shutil.copytree(SECOND / "diagnose-masked", tmp_path / "out")
    before = contents(out)
    basis = np.load(min(out.glob("*.npy")))
    states = np.random.default_rng(0).normal(size=(3, 30, len(basis)))
    with pytest.raises(pga.PGAError, match=r"npy is an input"):
        pga.diagnose(states, basis=basis, n_null=5).save(out)
    assert contents(out) == before


@pytest.mark.parametrize(
    ("command", "message"),
    [
        (["ablate", "--layer", 1], "holds a diagnosis"),
        (["measure"], "holds a diagnosis"),
        (["diagnose"], "is an input"),
    ],
)
def test_a_command_is_refused_before_any_work(
    command, message, folder, pga_command, passes, tmp_path
):
    out = shutil.copytree(SECOND / "diagnose-masked", tmp_path / "out")
    before = contents(out)
    flags = [*FLAGS[:6], "--basis", min(out.glob("*.npy")), "--out", out]
    status, printed, error = pga_command(*command, folder, *flags)
    assert (status, printed, passes) == (2, "", []) and message in error
    assert contents(out) == before
