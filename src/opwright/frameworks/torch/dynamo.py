"""Lets torch.compile put an op in its graph."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

import torch

from opwright.frameworks.common.operator import operator_of
from opwright.frameworks.torch import compat
from opwright.frameworks.torch.autograd.forward_mode import call_in_graph
from opwright.imported import OpsModule

_NUMPY_ARRAY = getattr(sys.modules.get("numpy"), "ndarray", ())
_graph_break = compat.graph_break

# Where a graph breaks at an op, Dynamo would go on to compile the Python that serves the call.
compat.skip_package("opwright")


def introduce(module: OpsModule) -> None:
    for function in module.functions.values():
        substitute = torch.compiler.substitute_in_graph(function, skip_signature_check=True)
        substitute(_stand_in(function))


def _stand_in(function: Callable[..., Any]) -> Any:
    """What Dynamo traces in place of the op's built-in function."""

    # Dynamo does not look inside this. It runs it on fake tensors, which take the op to torch.ops.
    # Dynamo has rules for some names of functions and of keywords, so it sees none of the op's.
    def node(args: Any, kwargs: Any) -> Any:
        return call_in_graph(function, args, kwargs)

    def makes_tensors() -> bool:
        return any(result.tensor for result in operator_of(function).op.results)

    def device_keyword() -> str | None:
        return operator_of(function).op.device_keyword

    node.__name__ = node.__qualname__ = f"call_{function.__name__}_op"
    torch.compiler.allow_in_graph(node)
    torch.compiler.assume_constant_result(makes_tensors)
    torch.compiler.assume_constant_result(device_keyword)

    def stand_in(*args: Any, **kwargs: Any) -> Any:
        in_torch = False
        for given in (*args, *kwargs.values()):
            for value in given if isinstance(given, (list, tuple)) else (given,):
                if isinstance(value, _NUMPY_ARRAY):  # the graph would turn it into a tensor
                    _graph_break()
                in_torch |= isinstance(value, (torch.Tensor, torch.device))
        if not in_torch and kwargs.get(device_keyword() or "") in (None, "cpu") and makes_tensors():
            _graph_break()  # its results are NumPy's
        return node(args, kwargs)

    compat.exempt_from_skipping(stand_in)
    compat.exempt_from_skipping(makes_tensors)
    compat.exempt_from_skipping(device_keyword)
    return stand_in
