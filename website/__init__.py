"""Builds and checks the site. `make site` does both."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
STAGE = ROOT / "_proc"
OUT = ROOT / "_docs"
