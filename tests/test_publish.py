"""From a result to a paper: plots, LaTeX, the method's sentence, loading, and the report."""

import html
import re
import shutil
import subprocess
import sys
from dataclasses import fields, replace

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from helpers import FLAGS, ROOT

import pga_nbdev as pga
from pga_nbdev.core.options import Options
from pga_nbdev.diagnosis.report import render_report
from pga_nbdev.results.store import save_result

RUNS = ROOT / "tests" / "released" / "0.1.0" / "runs"
AWKWARD = r"my_model 50% & $x$ #1 {a} ~^ \input{b} <c>|d--e"
TOKENS = ["\n", " the", "=", "'=", "NA", "null", "007", "", 'a"b,\r']


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def arrays():
    """Four layers. The third has three strong directions outside the readout."""
    rng = np.random.default_rng(0)
    read = np.arange(32) < 6
    states = rng.normal(size=(4, 100, 32)) * np.where(read, 1.6, 1)
    states[2, :, -3:] *= [12, 9, 7]
    return states, {"unembedding": rng.normal(size=(200, 32)) * np.where(read, 5, 1), "k": 6}


@pytest.fixture(scope="module")
def profile(arrays):
    """With the record that a model's run has."""
    found = pga.measure(arrays[0], **arrays[1], n_null=20, bootstrap=5)
    return changed(found, model="me/mine", texts="prose.txt", precision="float32")


@pytest.fixture(scope="module")
def diagnosis(arrays):
    """With the tables that take a model made up."""
    found = pga.diagnose(arrays[0], **arrays[1], n_null=20)
    place = {"layer": 2, "component": 2}
    loadings = pd.DataFrame(place | {"kind": "last token", "text": TOKENS, "share": 0.01})
    loadings = loadings.assign(contexts=3, text_index=pd.array([None] * len(TOKENS), "Int64"))
    loadings.loc[0, "share"] = 0.6
    writers = {"writer": ["embedding", "attn", "mlp"], "block": [0, 1, 1]}
    shares = [
        pd.DataFrame(place | {"component": number} | writers | {"share": [-1e-4, 0.2, 0.8001]})
        for number in (2, 3)
    ]
    return replace(
        found,
        loadings=loadings,
        attribution=pd.concat(shares, ignore_index=True),
        components=found.components.assign(rho_entropy=[0.7, -1e-5]),
    )


@pytest.fixture(scope="module")
def saved(diagnosis, tmp_path_factory):
    return diagnosis.save(tmp_path_factory.mktemp("diagnosis"))


def changed(profile, settings=None, **run):
    settings = profile.run["settings"] | (settings or {})
    return replace(profile, run=profile.run | run | {"settings": settings})


def curves(ax):
    return [line for line in ax.lines if hasattr(line, "profile")]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


@pytest.mark.parametrize(
    ("change", "labels"),
    [
        ({"texts": "code.txt"}, ["texts: prose.txt", "texts: code.txt"]),
        ({"settings": {"seed": 1}}, ["seed: 0", "seed: 1"]),
        ({"settings": {"site": "mlp"}}, ["site: resid", "site: mlp"]),
        ({"model": "you/mine"}, ["model: me/mine", "model: you/mine"]),
        ({"revision": "step8"}, ["mine", "mine@step8"]),
        ({}, ["mine (1)", "mine (2)"]),
    ],
)
def test_two_runs_are_told_apart_in_one_call_or_two(profile, change, labels):
    other = changed(profile, **change)
    for ax in (pga.plot([profile, other]), other.plot(profile.plot())):
        a, b = curves(ax)
        assert legend(ax) == [*labels, "z_robust (thin, open marks)", "95% interval"]
        assert a.get_color() != b.get_color()
        assert a.get_linestyle() != b.get_linestyle() or "revision" in change or "model" in change


def test_a_dozen_runs_of_one_model_all_look_different(profile):
    lines = curves(pga.plot([changed(profile, {"seed": seed}) for seed in range(12)], value="gap"))
    assert len({(line.get_color(), line.get_marker(), line.get_ls()) for line in lines}) == 12


@pytest.mark.parametrize("value", ["z", "z_robust", "gap"])
def test_a_band_is_the_interval(profile, value):
    ax = pga.plot(profile, value=value)
    assert np.array_equal(curves(ax)[0].get_ydata(), profile.table[value])
    outline = pd.DataFrame(ax.collections[0].get_paths()[0].vertices).groupby(0)[1]
    assert np.allclose(outline.min(), profile.table[f"{value}_low"])
    assert np.allclose(outline.max(), profile.table[f"{value}_high"])


@pytest.mark.parametrize(("value", "beside"), [("z", "z_robust"), ("rho", "null_mean")])
def test_with_no_interval_there_is_no_band(profile, value, beside):
    plain = replace(profile, table=profile.table.filter(regex="(?<!_low)(?<!_high)$"))
    ax = pga.plot(plain, value=value)
    assert not ax.collections and np.array_equal(ax.lines[1].get_ydata(), plain.table[beside])


def test_a_mark_takes_both_z_and_z_robust():
    table = pd.DataFrame(
        [
            (-5, -5, "below chance"),
            (np.nan, np.nan, "degenerate"),
            (4, 3, "aligned"),
            (4, 1, "disagree"),
            (2.2, 1.8, ""),
            (-4, -2.5, "masked"),
            (-4, 1, "disagree"),
            (0, -6, "disagree"),
            (-9, -8, "below chance"),
        ],
        columns=["z", "z_robust", "mark"],
    ).reset_index(names="layer")
    found = pga.Profile(table.drop(columns="mark"), np.empty((9, 0)))
    assert (found.aligned, found.masked) == ([2], [5])
    assert found.body()[0][""].tolist() == found.for_paper()[0][""].tolist() == table.mark.tolist()
    assert [shade.get_x() + 0.5 for shade in found.plot().patches] == [5]


def test_people_are_spared_constant_columns_and_programs_are_not(arrays):
    for layers in ("0-3", "2"):
        found = pga.measure(arrays[0], **arrays[1], null="analytic", layers=layers)
        for shown in (repr(found), found._repr_html_()):
            assert "z_robust" in shown and "null_std" in shown and "z_se" not in shown
        assert "z_se" in found.to_csv() and "draws" in found.to_dict()["layers"][0]
    twice = replace(found, table=pd.concat([found.table] * 2, ignore_index=True))
    assert list(twice.body()[0]) == ["layer", "z", "z_robust", ""]


def test_a_run_comes_back_with_its_outliers_and_an_older_one_with_a_note(arrays, tmp_path):
    states = arrays[0].copy()
    states[1, 7] *= 40
    found = pga.measure(states, **arrays[1], n_null=20)
    loaded = pga.load(found.save(tmp_path))
    assert loaded.run == found.run and loaded.run["outliers"] == {"1": [7]}
    assert loaded.table.equals(found.table) and "z alone" not in repr(loaded)
    assert "z_robust is z without" in loaded.method() and "folded" not in loaded.method()
    old = pga.load(RUNS / "bootstrap")
    assert repr(old).count("rest on z alone") == 1 and "z_robust" not in old.method()
    with pytest.raises(pga.PGAError, match="has no z_robust"):
        pga.plot([found, old], value="z_robust")


@pytest.mark.parametrize(
    ("setting", "label", "words"),
    [
        ({"per_text": 8}, "8 per text", "up to 8 tokens"),
        ({"where": "words"}, "where: words", "'words'"),
        ({"position": "mean"}, "position: mean", "averaged over all but the first token"),
    ],
)
def test_other_positions_are_stated(profile, setting, label, words):
    other = changed(profile, setting)
    assert label in other.heading() and label not in profile.heading() and words in other.method()
    assert legend(pga.plot([profile, other]))[1] == label


def test_plot_takes_folders_and_keeps_the_callers_words(profile):
    _, ax = plt.subplots()
    ax.set_title("Mine")
    pga.plot([RUNS / "several", RUNS / "compare"], labels=["_a", "b", "$c", "d"], ax=ax)
    profile.plot(ax)
    assert legend(ax)[:4] == ["_a", "b", "$c", "d"]
    assert [ax.get_title(place) for place in ("left", "center")] == ["", "Mine"]
    assert pga.plot({"one": profile, "two": RUNS / "diagnose"}).get_xlabel() == "relative depth"


def test_plot_refuses_what_it_cannot_draw(profile, tmp_path):
    for wrong, message in [
        ({"profiles": []}, "nothing to plot"),
        ({"profiles": profile.table}, "not DataFrame"),
        ({"profiles": tmp_path}, "not a saved run"),
        ({"profiles": profile, "value": "p"}, "z, gap, rho"),
        ({"profiles": [profile] * 2, "labels": "ab"}, "one label for each"),
    ]:
        with pytest.raises(pga.PGAError, match=message):
            pga.plot(**wrong)
    assert plt.get_fignums() == []


def test_the_pdf_has_text_and_never_takes_the_place_of_a_users(profile, tmp_path, caplog):
    files = profile.files()
    assert b"/ToUnicode" in files["profile.pdf"] and b"/Type3" not in files["profile.pdf"]
    out = save_result(tmp_path / "x.pdf", files, "profile")
    assert f"Its plot is {out / 'profile.pdf'}" in caplog.text
    out = shutil.copytree(RUNS / "bootstrap", tmp_path / "old")
    (out / "profile.pdf").write_text("mine")
    for _ in range(2):
        assert len(pga.load(save_result(out, files, "profile")).table) == 4
    assert (out / "profile.pdf").read_text() == "mine" and "ours is not written" in caplog.text


def test_every_setting_that_moves_z_moves_the_sentence(profile):
    # These change no z. n and the revision are read from the record itself, below.
    idle = {"device", "trust_remote_code", "cache", "layers", "bootstrap", "encoding"}
    recorded = {"n": 7, "revision": "step1", "precision": "mixed", "tokenizer": "other"}
    choices = {field.name: field.metadata.get("choices") for field in fields(Options)}
    base = changed(profile, {"readout": "fisher"})
    others = [changed(base, **{name: value}) for name, value in recorded.items()]
    for name in {field.name for field in fields(Options)} - idle - set(recorded):
        now = base.run["settings"][name]
        values = choices[name] or [now + 1 if isinstance(now, int) else "random"]
        others += [changed(base, {name: value}) for value in values if value != now]
    sentences = [each.method() for each in [base, *others]]
    assert len(set(sentences)) == len(sentences) > 20


def test_the_sentence_of_arrays_invents_no_texts(diagnosis):
    assert "on 100 contexts" in diagnosis.method() and "tokens," not in diagnosis.profile.method()
    assert "matched null" in diagnosis.method()


def test_a_comparison_states_what_differs_for_each_side():
    found = pga.Comparison.load(RUNS / "compare")
    assert found.method().count("texts.txt") == 1 and "4 paired resamples" in found.method()
    found = replace(found, b=changed(found.b, texts="code.txt"), paired=False)
    for words in (found.method(), repr(found)):
        assert "texts.txt" in words and "code.txt" in words and "independent samples" in words


def latex_of_each(profile, diagnosis):
    named = changed(profile, model=AWKWARD, notes=["one\n\\two"])
    comparison = replace(pga.Comparison.load(RUNS / "compare"), a=named)
    return [each.to_latex() for each in (named, replace(diagnosis, profile=named), comparison)]


def test_latex_has_the_numbers_and_no_command_of_a_users(profile, diagnosis):
    tables = latex_of_each(profile, diagnosis)
    assert f"${profile.table.z[2]:+.1f}$" in tables[0] and "masked" in tables[0]
    for latex in tables:
        assert r"my\_model 50\% \& \$x\$" in latex and r"\input" not in latex
        columns = len(re.search(r"{tabular}{(\w+)}", latex)[1])
        assert {row.count("&") for row in latex.splitlines() if row.endswith(r"\\")} == {
            columns - 1
        }


@pytest.mark.skipif(not (shutil.which("pdflatex") and shutil.which("pdftotext")), reason="no TeX")
def test_latex_compiles(profile, diagnosis, tmp_path):
    body = "\n".join(latex_of_each(profile, diagnosis))
    opening = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(f"{opening}\n{body}\n\\end{{document}}", "utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=batchmode", "t"]
    subprocess.run(command, cwd=tmp_path, check=True)
    text = subprocess.check_output(["pdftotext", "t.pdf", "-"], cwd=tmp_path, text=True)
    assert text.count("50% & $x$ #1") == 3
    assert "Overfull" not in (tmp_path / "t.log").read_text(errors="replace")


def test_the_command_line_prints_latex(pga_command, folder, tmp_path):
    flags = [*FLAGS, "--format", "latex", "--out", tmp_path / "run"]
    status, printed, _ = pga_command("measure", folder, *flags)
    assert (status, printed) == (0, pga.load(tmp_path / "run").to_latex() + "\n")


def test_printing_a_result_imports_no_matplotlib():
    program = f"""
import sys, pga_nbdev as pga
runs = {str(RUNS)!r}
opened = {{pga.load: "bootstrap", pga.Diagnosis.load: "diagnose", pga.Comparison.load: "compare"}}
for load, name in opened.items():
    found = load(runs + "/" + name)
    repr(found), found._repr_html_(), found.to_latex(), found.to_dict(), found.to_csv()
assert not {{"matplotlib", "torch"}} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_html_has_the_numbers_and_no_markup_of_a_users(profile, diagnosis):
    named = changed(profile, model="<b>mine", notes=["<i>one"])
    for result in (named, replace(diagnosis, profile=named)):
        page = result._repr_html_()
        assert "&lt;b&gt;mine" in page and "&lt;i&gt;one" in page and "<b>" not in page
    assert f"<td>{profile.table.z[2]:+.1f}</td>" in named._repr_html_()


def test_a_diagnosis_comes_back_whole(diagnosis, saved):
    loaded = pga.Diagnosis.load(saved)
    assert loaded.to_dict() == diagnosis.to_dict() and repr(loaded) == repr(diagnosis)
    assert loaded.loadings.text.tolist() == TOKENS and loaded.left_out
    assert np.array_equal(loaded.directions[2], diagnosis.directions[2])
    assert type(pga.load(saved)) is pga.Profile


def test_what_the_release_wrote_loads_and_saves_again(tmp_path):
    old = pga.Diagnosis.load(RUNS / "diagnose")
    stored = pd.read_csv(RUNS / "diagnose" / "robustness.csv")
    pd.testing.assert_frame_equal(old.robustness.drop(columns="asks"), stored)
    assert "by today's rule" in old.profile.notes[-1]
    assert pga.Diagnosis.load(old.save(tmp_path)).to_dict() == old.to_dict()
    compared = pga.Comparison.load(RUNS / "compare")
    pd.testing.assert_frame_equal(compared.table, pd.read_csv(RUNS / "compare" / "comparison.csv"))
    assert (compared.b.name, compared.resamples, compared.paired) == ("second", 4, True)
    again = pga.Comparison.load(replace(compared, paired=False).save(tmp_path / "compared"))
    assert again.table.equals(compared.table) and not again.paired


def test_a_damaged_or_other_result_is_refused(saved, tmp_path):
    cases = [(pga.Diagnosis, saved, f"{name}.csv") for name in ("causes", "loadings", "behaviour")]
    cases += [(pga.Diagnosis, saved, "components_layer2.npy")]
    cases += [(pga.Diagnosis, RUNS / "diagnose", "robustness.csv")]
    cases += [(pga.Comparison, RUNS / "compare", f"comparison.{kind}") for kind in ("csv", "json")]
    for i, (kind, source, name) in enumerate(cases):
        file = shutil.copytree(source, tmp_path / str(i)) / name
        whole = file.read_bytes()
        for content in (b"", whole[:-3], whole[: whole.rindex(b"\n", 0, -1) + 1]):
            file.write_bytes(content)
            with pytest.raises(pga.PGAError, match="damaged"):
                kind.load(file.parent)
    with pytest.raises(pga.PGAError, match="no diagnosis"):
        pga.Diagnosis.load(RUNS / "bootstrap")
    with pytest.raises(pga.PGAError, match="not a saved comparison"):
        pga.Comparison.load(saved)


def words_of(page):
    return html.unescape(re.sub("<style>.*</style>|<[^>]*>", " ", page, flags=re.DOTALL))


def test_the_report_opens_with_the_planted_answers(saved):
    page = (saved / "report.html").read_text("utf-8")
    opening = words_of(page[: page.index("</section>")])
    for answer in [
        "Layer 2 is masked",
        "“k = 10”, layer 2 is near chance",
        "Removing components 2, 3 takes layer 2 to z of +",
        "MLP 1 (80%), attention 1 (20%)",
        "entropy) is followed by 1 of the 2, most closely by component 2 of layer 2",
        r"token “\n”",
    ]:
        assert answer in opening
    assert not re.search(r"<NA>|\bnan\b|(?<!CCR)[-−]0(\.0+)?(?![.\d])", words_of(page))


def test_the_opening_follows_the_tables(diagnosis):
    robustness = diagnosis.robustness.query("control != 'k = 10'").copy()
    firm = replace(diagnosis, robustness=robustness).explain()["Does that hold?"]
    assert firm.startswith("Yes.") and "Layer 2 is below chance under every control" in firm
    robustness.loc[(robustness.control == "seed 1") & (robustness.layer == 2), "z"] = 5.0
    causes = diagnosis.causes.assign(restoring_ccr=pd.NA, restored_z=np.nan, searched_to=20)
    doubtful = replace(diagnosis, robustness=robustness, causes=causes)
    answers = doubtful.explain()
    assert answers["Does that hold?"].startswith("Not under every control.")
    assert "“seed 1”, layer 2 is above chance" in answers["Does that hold?"]
    assert "stays negative even without the top 20" in answers["Which components cause it?"]
    page = render_report(doubtful.profile, doubtful.tables(), answers, {"profile.png": b""})
    assert "<NA>" not in words_of(page)


def test_a_low_layer_0_is_neither_shaded_nor_called_masked(diagnosis):
    z = [-9.0, 5, 5, 5]
    low = replace(diagnosis.profile, table=diagnosis.profile.table.assign(z=z, z_robust=z))
    assert not low.plot().patches
    answer = replace(diagnosis, profile=low).explain()["Which layers are masked?"]
    assert answer.startswith("None") and "Layer 0 is as low, but not inner" in answer
