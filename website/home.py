"""The home page: the README, with home.md, on the metric, before its limits."""

from pathlib import Path, PurePosixPath

from .pages import Page, markdown_page


def home_page(root: Path) -> Page:
    """The site cannot say other than the README, since it has no findings of its own."""
    before, after = (root / "README.md").read_text("utf-8").split("\n## Limits\n")
    metric = Path(__file__).with_name("home.md").read_text("utf-8")
    return markdown_page(PurePosixPath("index.md"), f"{before}\n{metric}\n## Limits\n{after}")
