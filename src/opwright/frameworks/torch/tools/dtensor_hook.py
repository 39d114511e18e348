"""Gives DTensor a handler for each op in torch.ops, once the user has imported both."""

from __future__ import annotations

import functools
import sys
from typing import Any

from opwright.frameworks.common.operator import Operator
from opwright.frameworks.torch import compat
from opwright.imported import OpsModule

_waiting: list[tuple[Operator | None, Any]] = []


def introduce(module: OpsModule) -> None:
    while _waiting:
        _install(*_waiting.pop())


def offer(operator: Operator | None, overload: Any) -> None:
    """`operator` is None for an op of helpers.py that takes a list of tensors first."""
    if hasattr(sys.modules.get("torch.distributed.tensor"), "DTensor"):
        _install(operator, overload)
    else:
        _waiting.append((operator, overload))


def _install(operator: Operator | None, overload: Any) -> None:
    compat.dtensor_handlers[overload] = functools.partial(_handle, operator)


def _handle(operator: Operator | None, overload: Any, flat: Any, keywords: Any) -> Any:
    from opwright.frameworks.torch.tools import dtensor

    if operator is None:
        return dtensor.call_helper(overload, *flat)
    return dtensor.call(operator, overload, flat)
