"""The site's pages before Quarto renders them, and that its check can fail."""

import inspect
import re
from pathlib import PurePosixPath

import nbformat
import pytest
from helpers import ROOT
from nbformat.v4 import new_code_cell, new_markdown_cell, new_notebook, new_output

import pga_nbdev as pga
from website import build, reference
from website.links import link_faults, search_faults
from website.pages import Page, notebook_page


@pytest.fixture(scope="module")
def pages():
    return build.collect(ROOT)


def test_every_notebook_and_manual_page_is_in_the_sidebar_once(pages):
    listed = re.findall(r"'href': '([^']+)\.html'", str(build.sidebar(pages, [])))
    files = [*ROOT.glob("nbs/*.ipynb"), *ROOT.glob("nbs/*/*.ipynb"), *ROOT.glob("docs/*.md")]
    assert len(listed) == len(set(listed)) == len(pages)
    assert {path.relative_to(ROOT).with_suffix("").as_posix() for path in files} < set(listed)


def test_every_link_of_the_home_page_and_the_reference_is_staged(pages, tmp_path):
    build.stage(pages, ROOT, tmp_path)
    for page in (tmp_path / "index.md", *tmp_path.glob("reference/*.md")):
        links = re.findall(r"\]\((?!https:)([^)#]+)", page.read_text("utf-8"))
        targets = [page.parent / link.replace(".html", ".md") for link in links]
        assert targets and [target for target in targets if not target.exists()] == []


def test_the_reference_has_every_name_and_argument():
    sections = dict(
        re.findall(r"^## pga\.(\w+)(.*?)(?=^## |\Z)", reference.python_page().body, re.M | re.S)
    )
    assert sorted(sections) == sorted(pga.__all__)
    for name in pga.__all__:
        if not inspect.isclass(thing := getattr(pga, name)):
            arguments = inspect.signature(thing).parameters
            assert [key for key in arguments if f"`{key}`" not in sections[name]] == []
    assert re.search(r"^\| `min_tokens` \| 64 \| \w", sections["measure"], re.M)
    assert "### Profile.save" in sections["Profile"] and "| `hidden` |" in sections["States"]


def test_the_reference_has_every_flag_that_help_prints(pga_command, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    body = reference.command_page().body
    sections = dict(re.findall(r"^## ([^\n]+)(.*?)(?=^## |\Z)", body, re.M | re.S))
    assert {"pga measure", "pga cache clear"} < set(sections)
    for name, section in sections.items():
        if "every option of" in section:
            section += sections["pga measure"]
        printed = re.sub(r"\x1b\[[0-9;]*m", "", pga_command(*name.split()[1:], "--help")[1])
        flags = set(re.findall(r"^\W+?(--[\w-]{2,})", printed, re.M))
        assert flags - set(re.findall(r"--[\w-]+", section)) == {"--help"}, name


def test_each_flag_has_an_entry_in_the_search():
    entries = {entry["title"].split()[0]: entry for entry in reference.flag_entries()}
    assert entries["--per-text"]["href"] == "reference/commands.html#pga-measure"
    assert entries["--revisions"]["section"] == "pga track"
    assert [flag for flag, entry in entries.items() if not entry["text"]] == []


def test_links_turn_to_pages_but_not_in_code(tmp_path):
    (tmp_path / "a.csv").touch()
    text = "[`x`](../nbs/1_x.ipynb#top) `f[0](../nbs/1_x.ipynb)` [data](../a.csv) [no](../b.csv)"
    page = Page(PurePosixPath("docs/page.md"), "Title", text)
    turned, files = build.relink(page, {"nbs/1_x.ipynb": "nbs/1_x.html"}, tmp_path)
    assert "[`x`](../nbs/1_x.html#top) `f[0](../nbs/1_x.ipynb)`" in turned
    assert files == {"a.csv"}


@pytest.mark.parametrize(("folder", "folded"), [("paper", True), ("method", False)])
def test_an_articles_code_is_folded_and_its_output_is_not(tmp_path, folder, folded):
    printed = new_output("stream", text="```\n<b>printed</b>")
    cells = [
        new_markdown_cell("# Title\n\n> One sentence."),
        new_code_cell("#| export\nimport sys"),
        new_code_cell("#| export\nsys.exit()", outputs=[printed]),
    ]
    (tmp_path / folder).mkdir()
    nbformat.write(new_notebook(cells=cells), path := tmp_path / folder / "1_x.ipynb")
    page = notebook_page(tmp_path, path)
    hidden, shown = page.body.split("</details>")
    assert (page.title, page.subtitle) == ("Title", "One sentence.")
    assert "import sys" in hidden and ("sys.exit()" in hidden) == folded
    assert "````{.printed}\n```\n<b>printed</b>\n````" in shown and "#|" not in page.body


def write_page(folder, body, name="index.html"):
    (folder / name).write_text(f"<!doctype html><main id='top'>{body}</main>", "utf-8")
    return [folder / name]


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("<a href='index.html#top'></a><a href='https://example.org'></a>", None),
        ("<a href='gone.csv'></a>", "is not on the site"),
        ("<a href='../'></a>", "is not on the site"),
        ("<img src='gone.png'>", "is not on the site"),
        ("<a href='#bottom'></a>", "names no heading"),
        ("<script src='//example.org/a.js'></script>", "from outside"),
    ],
)
def test_the_check_of_the_files(tmp_path, body, fault):
    found = link_faults(tmp_path, write_page(tmp_path, body))
    assert [fault in line for line in found] == ([True] if fault else [])


def test_a_font_from_outside_and_a_page_that_the_search_lacks(tmp_path):
    pages = write_page(tmp_path, "") + write_page(tmp_path, "", "lost.html")
    (tmp_path / "a.css").write_text('@import"https://example.org/font";')
    (tmp_path / "search.json").write_text('[{"href": "index.html#top"}]')
    assert link_faults(tmp_path, pages) == ["a.css: loads https://example.org/font from outside"]
    assert search_faults(tmp_path, pages) == ["lost.html: is not in the search"]


@pytest.mark.slow
def test_the_check_in_a_browser(tmp_path):
    browser = pytest.importorskip("website.browser")
    if not (program := browser.find_browser()):
        pytest.skip("There is no Chrome or Chromium.")
    table = "<table style='width: 600px'><tr><td>wide</table>"
    with browser.served(tmp_path) as elsewhere:
        bodies = {
            "fine": f"<div style='overflow-x: auto'>{table}</div>",
            "clipped": f"<div style='overflow: hidden'>{table}</div>",
            "folded": "<details><p style='width: 600px'>wide</details>",
            "picture": "<img src='gone.png'>",
            "words": f"<div class='table-box words' style='overflow-x: auto'>{table}</div>",
            "numbers": f"<div class='table-box numbers' style='overflow-x: auto'>{table}</div>",
            "formula": "<span class='math'>$x$</span>",
            "script": "<script>missing()</script>",
            "outside": f"<script src='{elsewhere}a.js'></script>",
        }
        pages = [write_page(tmp_path, body, f"{name}.html")[0] for name, body in bodies.items()]
        found = browser.browser_faults(tmp_path, pages, program)
    assert {line.split(".")[0] for line in found} == set(bodies) - {"fine"}
    assert all("375 px" in line for line in found if line.startswith(("clipped", "folded")))
