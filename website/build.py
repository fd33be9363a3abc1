"""Build the site: python -m website.build [WORD...]

Every page is written to _proc as plain Markdown, so Quarto has nothing that it could execute.
With words, only the pages whose path contains one of them are rendered, and the rest is kept.
"""

import json
import posixpath
import re
import shutil
import subprocess
import sys
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

from . import OUT, ROOT, STAGE
from .home import home_page
from .pages import Page, markdown_page, notebook_page
from .reference import command_page, flag_entries, python_page

HERE = Path(__file__).parent
# The sidebar's sections, by folder. Any other folder of nbs/ joins the library under its own name.
SECTIONS = {
    "nbs/method": "The method",
    "nbs/paper": "The paper",
    "docs": "Manual",
    "reference": "Reference",
}
LIBRARY = {
    "nbs/core": "Foundations",
    "nbs/texts": "Texts",
    "nbs/models": "Models",
    "nbs/results": "Results",
    "nbs/studies": "Studies",
    "nbs/analyses": "Other analyses",
    "nbs/diagnosis": "Diagnosis",
    "nbs/reproduction": "The paper's bookkeeping",
    "nbs/cli": "The command line",
}
_LINK_OR_CODE = re.compile(r"(?<!`)(`+)(?!`).*?(?<!`)\1(?!`)|\]\(([^)\s]+)\)", re.S)


def collect(root: Path) -> list[Page]:
    """Notebooks in the order of their numbers, and the manual in the order of README's links."""
    notebooks = [*sorted(root.glob("nbs/[!._]*.ipynb")), *sorted(root.glob("nbs/[!._]*/*.ipynb"))]
    linked = re.findall(r"\]\(docs/([\w-]+\.md)\)", (root / "README.md").read_text("utf-8"))
    place = {name: i for i, name in enumerate(linked)}  # the last link counts: README's own list
    manual = sorted(root.glob("docs/*.md"), key=lambda p: (place.get(p.name, len(linked)), p.name))
    texts = [
        markdown_page(PurePosixPath(path.relative_to(root).as_posix()), path.read_text("utf-8"))
        for path in (*manual, root / "figures/README.md")
    ]
    books = [notebook_page(root, path) for path in notebooks]
    return [home_page(root), *books, *texts, command_page(), python_page()]


def staged(page: Page, suffix: str = ".md") -> str:
    """A page's path in the stage or on the site. Quarto passes over any file called README."""
    stem = "index" if page.source.stem == "README" else page.source.stem
    return str(page.source.with_name(stem + suffix))


def sidebar(pages: list[Page], rendered: list[str]) -> list[dict[str, Any]]:
    """Each page under the section of its folder. Quarto knows only the `rendered` by their .md."""
    folders: dict[str, list[dict[str, str]]] = {name: [] for name in (*SECTIONS, *LIBRARY)}
    for page in pages:
        folder = {".": "nbs", "figures": "nbs/paper"}.get(name := str(page.source.parent), name)
        text = "Home" if name == "." else page.title
        address = staged(page) if staged(page) in rendered else staged(page, ".html")
        folders.setdefault(folder, []).append({"text": text, "href": address})
    first = folders.pop("nbs")
    main = [{"section": title, "contents": folders.pop(name)} for name, title in SECTIONS.items()]
    library = [
        {"section": LIBRARY.get(name, posixpath.basename(name).capitalize()), "contents": entries}
        for name, entries in folders.items()
        if entries
    ]
    return [*first, *main, {"section": "The library's source", "contents": library}]


def relink(page: Page, targets: dict[str, str], root: Path) -> tuple[str, set[str]]:
    """A page with its links turned to the site's pages, and the other files that it links."""
    folder = str(page.source.parent)
    files = set()

    def turn(found: re.Match[str]) -> str:
        if not found[2] or re.match(r"#|\w+:", found[2]) or found[2] in page.pictures:
            return found[0]
        path, mark, anchor = found[2].partition("#")
        path = posixpath.normpath(posixpath.join(folder, path))
        if path in targets:
            return f"]({posixpath.relpath(targets[path], folder)}{mark}{anchor})"
        if not path.startswith("..") and (root / path).is_file():
            files.add(path)
        return found[0]

    return _LINK_OR_CODE.sub(turn, page.markdown()), files


def stage(pages: list[Page], root: Path, folder: Path) -> set[str]:
    """Write the pages, their pictures and the files that they link. Returns those files."""
    # A link to a folder leads to its first page.
    targets = {str(page.source.parent): staged(page, ".html") for page in reversed(pages)}
    targets |= {str(page.source): staged(page, ".html") for page in pages}
    targets["README.md"] = "index.html"
    contents: dict[str, bytes] = {}
    for page in pages:
        text, files = relink(page, targets, root)
        contents[staged(page)] = text.encode()
        contents |= {name: (root / name).read_bytes() for name in files}
        contents |= {str(page.source.with_name(n)): data for n, data in page.pictures.items()}
    for name, data in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(data)
    return set(contents) - {staged(page) for page in pages}


def main(*words: str) -> None:
    if not (quarto := shutil.which("quarto")):
        sys.exit("The site needs Quarto on PATH: see https://quarto.org/docs/get-started/")
    pages = collect(ROOT)
    chosen = [staged(p) for p in pages if not words or any(word in staged(p) for word in words)]
    if not chosen:
        sys.exit(f"No page has {' or '.join(words)} in its path.")
    for folder in (STAGE,) if words else (STAGE, OUT):
        shutil.rmtree(folder, ignore_errors=True)
    files = stage(pages, ROOT, STAGE)
    settings = yaml.safe_load((HERE / "_quarto.yml").read_text("utf-8"))
    settings["project"]["render"] = chosen
    settings["website"]["sidebar"]["contents"] = sidebar(pages, chosen)
    (STAGE / "_quarto.yml").write_text(yaml.safe_dump(settings), "utf-8")
    for name in ("theme.scss", "layout.lua", "site.html"):
        shutil.copy(HERE / name, STAGE)
    subprocess.run([quarto, "render", STAGE], check=True)
    for name in files:
        (STAGE / "_site" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(STAGE / name, STAGE / "_site" / name)
    index = STAGE / "_site/search.json"
    index.write_text(json.dumps(json.loads(index.read_bytes()) + flag_entries()), "utf-8")
    if words and (OUT / index.name).exists():  # the search keeps the index of the last build
        index.unlink()
        if "index.md" not in chosen:  # Quarto has put a redirect in the home page's place
            (STAGE / "_site/index.html").unlink(missing_ok=True)
    shutil.copytree(STAGE / "_site", OUT, dirs_exist_ok=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
