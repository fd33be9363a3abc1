"""How the paper's claims are graded, and that what we say of them follows from figures/."""

import re
import runpy
import shutil
from types import SimpleNamespace

import pandas as pd
import pytest
from helpers import ROOT
from sklearn.metrics import roc_auc_score

from pga_nbdev.reproduction.article import COMMITTED, Article
from pga_nbdev.reproduction.claims import STATUSES, beyond, headlines, judge, judge_all, published
from pga_nbdev.reproduction.gallery import gallery
from pga_nbdev.reproduction.sentences import SENTENCES

FIGURES = ROOT / "figures"
README = (ROOT / "README.md").read_text("utf-8")
SAMPLE = {"n": 1000, "max_tokens": 512, "precision": "float32", "texts": "web", "status": "ok"}
PYTHIA = "EleutherAI/pythia-"


def read(name):
    return pd.read_csv(FIGURES / f"{name}.csv")


def graded(out, claims):
    paths = [out / f"{source}.csv" for source in claims.source.unique()]
    return judge_all(claims, {path.stem: pd.read_csv(path) for path in paths if path.exists()})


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
        ({"model": "a b absent"}, [1, 2, 3, 4], ("partly", 2, 2, 1)),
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
        ("same length", {"max_tokens": [512, 512, 128, 128]}, "partly"),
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


def test_the_list_of_claims_is_well_formed():
    claims = published()
    assert set(claims.finding) - {""} == set(SENTENCES)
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
    article = Article("ci", "elsewhere", compute=False)
    article._markdown = shown.append
    article.check("All positive.", lambda rows: rows.z > 0, rows)
    article.check("Some positive.", lambda rows: (rows.z > 0).any(), rows)
    assert "does not hold" in shown[0] and shown[1] == "Some positive."
    with pytest.raises(AssertionError, match="All positive"):
        Article("cpu", COMMITTED, False).check("All positive.", lambda rows: rows.z > 0, rows)


def test_the_committed_verdicts_follow_from_the_committed_tables():
    claims = graded(FIGURES, published())
    assert claims.status.tolist() == read("claims").status.tolist(), "run `make paper`"
    assert claims.ours.tolist() == pytest.approx(read("claims").ours, abs=1e-4, nan_ok=True)
    for name, fresh in {"headlines": headlines(claims, FIGURES), "beyond": beyond(FIGURES)}.items():
        assert fresh.to_dict("list") == read(name).fillna("").to_dict("list"), "run `make paper`"
    findings = read("headlines")
    assert 10 <= len(findings) <= 16 and set(findings.status) <= set(STATUSES)
    assert (findings.ours.isna() == (findings.status == "not run")).all()


def test_every_number_in_the_readmes_findings_is_written_from_figures():
    script = runpy.run_path(str(ROOT / "scripts" / "notebooks.py"))
    assert script["with_findings"](README) == README, "run `make paper`"
    section = README.split("\n## What we find\n")[1].split("\n## ")[0]
    by_hand = section.split(script["START"])[0] + section.split(script["END"])[1]
    assert not re.search(r"\d", re.sub(r"\]\([^)]*\)", "", by_hand))
    assert all(sentence in section for sentence in read("headlines").sentence)


def test_the_readmes_main_numbers_by_another_route():
    """From the raw rows, with none of the code that writes the sentences."""
    rows = read("rows/profiles").query("0 < layer < last_layer")
    z = rows.set_index(["model", "layer"]).z
    troughs = [f"−{-z[PYTHIA + size].min():.0f}" for size in ("70m", "160m", "410m")]
    assert f"lowest z {troughs[0]}, {troughs[1]}" in README and troughs[2] in README
    probes = read("rows/probes").query(f"model == '{PYTHIA}1b'")
    assert f"depth at {probes.accuracy.corr(probes.layer, method='spearman'):.2f}" in README
    sizes = ("70m", "160m", "410m", "1b", "1.4b", "2.8b", "6.9b")
    suite = rows.loc[rows.model.isin([PYTHIA + size for size in sizes]), ["model", "layer", "z"]]
    both = suite.merge(read("rows/spectral").query("stage == 'after'"))
    assert f"AUC of {roc_auc_score(both.z < -3, -both.participation_ratio):.3f}" in README


@pytest.mark.parametrize("size", ["70m", "1b"])
def test_a_run_of_one_model_gets_headlines_that_name_no_other(tmp_path, size):
    for path in FIGURES.glob("*.csv"):
        if "model" in (table := pd.read_csv(path)):
            table[table.model == PYTHIA + size].to_csv(tmp_path / path.name, index=False)
    findings = headlines(graded(tmp_path, published().query("finding != ''")), tmp_path)
    said = " ".join([*findings.sentence, *findings.models, *beyond(tmp_path).sentence])
    assert set(re.findall(r"Pythia-\w+", said)) == {f"Pythia-{size.upper()}"}
    assert (
        findings.verdict[0] == "Holds on the models that we could run" and "nan" not in said.split()
    )


def test_the_gallery_shows_every_file_and_names_the_toy_model(tmp_path):
    shutil.copytree(FIGURES, tmp_path, dirs_exist_ok=True, ignore=shutil.ignore_patterns("rows"))
    shutil.copy(FIGURES / "fig1.png", tmp_path / "a_new_one.png")
    page = gallery(tmp_path, "cpu")
    files = [path for path in tmp_path.iterdir() if path.suffix in (".png", ".csv")]
    assert [path.name for path in files if f"({path.name})" not in page] == []
    sections = page.split("\n## ")
    assert sections[1].startswith("The paper's findings")
    toys = [section.split(".")[0] for section in sections if "**From a toy model" in section]
    assert toys == ["Figure 3", "Figure 4", "Table 3", "Table 4"]
