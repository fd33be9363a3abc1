"""Turn a notebook or a Markdown file into a page. A notebook shows its committed outputs."""

import ast
import base64
import json
import re
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path, PurePosixPath
from typing import Any

import yaml

_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_DIGEST = re.compile(r"^Read \S+ \(digest \w+\)\n", re.M)
_DIRECTIVE = re.compile(r"^#\|.*\n?", re.M)


@dataclass
class Page:
    """One page of the site."""

    source: PurePosixPath  # its path in the repository, from which its links start
    title: str
    body: str
    subtitle: str = ""
    pictures: dict[str, bytes] = field(default_factory=dict)  # files that go beside it

    def markdown(self) -> str:
        """The page as Quarto takes it."""
        about = {"title": self.title} | ({"subtitle": self.subtitle} if self.subtitle else {})
        return f"---\n{yaml.safe_dump(about, allow_unicode=True)}---\n\n{self.body}\n"


def fenced(text: str, kind: str = "") -> str:
    """A code block whose fence is longer than any run of backticks in `text`."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{kind}\n{text.strip(chr(10))}\n{fence}"


def markdown_page(source: PurePosixPath, text: str) -> Page:
    """The first heading is the title, and a quotation right under it the subtitle."""
    found = re.match(r"\s*# (.+)\n*((?:> .*\n?)*)", text)
    if not found:
        raise SystemExit(f"{source} must open with a title, such as '# Models'.")
    subtitle = " ".join(line[2:] for line in found[2].splitlines())
    return Page(source, found[1], text[found.end() :], subtitle)


def _output(output: dict[str, Any], stem: str, pictures: dict[str, bytes]) -> str:
    data = output.get("data", {"text/plain": output.get("text", "")})
    data = {kind: "".join(value) for kind, value in data.items()}
    if "image/png" in data:
        name = f"{stem}-{len(pictures) + 1}.png"
        pictures[name] = base64.b64decode(data["image/png"])
        return f'![]({name}){{fig-alt="Plot {len(pictures)} of this notebook"}}'
    if "text/markdown" in data:
        return data["text/markdown"]
    if "text/html" in data:
        return fenced(data["text/html"], "{=html}")
    text = _DIGEST.sub("", _COLOURS.sub("", data.get("text/plain", "")))
    return fenced(text, "{.printed}") if text.strip() else ""


def _only_imports(code: str) -> bool:
    try:
        return all(isinstance(node, ast.Import | ast.ImportFrom) for node in ast.parse(code).body)
    except SyntaxError:  # IPython's own syntax
        return False


def _fold(path: Path, code: str, outputs: list[dict[str, Any]]) -> str:
    """Imports are folded. So is all code of the articles, and that of the tour's pictures."""
    draws = any("image/png" in output.get("data", {}) for output in outputs)
    if path.parent.name == "paper" or (path.stem == "tour" and draws):
        return "Code"
    return "Imports" if _only_imports(code) else ""


def _blocks(path: Path, pictures: dict[str, bytes]) -> list[tuple[str, str]]:
    """Each part of a notebook, with the label of the fold that hides it, if one does."""
    blocks = []
    for cell in json.loads(path.read_text("utf-8"))["cells"]:
        text = "".join(cell["source"])
        if cell["cell_type"] == "markdown":
            blocks.append(("", text))
        elif cell["cell_type"] == "code" and (code := _DIRECTIVE.sub("", text).strip()):
            kind = "{.python .exported}" if "#| export" in text else "{.python}"
            blocks.append((_fold(path, code, cell["outputs"]), fenced(code, kind)))
            blocks += [("", _output(output, path.stem, pictures)) for output in cell["outputs"]]
    return [(fold, text) for fold, text in blocks if text]


def notebook_page(root: Path, path: Path) -> Page:
    """A notebook's prose, code and outputs. Folded cells that follow each other share a fold."""
    source = PurePosixPath(path.relative_to(root).as_posix())
    pictures: dict[str, bytes] = {}
    parts = []
    for fold, blocks in groupby(_blocks(path, pictures), key=lambda block: block[0]):
        text = "\n\n".join(text for _, text in blocks)
        parts.append(
            f"<details>\n<summary>{fold}</summary>\n\n{text}\n\n</details>" if fold else text
        )
    origin = f"This page is the notebook `{source}`."
    if module := re.search(r"#\| default_exp ([\w.]+)", path.read_text("utf-8")):
        origin += f" Its cells with a blue edge make up `pga_nbdev.{module[1]}`."
    parts.append(f"::: {{.origin}}\n{origin}\n:::")
    page = markdown_page(source, "\n\n".join(parts))
    page.pictures = pictures
    return page
