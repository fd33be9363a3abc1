"""Puts the paper's notebooks and settings.ini into the wheel. All else is in pyproject.toml."""

import shutil
from pathlib import Path

from setuptools import setup
from setuptools.command.build_py import build_py


class BuildWithNotebooks(build_py):
    def run(self) -> None:
        super().run()
        shipped = Path(self.build_lib, "pga_nbdev", "_shipped")
        shutil.rmtree(shipped, ignore_errors=True)
        shutil.copytree(
            "nbs/paper", shipped / "nbs" / "paper", ignore=shutil.ignore_patterns(".*", "_*")
        )
        shutil.copy("settings.ini", shipped)


setup(cmdclass={"build_py": BuildWithNotebooks})
