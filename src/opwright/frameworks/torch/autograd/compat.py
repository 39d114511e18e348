"""The private names that writes and forward mode need, with the releases that each was seen in."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

from opwright.frameworks.common.releases import PrivateNames
from opwright.frameworks.torch.compat import globals_with

_ALL = "2.8 to 2.14"

NAMES = PrivateNames(
    "torch",
    globals(),
    {
        "CreationMeta": {"torch:_C._autograd.CreationMeta": _ALL},
        "creation_meta": {"torch:_C._autograd._get_creation_meta": _ALL},
        "set_forward_mode": {"torch.autograd.forward_ad:_set_fwd_grad_enabled": _ALL},
    },
)


def __getattr__(name: str) -> Any:
    return NAMES.get(name)


@contextlib.contextmanager
def announcing_dual_level(level: int) -> Iterator[None]:
    """A compiled graph enters a level without setting the variable that tells Python of it."""
    variables = globals_with("dual_level")
    before = variables["_current_level"]
    variables["_current_level"] = level
    try:
        yield
    finally:
        variables["_current_level"] = before


def base_of(tensor: Any) -> Any:
    """What it is a view of, or None."""
    return tensor._base


def version_of(tensor: Any) -> int:
    return int(tensor._version)
