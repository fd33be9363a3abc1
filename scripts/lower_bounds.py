"""Print pip constraints that hold each dependency at its lower bound in pyproject.toml.

Usage: python scripts/lower_bounds.py [NAME..]. A package that is named is left out.
"""

import sys
import tomllib
from pathlib import Path


def lower_bounds(pyproject: Path) -> dict[str, str]:
    project = tomllib.loads(pyproject.read_text("utf-8"))["project"]
    groups = [project["dependencies"], *project["optional-dependencies"].values()]
    return dict(line.split(">=") for group in groups for line in group if ">=" in line)


if __name__ == "__main__":
    for name, version in lower_bounds(Path(__file__).parents[1] / "pyproject.toml").items():
        if name not in sys.argv[1:]:
            print(f"{name}=={version}")
