"""The home page: home.md.jinja, filled with the findings in figures/headlines.csv."""

import csv
from pathlib import Path, PurePosixPath

import jinja2

from .pages import Page, markdown_page


def home_page(root: Path) -> Page:
    """Library notebooks are linked by name, so that renumbering them breaks nothing."""

    def notebook(folder: str, name: str) -> str:
        (path,) = root.glob(f"nbs/{folder}/*[0-9a-z]_{name}.ipynb")
        return path.relative_to(root).as_posix()

    rows = csv.DictReader((root / "figures/headlines.csv").read_text("utf-8").splitlines())
    findings = {row["key"]: row for row in rows}
    text = Path(__file__).with_name("home.md.jinja").read_text("utf-8")
    template = jinja2.Template(text, undefined=jinja2.StrictUndefined, trim_blocks=True)
    order = {"Holds in part": 1, "Does not hold": 2, "Not run": 3}  # after those that hold
    ranked = sorted(findings.values(), key=lambda row: order.get(row["verdict"], 0))
    filled = template.render(findings=findings, ranked=ranked, notebook=notebook)
    return markdown_page(PurePosixPath("index.md"), filled)
