"""The closed form of the gap, the picture that a diagnosis draws from it, and its report."""

from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pytest

import pga_nbdev as pga
from pga_nbdev.method.correction import correct
from pga_nbdev.method.gap import component_pulls, gap_terms

SCORE = {"k": 6, "null": "analytic", "n_null": 10}
READ = np.arange(32) < 6
HEAD = np.random.default_rng(1).normal(size=(200, 32)) * np.where(READ, 5, 1)


def diagnosis(depth, masked=()):
    """Layer 0 is constant. The masked layers have three strong axes outside the readout."""
    states = np.random.default_rng(0).normal(size=(depth + 1, 60, 32)) * np.where(READ, 1.6, 1)
    states[0] = 1
    states[list(masked), :, -3:] *= [12, 9, 7]
    return pga.diagnose(states, HEAD, **SCORE)


@pytest.fixture(scope="module")
def planted():
    return diagnosis(3, masked=[2])


@pytest.mark.parametrize("n, width", [(300, 20), (40, 90)])
def test_the_terms_pair_by_pair(n, width):
    rng = np.random.default_rng(0)
    states = rng.normal(size=(n, width)) + 2 * rng.normal(size=(n // 2, width))[np.arange(n) % 15]
    x = correct(states)
    basis = np.linalg.qr(rng.normal(size=(width, 8))).Q
    (found,) = gap_terms(x, [basis]).itertuples()
    x /= np.linalg.norm(x, axis=1, keepdims=True)
    y = x @ basis
    rows = (x, y, y / np.linalg.norm(y, axis=1, keepdims=True))
    c, p, q = ((each @ each.T)[np.triu_indices(n, 1)] for each in rows)
    noise, tail = 1 / 8 - 1 / width, np.mean(c * c) - np.pi / 2 * np.abs(c).mean() ** 2
    assert tail > 0
    cq, cc, qq = (np.mean(product) - tail for product in (c * q, c * c, q * q))
    assert found.predicted == pytest.approx(cq / (cc * qq) ** 0.5 - (1 + noise / cc) ** -0.5)
    rho = c @ p / np.sqrt((c @ c) * (p @ p))
    assert found.from_covariance == pytest.approx(rho - (1 + noise / np.mean(c * c)) ** -0.5)
    assert found.lift == pytest.approx(c @ p / (c @ c) / (y**2).sum(1).mean())


def test_a_cluster_that_the_readout_misses_has_a_finite_gap():
    states = np.random.default_rng(0).normal(size=(200, 200))
    states[:30, -1] += 60
    assert -1 < gap_terms(correct(states, 0), [np.eye(200)[:, :80]]).predicted.item() < 0


def test_few_contexts_give_few_components():
    corrected = correct(np.random.default_rng(0).normal(size=(8, 50)), 2)
    pulls = component_pulls(corrected, np.eye(50)[:, :5], 2)
    assert pulls.component.tolist() == [3, 4, 5, 6, 7] and pulls.share.sum() == pytest.approx(1)


def test_the_pulls_are_of_the_components_that_the_diagnosis_names(planted):
    both = planted.components.merge(planted.pulls, on=["layer", "component"])
    assert both.component.tolist() == [2, 3] and np.allclose(both.overlap_x, both.overlap_y)
    assert planted.terms.layer.tolist() == [1, 2, 3]


def test_the_picture_marks_the_planted_components(planted):
    high, low = planted.plot_why()
    assert high.get_title("left").startswith("Layer 1: aligned")
    assert low.get_title("left").startswith("Layer 2: masked")
    assert [text.get_text() for text in low.texts] == ["2", "3"]
    assert len(planted.plot_why(3)) == 1
    assert low.get_title("left") in [ax.get_title("left") for ax in planted.plot().figure.axes]
    for layers in ([0], [9], []):
        with pytest.raises(pga.PGAError, match=r"were scored: \[1, 2, 3\]"):
            planted.plot_why(layers)
    plt.close("all")


def test_bands_cover_every_layer(planted):
    first = planted.bands.query("first == 1")
    assert first.layer.tolist() == [0, 1, 2, 3]
    assert np.allclose(first.z, planted.profile.table.z, equal_nan=True)


def test_the_picture_is_saved_and_drawn_again(planted, tmp_path):
    loaded = pga.Diagnosis.load(planted.save(tmp_path))
    assert loaded.files()["why.png"] == (tmp_path / "why.png").read_bytes()
    planted.pulls.query("layer < 3").to_csv(tmp_path / "pulls.csv", index=False)
    with pytest.raises(pga.PGAError, match="do not belong together"):
        pga.Diagnosis.load(tmp_path)


def test_a_diagnosis_without_pulls_keeps_its_other_pictures(tmp_path):
    saved = min(Path(__file__).with_name("released").rglob("robustness.csv")).parent
    old = pga.Diagnosis.load(saved)
    with pytest.raises(pga.PGAError, match="Run diagnose again"):
        old.plot_why()
    assert "z of" in old.plot().get_title("left")
    assert pga.Diagnosis.load(old.save(tmp_path)).terms.empty
    assert not (tmp_path / "why.png").exists()
    plt.close("all")


INSPECT = """() => {
  const all = (selector) => [...document.querySelectorAll(selector)];
  all("details").forEach((fold) => (fold.open = true));
  all(".scroll").forEach((box) => (box.scrollLeft = 9999));
  const seen = (cell) => cell.getBoundingClientRect().left >= 0
    && cell.getBoundingClientRect().right <= innerWidth;
  return {
    width: document.documentElement.scrollWidth,
    scrolls: all(".grid").some((grid) => grid.parentElement.scrollLeft > 0),
    ends_in_view: all(".grid tr > :first-child, .grid tr > :last-child").every(seen),
    scales: all("picture img").map((picture) => picture.width / picture.naturalWidth),
  };
}"""


@pytest.mark.parametrize("depth, masked", [(24, [21, 22]), (3, [])], ids=["deep", "unmasked"])
def test_the_report_on_a_phone(depth, masked):
    browser = pytest.importorskip("website.browser")
    if not (program := browser.find_browser()):
        pytest.skip("There is no Chrome or Chromium.")
    found = diagnosis(depth, masked)
    assert found.profile.masked == masked
    named = replace(found.profile, run=found.profile.run | {"model": "a_long_name" * 8})
    with browser.sync_playwright() as playwright:
        chromium = playwright.chromium.launch(executable_path=program)
        tab = chromium.new_page(viewport={"width": 375, "height": 800})
        tab.set_content(replace(found, profile=named).files()["report.html"])
        page, text = tab.evaluate(INSPECT), tab.inner_text("body")
    assert page["width"] == 375 and page["ends_in_view"] and page["scrolls"] == (depth > 3)
    assert len(page["scales"]) == 2 and min(page["scales"]) > 0.5  # else the labels are too small
    assert ("No layer is masked." in text) == ("Why is z below" not in text) == (not masked)
