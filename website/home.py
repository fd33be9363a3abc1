"""The home page: home.md.jinja, filled with the findings in figures/headlines.csv."""

import csv
from pathlib import Path, PurePosixPath

import jinja2

from .pages import Page, markdown_page


def home_page(root: Path) -> Page:
    """The first finding is the paper's main result. Links name a notebook without its number."""

    def notebook(folder: str, name: str) -> str:
        (path,) = root.glob(f"nbs/{folder}/*[0-9a-z]_{name}.ipynb")
        return path.relative_to(root).as_posix()

    path = root / "figures/headlines.csv"
    findings = list(csv.DictReader(path.read_text("utf-8").splitlines())) if path.exists() else []
    text = Path(__file__).with_name("home.md.jinja").read_text("utf-8")
    template = jinja2.Template(text, undefined=jinja2.StrictUndefined, trim_blocks=True)
    filled = template.render(findings=findings, notebook=notebook)
    return markdown_page(PurePosixPath("index.md"), filled)
