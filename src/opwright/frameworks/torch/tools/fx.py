"""A call under `torch.fx.symbolic_trace`, whose tensors are proxies without shapes or dtypes."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import torch

from opwright.frameworks.common.operator import Operator
from opwright.frameworks.torch import compat


def tracer_in(values: Sequence[Any]) -> Any:
    """That of the first proxy among the values, or None."""
    for value in compat.tree_leaves(list(values)):
        if isinstance(value, torch.fx.Proxy):
            return value.tracer
    return None


def call(tracer: Any, operator: Operator, given: Sequence[Any], out: Any, device: Any) -> Any:
    """The node calls the op's own function, so it checks and returns what eager code does."""
    op = operator.op
    function = operator.home.functions[op.name]
    positional = []
    keywords = {}
    for arg, value in zip(op.args, given, strict=True):
        if arg.has_default or arg.keyword_only:
            keywords[arg.name] = value
        else:
            positional.append(value)
    if out is not None:
        keywords[str(op.out_keyword)] = out
    if device is not None:
        keywords[str(op.device_keyword)] = device
    if op.writes or op.effects or out is not None:
        torch.fx.node.has_side_effect(function)
    proxy = tracer.create_proxy("call_function", function, tuple(positional), keywords)
    if len(op.results) == 1:
        return proxy
    return tuple(proxy[index] for index in range(len(op.results))) or None
