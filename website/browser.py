"""Open pages in a browser, at a desktop's width and a phone's, and report what looks wrong."""

import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

from playwright.sync_api import sync_playwright

WIDTHS = (1280, 375)
BROWSERS = ("google-chrome", "chromium", "chromium-browser")
_INSPECT = Path(__file__).with_name("inspect.js").read_text("utf-8")


class _Quiet(SimpleHTTPRequestHandler):
    def log_message(self, *_: Any) -> None:
        pass


@contextmanager
def served(folder: Path) -> Iterator[str]:
    """The address of a folder, served on this machine alone."""
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(_Quiet, directory=folder)) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/"
        finally:
            server.shutdown()


def find_browser() -> str | None:
    """The program that CHROMIUM names, or else Chrome or Chromium on PATH."""
    names = [os.environ["CHROMIUM"]] if "CHROMIUM" in os.environ else BROWSERS
    return next(filter(None, map(shutil.which, names)), None)


# What someone types into the search, and the page of the first answer.
SEARCHES = {
    "csv": "docs/texts.html",
    "--per-text": "reference/commands.html",
    "--bootstrap": "reference/commands.html",
    "cache": "docs/|reference/",
}


def use_faults(site: Path, program: str) -> list[str]:
    """Search the site, and open its sidebar by keyboard."""
    faults = []
    with served(site) as address, sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program).new_page()
        for query, wanted in SEARCHES.items():
            tab.goto(address + "index.html")
            tab.locator("#quarto-search input").fill(query)
            first = tab.locator("a.search-result-link").first.get_attribute("href") or ""
            if not re.search(wanted, first):
                faults.append(f"a search for {query} gives {first} first, and not {wanted}")
        tab.goto(address + "index.html")
        tab.locator("#quarto-sidebar a[href*=tour]").focus()
        for key in ("Tab", "Enter"):
            tab.keyboard.press(key)
        if tab.evaluate("document.activeElement.ariaExpanded") != "true":
            faults.append("the sidebar does not open by keyboard")
    return faults


def browser_faults(site: Path, pages: list[Path], program: str) -> list[str]:
    """Overflow, broken pictures and formulas, failed scripts, and requests to the outside."""
    faults = []
    found: list[str] = []

    def refuse(route: Any) -> None:
        found.append(f"asks for {route.request.url}, which is outside")
        route.abort()

    with served(site) as address, sync_playwright() as playwright:
        tab = playwright.chromium.launch(executable_path=program).new_page()
        tab.route(lambda url: not url.startswith(address), refuse)
        tab.on("pageerror", lambda error: found.append(f"a script fails: {error.message}"))
        for page in pages:
            name = page.relative_to(site).as_posix()
            tab.goto(address + name, timeout=120_000)
            for width in WIDTHS:
                tab.set_viewport_size({"width": width, "height": 800})
                found += [f"at {width} px, {fault}" for fault in tab.evaluate(_INSPECT)]
            faults += [f"{name}: {fault}" for fault in found]
            found.clear()
    return faults
