"""Subspace PGA: is a language model's geometry organised for prediction?

Names are imported on first use, so that `import pga_nbdev` loads neither torch nor transformers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.errors import PGAError
    from .models.states import States, extract
    from .results.overlay import plot
    from .studies.track import Track
    from .studies.compare import Comparison
    from .diagnosis.diagnose import Diagnosis
    from .results.result import Profile, load
    from .analyses.ablate import ablate
    from .analyses.rsa import rsa
    from .analyses.analysis import lens, mantel, spectral
    from .analyses.intervene import intervene
    from .analyses.probe import probe
    from .studies.track import track
    from .studies.arrays import subspace_pga
    from .studies.monitor import PGACallback
    from .studies.compare import compare
    from .diagnosis.diagnose import diagnose
    from .studies.measure import measure, measure_all
    from .studies.monitor import monitor, plot_history

__version__ = "0.1.0"

__all__ = [
    "Comparison",
    "Diagnosis",
    "PGACallback",
    "PGAError",
    "Profile",
    "States",
    "Track",
    "ablate",
    "compare",
    "diagnose",
    "extract",
    "intervene",
    "lens",
    "load",
    "mantel",
    "measure",
    "measure_all",
    "monitor",
    "plot",
    "plot_history",
    "probe",
    "rsa",
    "spectral",
    "subspace_pga",
    "track",
]

_HOMES = {
    "Comparison": "studies.compare",
    "Diagnosis": "diagnosis.diagnose",
    "PGACallback": "studies.monitor",
    "PGAError": "core.errors",
    "Profile": "results.result",
    "States": "models.states",
    "Track": "studies.track",
    "ablate": "analyses.ablate",
    "compare": "studies.compare",
    "diagnose": "diagnosis.diagnose",
    "extract": "models.states",
    "intervene": "analyses.intervene",
    "lens": "analyses.analysis",
    "load": "results.result",
    "mantel": "analyses.analysis",
    "measure": "studies.measure",
    "measure_all": "studies.measure",
    "monitor": "studies.monitor",
    "plot": "results.overlay",
    "plot_history": "studies.monitor",
    "probe": "analyses.probe",
    "rsa": "analyses.rsa",
    "spectral": "analyses.analysis",
    "subspace_pga": "studies.arrays",
    "track": "studies.track",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
