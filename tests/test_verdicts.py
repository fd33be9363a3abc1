"""How the paper's claims are graded, and that what we say of them follows from figures/."""

import re
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import ROOT

from pga_nbdev.reproduction.article import Article
from pga_nbdev.reproduction.claims import DATA, grade, headlines, judge, published
from pga_nbdev.reproduction.gallery import gallery

FIGURES = ROOT / "figures"
SAMPLE = {"n": 1000, "max_tokens": 512, "precision": "float32", "texts": "web", "status": "ok"}
PYTHIA = "EleutherAI/pythia-"


def read(name):
    return pd.read_csv(FIGURES / f"{name}.csv")


def claim(**changes):
    fields = dict.fromkeys(published().columns, "")
    fields |= {"paper": 0, "rule": ">", "model": "a b", "column": "z", "reduce": "min"}
    return SimpleNamespace(**fields | {"each": "model", "comparable": "natural texts"} | changes)


def layers(z, **changes):
    return pd.DataFrame({"model": list("aabb"), "layer": [1, 2, 1, 2], "z": z} | SAMPLE | changes)


@pytest.mark.parametrize(
    ("changes", "z", "expected"),
    [
        ({}, [1, 2, 3, 4], ("reproduced", 2, 2, 1)),
        ({}, [9, 9, 9, -1], ("partly", 1, 2, -1)),
        ({}, [9, -2, 9, -1], ("differs", 0, 2, -2)),
        ({"each": "model layer"}, [9, -2, 9, -1], ("partly", 2, 4, -2)),
        ({"model": "a b absent"}, [1, 2, 3, 4], ("reproduced", 2, 2, 1)),
        ({"rule": "within", "tolerance": "1"}, [-5, -5, 4, 4], ("differs", 0, 2, -5)),
    ],
)
def test_a_claim_is_graded_on_each_case(changes, z, expected):
    row = judge(claim(**changes), layers(z))
    assert (row["status"], row["held"], row["cases"], row["ours"]) == expected


@pytest.mark.parametrize(
    ("comparable", "sample", "status"),
    [
        ("natural texts", {"max_tokens": 128}, "reproduced"),
        ("same length", {"max_tokens": 128}, "not comparable"),
        ("same length", {"max_tokens": [512, 512, 128, 128]}, "reproduced"),
        ("natural texts", {"texts": "builtin (model-generated)"}, "not comparable"),
        ("natural texts", {"texts": "user-generated-posts.txt"}, "reproduced"),
        ("always", {"texts": "builtin (model-generated)"}, "reproduced"),
        ("never", {}, "not comparable"),
    ],
)
def test_a_claim_says_what_sample_can_decide_it(comparable, sample, status):
    row = judge(claim(comparable=comparable), layers(1, **sample))
    assert row["status"] == status
    assert ("128 tokens" in row["note"]) == (sample.get("max_tokens") == 128)


def test_what_was_not_run_lowers_the_coverage_and_not_the_status():
    short = layers(1, max_tokens=[512, 512, 128, 128])
    row = judge(claim(model="a b absent", comparable="same length"), short)
    assert (row["status"], row["coverage"]) == ("reproduced", "1 of 3 models")


def test_a_claim_is_graded_on_z_and_says_where_z_robust_parts_from_it():
    row = judge(claim(), layers([1, 2, 3, 4], z_robust=[1, 1, 2, -5]))
    assert (row["status"], row["ours"], row["robust"]) == ("reproduced", 1, -5)
    assert "By z_robust it fails in b." in row["note"]
    row = judge(claim(), layers([1, 2, 3, 4], z_robust=[1, 1, None, None]))
    assert "By z_robust, measured on a, it holds." in row["note"]


def test_the_list_of_claims_is_well_formed():
    claims = published()
    assert set(claims.finding) - {""} == set(pd.read_csv(DATA / "findings.csv").key)
    assert set(claims.comparable) <= {"always", "natural texts", "same length", "never"}
    assert ((claims.rule == "within") == (claims.tolerance != "")).all()
    assert not claims.duplicated(["section", "claim"]).any()
    leaning = (claims.claim + claims.note).str.contains(
        r"(?:next|previous) row|^The same|: the same"
    )
    assert not leaning.any()


def test_a_false_conclusion_fails_only_the_committed_notebooks():
    rows = layers([1, 2, 3, -4])
    shown = []
    article = Article("ci", "elsewhere")
    article._markdown = shown.append
    article.check("All positive.", lambda rows: rows.z > 0, rows)
    article.check("Some positive.", lambda rows: (rows.z > 0).any(), rows)
    assert "does not hold" in shown[0] and shown[1] == "Some positive."
    with pytest.raises(AssertionError, match="All positive"):
        Article("cpu", ROOT / "figures").check("All positive.", lambda rows: rows.z > 0, rows)


def test_the_committed_verdicts_follow_from_the_committed_tables():
    claims = grade(FIGURES, published())
    assert claims.status.tolist() == read("claims").status.tolist(), "run `make paper`"
    assert claims.ours.tolist() == pytest.approx(read("claims").ours, abs=1e-4, nan_ok=True)
    assert headlines(FIGURES).to_dict("list") == read("headlines").fillna("").to_dict("list")


def test_no_claim_goes_ungraded_for_a_table_or_column_that_was_renamed():
    for (source, column), _ in published().groupby(["source", "column"]):
        assert column in read(source), (source, column)


@pytest.mark.parametrize("row", list(read("headlines").itertuples()), ids=lambda row: row.key)
def test_a_findings_article_shows_its_verdict(row):
    text = (ROOT / "nbs/paper" / f"{row.notebook}.ipynb").read_text("utf-8")
    shown = f"**{row.verdict}.** The paper ({row.section}): *{row.finding}.*"
    assert shown + (f" Tried on {row.coverage}" if pd.notna(row.models) else "") in text


@pytest.mark.parametrize(
    ("masked_layers", "verdict"),
    [([3, 0], "Holds"), ([0, 0], "Holds in part"), ([0, 3], "Does not hold")],
)
def test_another_run_gets_the_verdict_of_its_own_rows(tmp_path, masked_layers, verdict):
    rows = {"model": [PYTHIA + "70m", PYTHIA + "1b"], "masked_layers": masked_layers}
    pd.DataFrame(rows | SAMPLE).to_csv(tmp_path / "table2.csv")
    findings = headlines(tmp_path).set_index("key")
    assert (
        findings.verdict["masking"] == verdict and findings.coverage["masking"] == "2 of 7 models"
    )
    assert set(findings.verdict.drop("masking")) == {"Not run"}


def test_the_gallery_shows_every_file_and_names_the_toy_model(tmp_path):
    shutil.copytree(FIGURES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("rows"))
    shutil.copy(FIGURES / "fig1.png", tmp_path / "a_new_one.png")
    (tmp_path / "notebooks").mkdir()
    (tmp_path / "notebooks/71_scale.ipynb").touch()
    page = gallery(tmp_path, "cpu")
    files = [path for path in tmp_path.iterdir() if path.suffix in (".png", ".csv")]
    assert [path.name for path in files if f"({path.name})" not in page] == []
    assert set(re.findall(r"\(([^()]*\.ipynb)\)", page)) == {"notebooks/71_scale.ipynb"}
    sections = page.split("\n## ")
    assert sections[1].startswith("The paper's findings")
    toys = [section.split(".")[0] for section in sections if "**From a toy model" in section]
    assert toys == ["Figure 3", "Figure 4", "Table 3", "Table 4"]


def test_each_entry_of_the_gallery_has_its_words_and_the_article_that_makes_it():
    entries = pd.read_csv(DATA / "gallery.csv", keep_default_na=False)
    sections = (FIGURES / "README.md").read_text("utf-8").split("\n## ")[2:]
    assert [section.split("\n")[0] for section in sections] == entries.title.tolist()
    for entry, section in zip(entries.itertuples(), sections, strict=True):
        assert entry.caption and section.count("![") == bool(entry.alt), entry.name
        article = (ROOT / "nbs/paper" / f"{entry.notebook}.ipynb").read_text("utf-8")
        assert f'\\"{entry.name}' in article and f"/{entry.notebook}.ipynb)" in section, entry.name
