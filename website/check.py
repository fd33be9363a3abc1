"""Check the built site: python -m website.check [WORD...]

Exits with status 1 on any fault. With words, the browser opens only the pages that match.
"""

import sys

from . import OUT
from .browser import WIDTHS, browser_faults, find_browser, use_faults
from .links import link_faults, search_faults


def main(*words: str) -> None:
    pages = sorted(OUT.rglob("*.html"))
    chosen = [p for p in pages if not words or any(w in str(p.relative_to(OUT)) for w in words)]
    if not chosen:
        sys.exit("There is no page to check. Run `make site`.")
    if not (program := find_browser()):
        sys.exit("The check needs Chrome or Chromium: put one on PATH, or name it in CHROMIUM.")
    faults = [] if words else link_faults(OUT, pages) + search_faults(OUT, pages)
    faults += use_faults(OUT, program) + browser_faults(OUT, chosen, program)
    widths = " and ".join(map(str, WIDTHS))
    print(*faults, f"{len(faults)} faults in {len(chosen)} pages, at {widths} px.", sep="\n")
    sys.exit(bool(faults))


if __name__ == "__main__":
    main(*sys.argv[1:])
