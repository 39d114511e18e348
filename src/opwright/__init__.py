"""Declare a tensor op once, build one wheel for every GPU and CPU, call it from any framework."""

from __future__ import annotations

from opwright.errors import (
    ArgumentError,
    BuildError,
    Error,
    GradientError,
    KernelError,
    UnavailableError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from opwright.loader import load
    from opwright.runtime.explain import Explanation, explain
    from opwright.runtime.machine import use

__version__ = "0.2.0"

__all__ = [
    "ArgumentError",
    "BuildError",
    "Error",
    "Explanation",
    "GradientError",
    "KernelError",
    "UnavailableError",
    "explain",
    "load",
    "use",
]

# Every ops package imports this module, so the rest is imported when it is first asked for.
_LAZY = {
    "Explanation": "opwright.runtime.explain",
    "explain": "opwright.runtime.explain",
    "load": "opwright.loader",
    "use": "opwright.runtime.machine",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'opwright' has no attribute '{name}'")
    import importlib

    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
