"""Find, in the built files, each link that leads nowhere and each file that comes from outside."""

import json
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup

_OUTSIDE_IN_CSS = re.compile(r"""(?:url\(|@import)\s*["']?((?:https?:)?//[^"')]+)""")


def _read(page: Path) -> tuple[set[str], list[tuple[str, str]]]:
    """A page's anchors, and each address in it with the tag that holds it."""
    tags = BeautifulSoup(page.read_text("utf-8"), "html.parser")
    anchors = {str(tag["id"]) for tag in tags.find_all(id=True)}
    addresses = [
        (tag.name, str(tag[key])) for key in ("href", "src") for tag in tags.select(f"[{key}]")
    ]
    return anchors, addresses


def link_faults(site: Path, pages: list[Path]) -> list[str]:
    """What is wrong with the links, pictures, scripts and styles of `pages`."""
    read = {page.resolve(): _read(page) for page in pages}
    faults = []
    for page, (_, addresses) in read.items():
        name = page.relative_to(site.resolve())
        for tag, address in dict.fromkeys(addresses):
            parts = urlsplit(address)
            if parts.netloc and tag != "a":
                faults.append(f"{name}: loads {address} from outside")
            if parts.scheme or parts.netloc:
                continue
            target = (page.parent / unquote(parts.path)).resolve() if parts.path else page
            target = target / "index.html" if target.is_dir() else target
            if not target.is_relative_to(site.resolve()) or not target.exists():
                faults.append(f"{name}: {address} is not on the site")
            elif (
                parts.fragment and target in read and unquote(parts.fragment) not in read[target][0]
            ):
                faults.append(f"{name}: {address} names no heading")
    for sheet in site.rglob("*.css"):
        found = _OUTSIDE_IN_CSS.findall(sheet.read_text("utf-8"))
        faults += [f"{sheet.relative_to(site)}: loads {url} from outside" for url in found]
    return faults


def search_faults(site: Path, pages: list[Path]) -> list[str]:
    """The pages that the search would never find."""
    index = json.loads((site / "search.json").read_text("utf-8"))
    known = {entry["href"].partition("#")[0] for entry in index}
    names = [page.relative_to(site).as_posix() for page in pages]
    return [f"{name}: is not in the search" for name in names if name not in known]
