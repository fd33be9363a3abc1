"""What nbdev and papermill let pass in silence, and the rules of the layout."""

import ast
import re
import shutil
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import nbformat
import pandas as pd
import pytest
from helpers import ROOT
from PIL import Image

import pga_nbdev as pga
from pga_nbdev.reproduction.article import digest
from pga_nbdev.reproduction.claims import STATUSES, published
from pga_nbdev.reproduction.gallery import gallery
from pga_nbdev.reproduction.plan import choose_notebooks, experiments_of

NOTEBOOKS = {path: nbformat.read(path, 4) for path in sorted(ROOT.glob("nbs/*/[0-9]*.ipynb"))}
PAPER = [path for path in NOTEBOOKS if path.parent.name == "paper"]
FIGURES = ROOT / "figures"
# Each folder may import those before it.
LAYOUT = [
    "core",
    "method",
    "texts",
    "models",
    "results",
    "studies",
    "analyses",
    "diagnosis",
    "reproduction",
    "paper",
    "cli",
]


def modules(root):
    return {
        path.relative_to(root): path.read_text("utf-8") for path in root.glob("pga_nbdev/**/*.py")
    }


def code_cells(path):
    return [cell for cell in NOTEBOOKS[path].cells if cell.cell_type == "code"]


def test_the_package_is_the_notebooks_export(tmp_path):
    """Exporting into an empty package shows both a stale module and one whose notebook is gone."""
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    for path in ROOT.glob("pga_nbdev/**/__init__.py"):
        (tmp_path / path.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, tmp_path / path.relative_to(ROOT))
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, check=True)
    fresh, committed = modules(tmp_path), modules(ROOT)
    assert len(fresh) > len(NOTEBOOKS) > 0
    assert [
        name for name in {*fresh, *committed} if fresh.get(name) != committed.get(name)
    ] == [], "run `make export`"


def test_numbers_names_and_directives():
    for path in NOTEBOOKS:
        number, name = path.stem.split("_", 1)
        directives = {
            line
            for cell in code_cells(path)
            for line in re.findall(r"^\s*#\s*\|.*", cell.source, re.M)
        }
        exported = {"#| export", f"#| default_exp {path.parent.name}.{name}"}
        assert directives == (set() if name == "builtin" else exported), path
        siblings = [other for other in NOTEBOOKS if other.parent == path.parent]
        assert number == f"{(70 if path in PAPER else 1) + siblings.index(path):02}", path
        assert path.parent.name not in pga.__all__


def test_each_part_imports_only_those_below_it():
    for path, source in modules(ROOT).items():
        if (part := path.parent.name) != "pga_nbdev":
            imports = [
                node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.ImportFrom)
            ]
            used = {node.module.split(".")[0] for node in imports if node.level == 2}
            used |= {
                node.module.split(".")[1]
                for node in imports
                if (node.module or "").startswith("pga_nbdev.")
            }
            assert used <= set(LAYOUT[: LAYOUT.index(part) + 1]), path
            assert (
                part != "method"
                or path.stem == "gpu"
                or not re.search(r"(import|from) torch", source)
            ), path


def test_no_underscore_name_leaves_its_module():
    """Neither imported, nor reached as an attribute that only another module defines."""
    trees = {path: list(ast.walk(ast.parse(text))) for path, text in modules(ROOT).items()}

    def defined(nodes):
        stored = [n for n in nodes if isinstance(getattr(n, "ctx", None), ast.Store)]
        names = {getattr(n, "attr", getattr(n, "id", "")) for n in stored}
        names |= {n.name for n in nodes if isinstance(n, ast.FunctionDef | ast.ClassDef)}
        return {name for name in names if re.fullmatch(r"_[^_].*[^_]", name)}

    own = {path: defined(nodes) for path, nodes in trees.items()}
    every = set().union(*own.values())
    for path, nodes in trees.items():
        used = {node.attr for node in nodes if isinstance(node, ast.Attribute)}
        used |= {node.name for node in nodes if isinstance(node, ast.alias)}
        assert used & every <= own[path], path
        assert path.stem in ("__init__", "_modidx") or not path.stem.startswith("_")


def import_graph(sources):
    """What each module imports of the others, wherever in it the import stands."""
    names = {path: ".".join(path.with_suffix("").parts) for path in sources}
    graph = {}
    for path, source in sources.items():
        wanted = set()
        for node in ast.walk(ast.parse(source)):
            if isinstance(node, ast.Import):
                wanted |= {alias.name for alias in node.names}
            elif isinstance(node, ast.ImportFrom):
                relative = "." * node.level + (node.module or "")
                home = resolve_name(relative, ".".join(path.parent.parts))
                wanted |= {home, *(f"{home}.{alias.name}" for alias in node.names)}
        graph[names[path]] = wanted & set(names.values())
    return graph


def test_no_imports_go_in_a_circle():
    """Those inside functions and those for type checkers count too."""
    TopologicalSorter(import_graph(modules(ROOT))).prepare()  # its error names the circle


@pytest.mark.parametrize("back", ["from .a import x", "from . import a", "import top.part.a"])
def test_a_circle_through_a_function_is_found(back):
    sources = {
        Path("top/part/a.py"): "from ..part.b import y",
        Path("top/part/b.py"): f"def y():\n    {back}",
    }
    with pytest.raises(CycleError):
        TopologicalSorter(import_graph(sources)).prepare()


def test_every_public_name_resolves():
    assert all(getattr(pga, name).__doc__ for name in pga.__all__)


def test_links_lead_somewhere():
    pages = {
        path: "\n".join(c.source for c in nb.cells if c.cell_type == "markdown")
        for path, nb in NOTEBOOKS.items()
    }
    pages |= {
        path: path.read_text("utf-8")
        for path in [*ROOT.glob("*.md"), FIGURES / "README.md", *ROOT.glob("docs/*.md")]
    }
    links = [
        (path, link)
        for path, text in pages.items()
        for link in re.findall(r"\]\((?!https?:|#)([^)#]+)", text)
    ]
    assert (
        links and [(path, link) for path, link in links if not (path.parent / link).exists()] == []
    )


def test_committed_notebooks_hold_no_path_bar_or_error():
    for path in NOTEBOOKS:
        for output in (output for cell in code_cells(path) for output in cell.outputs):
            text = output.get("text", "") + "".join(
                v for k, v in output.get("data", {}).items() if k.startswith("text")
            )
            assert output.output_type != "error" and not re.search(
                r"/(tmp|home|root|work|Users)/|\d%\||\d\d:\d\d<", text
            ), path


@pytest.mark.parametrize("path", PAPER, ids=lambda path: path.stem)
def test_a_paper_notebook_is_ready_for_papermill_and_shows_the_committed_rows(path):
    cells = code_cells(path)
    assert sum("parameters" in cell.metadata.get("tags", []) for cell in cells) == 1
    assert not any(re.search(r"(import|from) (nbdev|fastcore)", cell.source) for cell in cells)
    printed = "".join(output.get("text", "") for cell in cells for output in cell.outputs)
    read = dict(re.findall(r"Read (\S+) \(digest (\w+)\)", printed))
    assert (
        read
        and "none" not in read.values()
        and read == {name: digest(FIGURES / name) for name in read}
    ), "run `make paper`"


def test_figures_are_drawn_from_the_committed_rows():
    assert {f"fig{i}" for i in range(1, 9)} <= {path.stem for path in FIGURES.glob("*.png")}
    for path in FIGURES.glob("*.png"):
        with Image.open(path) as image:
            read = dict(source.split("=") for source in image.info["Source"].split())
        assert read and read == {name: digest(FIGURES / name) for name in read}, (
            f"{path.name}: run `make paper`"
        )
    assert (FIGURES / "README.md").read_text("utf-8") == gallery(FIGURES, "cpu")


def test_no_row_lags_behind_its_analysis():
    for analysis in experiments_of(choose_notebooks()):
        assert set(analysis.read(FIGURES).query("status == 'ok'").version) == {analysis.version}, (
            analysis.name
        )


def test_every_claim_is_graded():
    claims = pd.read_csv(FIGURES / "claims.csv")
    assert claims.claim.tolist() == published().claim.tolist() and claims.ours.count() >= 40
    assert (claims.ours.isna() == (claims.status == "not run")).all()
    assert claims.note[claims.status != "reproduced"].notna().all()
    assert set(claims.status) <= set(STATUSES)


def test_all_rows_of_a_model_come_from_the_same_weights():
    """A name on the hub can be given to other weights, and articles join rows by name."""
    rows = pd.concat(pd.read_csv(path, dtype=str) for path in FIGURES.glob("rows/*.csv"))
    weights = rows.groupby("model").fingerprint.nunique()
    assert len(weights) > 10 and list(weights.index[weights > 1]) == []
