"""Move trained convolutional networks between Keras and PyTorch, with proof that they are the same.

Names are imported when they are first used, so importing this package loads neither NumPy nor a framework.
"""

import importlib
from typing import TYPE_CHECKING, Any

from weightport.errors import ShapeError, UnsupportedError, WeightportError
from weightport.version import VERSION as __version__

if TYPE_CHECKING:
    from weightport.api import Model, load, verify
    from weightport.conversion import Conversion, VerificationError, convert
    from weightport.verification import Report

__all__ = [
    "Conversion",
    "Model",
    "Report",
    "ShapeError",
    "UnsupportedError",
    "VerificationError",
    "WeightportError",
    "__version__",
    "convert",
    "load",
    "verify",
]

_HOMES = {
    "Conversion": "conversion",
    "Model": "api",
    "Report": "verification",
    "VerificationError": "conversion",
    "convert": "conversion",
    "load": "api",
    "verify": "api",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
