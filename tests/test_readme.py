"""The README's findings are written by hand. Here each is held to figures/."""

import re

import pandas as pd
import pytest
from helpers import ROOT

README = (ROOT / "README.md").read_text("utf-8")
FINDINGS = README.split("\n## What we find\n")[1].split("\n## ")[0]
PROSE = " ".join(FINDINGS.split())
ROWS = [line.strip("| ").split(" | ") for line in FINDINGS.splitlines() if line.startswith("| [")]
KEYS = ["masking", "detour", "restored", "specific", "width", "probes", "training"]
TABLE = dict(zip(KEYS, ROWS, strict=True))
PYTHIA = "EleutherAI/pythia-"
SMALL = [PYTHIA + size for size in ("70m", "160m", "410m")]


def read(name):
    return pd.read_csv(ROOT / "figures" / f"{name}.csv")


def by_model(name):
    return read(name).set_index("model")


def numbers(text):
    return [float(found) for found in re.findall(r"-?\d+(?:\.\d+)?", text.replace("−", "-"))]


def masked_narrow_models():
    narrow = by_model("width").query("control == 'fixed k' and width <= 1024")
    return narrow.masked_by_both > 0


def test_it_can_be_read_in_a_few_minutes():
    assert len(README.split()) <= 900


@pytest.mark.parametrize("key", KEYS)
def test_a_row_has_the_verdict_the_coverage_and_the_article_of_its_finding(key):
    claim, _, _, verdict, coverage = TABLE[key]
    finding = read("headlines").set_index("key").loc[key]
    assert (verdict, coverage) == (finding.verdict, finding.coverage)
    assert claim.endswith(f"(nbs/paper/{finding.notebook}.ipynb)")


def test_the_numbers_of_the_table():
    paper, ours = ({key: numbers(row[cell]) for key, row in TABLE.items()} for cell in (1, 2))
    peaks = by_model("table2").loc[SMALL]
    assert (peaks.peak_layer == peaks.last_layer).all()
    for key, column in (("masking", "min_z"), ("detour", "peak_z")):
        assert paper[key] == peaks[f"paper_{column}"].round().tolist()
        assert ours[key] == peaks[column].round().tolist()
    embedding = by_model("embedding_summary").loc[[PYTHIA + "410m", PYTHIA + "1b"]]
    assert ours["specific"] == embedding.mean_abs_z_embedding.round(1).tolist()
    assert paper["specific"] == embedding.paper_mean_abs_z_embedding.tolist()
    assert ours["width"] == [masked_narrow_models().sum(), len(masked_narrow_models())]
    probe = by_model("fig5_summary").loc[PYTHIA + "1b"]
    assert paper["probes"] + ours["probes"] == [probe.paper_rho_z, round(probe.rho_z, 2)]


def test_the_two_sentences_of_verdict():
    both = read("table7").dropna(subset=["z", "paper_z"])
    assert f"at {both.z.corr(both.paper_z):.3f} over {len(both)} published layers" in PROSE
    masked = by_model("table2").masked_layers
    assert masked[SMALL].all() and masked[PYTHIA + "1b"] == 0
    assert not masked_narrow_models()["openai-community/gpt2"]


def test_the_new_results():
    fit = read("gap_accuracy").query("layers == 'every layer' and formula == 'predicted'").iloc[0]
    assert f"r = {fit.r:.2f} in {fit.model.split()[0]} held-out models" in PROSE
    doubled = by_model("band_scaled").query("factor == 2").loc["openai-community/gpt2"]
    assert len(doubled) == 3 and doubled.eval("z < -3 and z_robust < -2").all()
    pooled = read("pooling_effects").query("of == 'pooled'")
    assert pooled.model.tolist() == SMALL[:2] and (pooled.z_low > 0).all()
    smol = by_model("common").loc["HuggingFaceTB/SmolLM2-360M"].query("0 < layer < last_layer")
    assert (smol.z < -3).any() and (smol.z_robust[smol.z < -3] > 0).all()
