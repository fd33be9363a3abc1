"""The paper's notebooks as a reader plays with them: parameters, edits, and the calls they show."""

import ast
import inspect
import re
import shlex
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from helpers import ROOT

import pga_nbdev as pga
from pga_nbdev.paper.scale import PROFILES
from pga_nbdev.reproduction.article import Article, describe_sample, digest
from pga_nbdev.reproduction.jobs import Job
from pga_nbdev.reproduction.parameters import overrides_of
from pga_nbdev.reproduction.settings import Settings

PAPER = sorted(ROOT.glob("nbs/paper/*.ipynb"))
SMALL = {"texts": "builtin", "n": 30, "max_tokens": 12, "k": 4}
COMMITTED = PROFILES.read(ROOT / "figures")


@pytest.fixture(autouse=True)
def elsewhere(tmp_path, monkeypatch):
    """Every test works in an empty folder, and must leave the committed files alone."""
    monkeypatch.chdir(tmp_path)
    before = {path: path.stat().st_mtime_ns for path in ROOT.glob("figures/**/*.*")}
    yield
    assert before == {path: path.stat().st_mtime_ns for path in ROOT.glob("figures/**/*.*")}


def papermill(*more):
    """The manual's command, with `more` to overrule it."""
    manual = (ROOT / "docs/reproducing.md").read_text("utf-8")
    _, notebook, *rest = shlex.split(re.search(r"^papermill .* -p k .*", manual, re.M)[0])
    command = [sys.executable, "-m", "papermill", ROOT / notebook, *rest, *map(str, more)]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.mark.slow
def test_the_manuals_command_gives_the_numbers_of_measure(folder):
    sizes = [word for pair in SMALL.items() for word in ("-p", *pair)]
    done = papermill("-y", f"models: ['{folder}']", *sizes)
    assert done.returncode == 0, done.stderr
    (out,) = Path("runs/notebooks").iterdir()
    rows = pd.read_csv(out / "table7.csv").dropna(subset="z")
    wanted = pga.measure(folder, **SMALL, precision=rows.precision.iloc[0]).table.z.tolist()
    assert rows.z.tolist() == pytest.approx(wanted, abs=1e-3)
    assert (out / "fig2.png").stat().st_size > 20_000


@pytest.mark.slow
def test_a_parameter_that_the_notebook_lacks_is_refused():
    done = papermill("-y", "overrides: {k: 50}")
    assert done.returncode and "no parameter overrides. It has models" in done.stderr
    assert not Path("runs").exists()


def test_with_no_change_the_committed_rows_are_drawn_elsewhere():
    article = Article(k=None)
    rows = article.table("copy", lambda rows: rows, article.rows(PROFILES))
    assert rows.z.tolist() == COMMITTED.z.tolist()
    assert Path("runs/notebooks/committed/copy.csv").exists()
    assert digest(article.out / "table7.csv") == digest(ROOT / "figures/table7.csv")


def test_an_edited_computation_gives_new_rows_or_a_refusal(folder):
    def doubled(job):
        return PROFILES.compute(job).assign(z=lambda rows: 2 * rows.z)

    doubled.__module__ = "__main__"  # as in a notebook
    edited = replace(PROFILES, compute=doubled)
    for article in (Article(), Article("cpu", ROOT / "figures", models=[folder], **SMALL)):
        with pytest.raises(pga.PGAError, match="profiles is edited"):
            article.rows(edited)
    for out in (None, "named"):
        article = Article("cpu", out, models=[folder], **SMALL)
        before, after = (article.rows(one).z for one in (PROFILES, edited))
        assert after.tolist() == pytest.approx((2 * before).tolist(), abs=1e-4)


def test_a_folder_shows_only_what_was_asked_for(folder, other_folder):
    def rows(model, **changes):
        return Article("cpu", "named", models=model, **SMALL | changes).rows(PROFILES)

    first = rows(folder)
    assert set(rows(other_folder).model) == {str(other_folder)}
    assert rows(folder, k=6).z.tolist() != first.z.tolist()
    assert set(rows(folder, n=20).n) == {20}
    with pytest.raises(pga.PGAError, match="absent"):
        rows(folder.parent / "absent")


@pytest.mark.parametrize("path", PAPER, ids=lambda path: path.stem)
def test_every_parameter_is_commented_and_reaches_the_article(path):
    cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
    place = next(i for i, cell in enumerate(cells) if cell.metadata.get("tags"))
    lines = [line for line in cells[place].source.splitlines() if not line.startswith("#")]
    assert all("  # " in line for line in lines)
    exec(cells[place].source, {}, values := {})
    assert (values.pop("profile"), values.pop("out")) == ("cpu", None)
    assert overrides_of(values, Settings.load("cpu")) == {}
    call = ast.parse(cells[place + 1].source).body[0].value
    assert [name.id for name in call.args] == ["profile", "out"]
    assert {word.arg: word.value.id for word in call.keywords} == {name: name for name in values}


@pytest.mark.parametrize("path", [p for p in PAPER if "claims" not in p.name], ids=lambda p: p.stem)
def test_the_calls_that_an_article_shows_fit_todays_signatures(path):
    prose = "\n".join(c.source for c in nbformat.read(path, 4).cells if c.cell_type == "markdown")
    names, bound = {}, 0
    for block in re.findall(r"```python\n(.*?)```", prose, re.S):
        for node in ast.walk(ast.parse(block)):
            if isinstance(node, ast.Import | ast.ImportFrom):
                exec(ast.unparse(node), names)
            elif isinstance(node, ast.Call):
                called = ast.unparse(node.func)
                if re.fullmatch(r"(pga\.)?\w+", called) and called.split(".")[0] in names:
                    keywords = dict.fromkeys(word.arg for word in node.keywords if word.arg)
                    inspect.signature(eval(called, names)).bind(*node.args, **keywords)
                    bound += 1
    assert bound


def test_finished_rows_stand_in_either_precision_unless_one_is_named(folder, monkeypatch):
    def settings(**changes):
        small = {key: str(value) for key, value in SMALL.items()}
        return Settings.load("cpu", None, small | changes, [str(folder)])

    for faster, precision in ((False, "float32"), (True, "mixed")):
        monkeypatch.setattr("pga_nbdev.reproduction.jobs.cpu_has_bfloat16", lambda f=faster: f)
        assert Job(settings(), "main", str(folder)).options.precision == precision
        PROFILES.update(settings(), Path())
        assert set(PROFILES.read(Path()).precision) == {"float32"}
    assert not PROFILES.unfinished(settings(precision="float32"), Path())
    for named in ("mixed", "bfloat16"):
        assert len(PROFILES.unfinished(settings(precision=named), Path())) == 1


def test_a_footer_names_each_sample_and_precision():
    sample = {"n": [1000, 200], "max_tokens": 512, "texts": "openwebtext.jsonl"}
    rows = pd.DataFrame({"model": ["a", "b"], "precision": ["float32", "mixed"], **sample})
    assert describe_sample(rows) == (
        "a read 1,000 contexts of up to 512 tokens from OpenWebText. "
        "b read 200 contexts of up to 512 tokens from OpenWebText. "
        "b ran in mixed precision. The rest ran in float32."
    )
