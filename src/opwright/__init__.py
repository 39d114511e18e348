"""Declare a tensor op once, build one wheel for every GPU and CPU, call it from any framework."""

from __future__ import annotations

from opwright.errors import (
    ArgumentError,
    BuildError,
    DeviceError,
    DeviceMemoryError,
    Error,
    FallbackWarning,
    GradientError,
    KernelError,
    UnavailableError,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from opwright.frameworks.numpy.device_array import DeviceArray, to_device
    from opwright.frameworks.paddle.device import enable_paddle_device
    from opwright.loader import load
    from opwright.loader.inline import load_inline
    from opwright.plugins import Plugin, Toolchain
    from opwright.registration import kernel
    from opwright.runtime.dispatch.machine import use
    from opwright.runtime.explain import explain
    from opwright.runtime.explanation import Explanation
    from opwright.runtime.listing import DeviceInfo, devices

__version__ = "0.4.0"

__all__ = [
    "ArgumentError",
    "BuildError",
    "DeviceArray",
    "DeviceError",
    "DeviceInfo",
    "DeviceMemoryError",
    "Error",
    "Explanation",
    "FallbackWarning",
    "GradientError",
    "KernelError",
    "Plugin",
    "Toolchain",
    "UnavailableError",
    "devices",
    "enable_paddle_device",
    "explain",
    "kernel",
    "load",
    "load_inline",
    "to_device",
    "use",
]

# Every ops package imports this module, so the rest is imported when it is first asked for.
_LAZY = {
    "DeviceArray": "opwright.frameworks.numpy.device_array",
    "to_device": "opwright.frameworks.numpy.device_array",
    "enable_paddle_device": "opwright.frameworks.paddle.device",
    "Plugin": "opwright.plugins",
    "Toolchain": "opwright.plugins",
    "DeviceInfo": "opwright.runtime.listing",
    "devices": "opwright.runtime.listing",
    "Explanation": "opwright.runtime.explanation",
    "explain": "opwright.runtime.explain",
    "kernel": "opwright.registration",
    "load": "opwright.loader",
    "load_inline": "opwright.loader.inline",
    "use": "opwright.runtime.dispatch.machine",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module 'opwright' has no attribute '{name}'")
    import importlib

    return getattr(importlib.import_module(_LAZY[name]), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
