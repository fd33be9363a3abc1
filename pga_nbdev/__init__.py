"""Subspace PGA: is a language model's geometry organised for prediction?

    profile = pga.measure("EleutherAI/pythia-70m", n=200)  # z at each layer
    pga.diagnose("EleutherAI/pythia-70m", n=200)  # can it be trusted, and why is it low?

Each function's help explains its arguments. Names are imported on first use, so that
`import pga_nbdev` loads neither torch nor transformers.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

# The one list of public names. Type checkers read it as it stands, and `HOMES` is parsed from it.
# Each name from `analyses` is also a command, in this order.
if TYPE_CHECKING:
    # isort: off
    from .core.errors import PGAError as PGAError
    from .models.states import States as States, extract as extract
    from .results.result import Profile as Profile, load as load, plot as plot
    from .studies.measure import subspace_pga as subspace_pga
    from .studies.measure import measure as measure, measure_all as measure_all
    from .studies.compare import Comparison as Comparison, compare as compare
    from .studies.track import Track as Track, track as track
    from .studies.monitor import PGACallback as PGACallback, monitor as monitor
    from .studies.track import plot_history as plot_history
    from .analyses.ablate import ablate as ablate
    from .analyses.bands import bands as bands, plot_bands as plot_bands
    from .analyses.spectral import spectral as spectral
    from .analyses.lens import lens as lens
    from .analyses.mantel import mantel as mantel
    from .analyses.probe import probe as probe
    from .analyses.rsa import rsa as rsa
    from .analyses.intervene import intervene as intervene
    from .diagnosis.diagnose import Diagnosis as Diagnosis, diagnose as diagnose

__version__ = "0.2.0"

HOMES = {
    name.name: f"{__name__}.{line.module}"
    for line in ast.walk(ast.parse(Path(__file__).read_bytes()))
    if isinstance(line, ast.ImportFrom) and line.level
    for name in line.names
}
__all__ = sorted(HOMES)


def __getattr__(name: str) -> Any:
    if name not in HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(HOMES[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
