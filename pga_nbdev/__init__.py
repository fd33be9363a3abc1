"""Subspace PGA: is a language model's geometry organised for prediction?

Names are imported on first use, so that `import pga_nbdev` loads neither torch nor transformers.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .core.errors import PGAError
    from .models.extraction import States, extract
    from .results.profile import Profile, load
    from .studies.arrays import subspace_pga
    from .studies.measurement import measure

__version__ = "0.1.0"

__all__ = ["PGAError", "Profile", "States", "extract", "load", "measure", "subspace_pga"]

_HOMES = {
    "PGAError": "core.errors",
    "Profile": "results.profile",
    "States": "models.extraction",
    "extract": "models.extraction",
    "load": "results.profile",
    "measure": "studies.measurement",
    "subspace_pga": "studies.arrays",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
