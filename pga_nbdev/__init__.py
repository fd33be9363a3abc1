"""Subspace PGA: is a language model's geometry organised for prediction?

Names are imported on first use, so that `import pga_nbdev` loads neither torch nor transformers.
"""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .core._aliases import MovedModules

if TYPE_CHECKING:
    from .core.errors import PGAError
    from .models.extraction import States, extract
    from .results._figures import plot
    from .results._track import Track
    from .results.comparison import Comparison
    from .results.diagnosis import Diagnosis
    from .results.profile import Profile, load
    from .studies._ablation import ablate
    from .studies._agreeing import rsa
    from .studies._analysing import lens, mantel, spectral
    from .studies._intervening import intervene
    from .studies._probing import probe
    from .studies._tracking import track
    from .studies.arrays import subspace_pga
    from .studies.callback import PGACallback
    from .studies.comparing import compare
    from .studies.diagnosing import diagnose
    from .studies.measurement import measure, measure_all
    from .studies.monitoring import monitor, plot_history

__version__ = "0.1.0"

sys.meta_path.append(MovedModules())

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
    "Comparison": "results.comparison",
    "Diagnosis": "results.diagnosis",
    "PGACallback": "studies.callback",
    "PGAError": "core.errors",
    "Profile": "results.profile",
    "States": "models.extraction",
    "Track": "results._track",
    "ablate": "studies._ablation",
    "compare": "studies.comparing",
    "diagnose": "studies.diagnosing",
    "extract": "models.extraction",
    "intervene": "studies._intervening",
    "lens": "studies._analysing",
    "load": "results.profile",
    "mantel": "studies._analysing",
    "measure": "studies.measurement",
    "measure_all": "studies.measurement",
    "monitor": "studies.monitoring",
    "plot": "results._figures",
    "plot_history": "studies.monitoring",
    "probe": "studies._probing",
    "rsa": "studies._agreeing",
    "spectral": "studies._analysing",
    "subspace_pga": "studies.arrays",
    "track": "studies._tracking",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
