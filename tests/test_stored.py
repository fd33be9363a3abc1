"""Saved runs and rows: a rerun replaces only our files, and nothing cut or stale is accepted."""

import shutil
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import pandas as pd
import pytest
from helpers import ROOT, tiny_tokenizer

import pga_nbdev as pga
from pga_nbdev.paper.scale import PROFILES
from pga_nbdev.reproduction.article import Article
from pga_nbdev.reproduction.plan import choose_notebooks, experiments_of
from pga_nbdev.reproduction.rows import whole_rows
from pga_nbdev.reproduction.runner import reproduce
from pga_nbdev.reproduction.settings import Settings
from pga_nbdev.results.result import Profiles
from pga_nbdev.results.store import save_result

RELEASE = ROOT / "tests" / "released" / "0.1.0"
RUN = ["layers.csv", "null.csv", "profile.pdf", "profile.png", "run.json"]
HERE = Path("reproduce")


@pytest.fixture(scope="module")
def profile():
    return pga.load(RELEASE / "runs" / "bootstrap")


@pytest.fixture(scope="module")
def files(profile):
    return profile.files()


def listing(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*"))


def test_a_rerun_removes_only_what_we_wrote_and_nobody_edited(files, tmp_path):
    parts = {f"{side}/{name}": content for side in "ab" for name, content in files.items()}
    shared = {"new.csv": "1\n", "edited.csv": "2\n"}
    out = save_result(tmp_path / "out", parts | shared, "profiles")
    (out / "edited.csv").write_text("3\n")
    (out / "b" / "mine.txt").write_text("mine")
    save_result(out / "alone", files, "profile")
    shutil.copytree(out / "a", out / "copied")
    again = {f"a/{name}": content for name, content in files.items()} | {"newer.csv": "1\n"}
    save_result(out, again, "profiles")
    runs = [f"{home}/{name}" for home in ("a", "alone", "copied") for name in RUN]
    others = ["a", "alone", "b", "b/mine.txt", "copied", "edited.csv", "newer.csv"]
    assert listing(out) == sorted(runs + others)
    with pytest.raises(pga.PGAError, match=r"edited\.csv is not from an earlier result"):
        save_result(out, again | {"edited.csv": "4\n"}, "profiles")
    assert (out / "edited.csv").read_text() == "3\n"


def test_a_result_in_several_folders_is_written_whole_or_not_at_all(files, tmp_path):
    (tmp_path / "b").write_text("in the way")
    parts = {f"{side}/{name}": content for side in "ab" for name, content in files.items()}
    with pytest.raises(pga.PGAError, match="Cannot write"):
        save_result(tmp_path, parts, "comparison")
    assert [path.name for path in tmp_path.rglob("*") if path.is_file()] == ["b"]


def test_no_two_models_share_a_sub_folder(profile, tmp_path):
    names = ["a b", "A_b", "profile.png"]
    Profiles([replace(profile, run=profile.run | {"model": name}) for name in names]).save(tmp_path)
    assert sorted(pga.load(path.parent).name for path in tmp_path.glob("*/run.json")) == sorted(
        names
    )


@pytest.mark.parametrize("released", [True, False])
def test_a_cut_table_is_refused(released, files, tmp_path):
    out = (
        shutil.copytree(RELEASE / "runs/bootstrap", tmp_path / "a")
        if released
        else save_result(tmp_path, files, "profile")
    )
    whole = {name: (out / name).read_bytes() for name in RUN[:2]}
    damages = [
        {name: content[:end]} for name, content in whole.items() for end in (0, 9, 200, -20, -2)
    ]
    damages.append(
        {name: b"".join(content.splitlines(True)[:-1]) for name, content in whole.items()}
    )
    for damage in damages:
        for name, content in (whole | damage).items():
            (out / name).write_bytes(content)
        with pytest.raises(pga.PGAError, match="damaged"):
            pga.load(out)
    assert len(pga.load(save_result(out, files, "profile")).table) == 3


@pytest.fixture
def settings(tmp_path, monkeypatch):
    """Works in a copy of what the release wrote, and gives its profile with changes."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))
    monkeypatch.setenv("PGA_CACHE", str(tmp_path / "release" / "cache"))
    return lambda **changes: Settings.load("tiny", "settings.ini", changes)


def unfinished(settings):
    return [job.label for job in PROFILES.unfinished(settings, HERE)]


@pytest.mark.parametrize("released", [True, False])
def test_cut_rows_are_computed_again(released, settings):
    path = PROFILES.path(HERE)
    if not released:
        path.unlink()
        PROFILES.update(settings(), HERE)
    whole = path.read_bytes()
    wanted = PROFILES.read(HERE).z
    for content in (
        b"",
        whole[:30],
        whole[:-2],
        whole[:-80],
        b"".join(whole.splitlines(True)[:-1]),
    ):
        path.write_bytes(content)
        assert unfinished(settings()) == ["first", "second"][len(content) > 30 :]
    with (
        patch("pga_nbdev.reproduction.article.committed_folder", return_value=HERE.resolve()),
        pytest.raises(pga.PGAError, match="cut short"),
    ):
        Article().rows(PROFILES)
    PROFILES.update(settings(), HERE)
    assert unfinished(settings()) == [] and PROFILES.read(HERE).z.tolist() == pytest.approx(
        wanted.tolist(), abs=1e-3
    )


def test_rows_follow_the_tokenizer(settings):
    PROFILES.update(settings(seed="1"), HERE)
    Path("first", "README.md").write_text("Not the tokenizer")
    tiny_tokenizer(280).save_pretrained("second")
    assert unfinished(settings(seed="1")) == ["second"]


def test_rows_from_other_settings_are_never_shown(settings):
    def shown(models=(), **changes):
        return (
            Article(
                {"profile": "tiny", "file": "settings.ini", "overrides": changes, "models": models},
                HERE,
            )
            .rows(PROFILES)
            .model.unique()
            .tolist()
        )

    Path("settings.ini").write_text(
        (text := Path("settings.ini").read_text()).replace("first second", "first")
    )
    assert shown() == ["first", "second"] and shown(ccr="2") == ["first"]
    assert set(pd.read_csv(PROFILES.path(HERE)).model) == {"first"}
    Path("settings.ini").write_text(text)
    assert shown(["second"], k="3") == ["second"] and unfinished(settings(ccr="2")) == ["second"]


def test_the_committed_rows_are_whole_and_follow_their_profile():
    analyses = {analysis.name: analysis for analysis in experiments_of(choose_notebooks())}
    for path in ROOT.glob("figures/rows/*.csv"):
        analysis = analyses[path.stem]
        rows, cut = whole_rows(path)
        assert not cut and analysis.outdated(rows, Settings.load("cpu")) == [], analysis.name


def test_reproduce_keeps_a_readme_that_is_not_its_own(tmp_path):
    (tmp_path / "README.md").write_text("# My project")
    with pytest.raises(pga.PGAError, match="not from an earlier run"):
        reproduce("ci", only=["question"], out=tmp_path)
