"""An op's form in torch.ops: its schema, and its values on either side of the dispatcher.

There a sparse matrix is its three dense parts and its shape, which every compiler can trace, and a
number that the op returns is a tensor without dimensions.
"""

from __future__ import annotations

import dataclasses
import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import torch

from opwright.frameworks.common.csr import Parts
from opwright.frameworks.common.operator import returned
from opwright.frameworks.common.values import as_items
from opwright.frameworks.torch.names import SCHEMA_KEYWORDS
from opwright.schema.model import ITEM_KINDS, Kind, Op, Param
from opwright.util.text import unused_name

NUMBERS = {Kind.INT: torch.int64, Kind.FLOAT: torch.float64, Kind.BOOL: torch.bool}
_TYPES = {
    Kind.INT: "SymInt",
    Kind.FLOAT: "float",
    Kind.BOOL: "bool",
    Kind.STR: "str",
    Kind.INTS: "SymInt[]",
    Kind.FLOATS: "float[]",
    Kind.DTYPE: "ScalarType",
    Kind.BOOLS: "bool[]",
    Kind.STRS: "str[]",
}
_CSR_TENSORS = ("values", "cols", "crows")  # as SciPy orders them


def _argument_width(arg: Param) -> int:
    """How many values it is in torch.ops. A sparse matrix is its tensors, and then its shape."""
    return len(_CSR_TENSORS) + 1 if arg.csr else 1


def _result_width(result: Param) -> int:
    return len(_CSR_TENSORS) if result.csr else 1


def schema(op: Op, prefix: str = "") -> str:
    """Such as `(Tensor x, float eps=1e-06) -> (Tensor)`.

    With a `prefix` before each name, it is opwright's own form, in which nothing is keyword-only.
    """
    positional_count = len(op.args) if prefix else op.positional_count
    args = [dataclasses.replace(arg, name=prefix + arg.name) for arg in op.args]
    defaults = [_default(arg) for arg in args]
    taken = {*SCHEMA_KEYWORDS, *(arg.name for arg in args)}
    parameters = []
    for number, arg in enumerate(args):
        if number == positional_count:
            parameters.append("*")
        # A positional parameter may have a default only if all those after it have one.
        shows_default = None not in (defaults[number], *defaults[number:positional_count])
        ending = f"={defaults[number]}" if shows_default else ""
        parameters += [parameter + ending for parameter in _parameters(arg, number, taken)]
    if op.device_keyword:
        parameters.append(f"Device? {op.device_keyword}=None")
    results = []
    for result in op.results:
        results += ["Tensor[]" if result.kind is Kind.TENSORS else "Tensor"] * _result_width(result)
    return f"({', '.join(parameters)}) -> ({', '.join(results)})"


def _parameters(arg: Param, number: int, taken: set[str]) -> list[str]:
    optional = "?" if arg.optional else ""
    if arg.csr:
        parts = [unused_name(f"{arg.name}_{part}", taken) for part in _CSR_TENSORS]
        size = unused_name(f"{arg.name}_size", taken)
        return [*(f"Tensor{optional} {part}" for part in parts), f"SymInt[]{optional} {size}"]
    name = unused_name(arg.name, taken) if arg.name in SCHEMA_KEYWORDS else arg.name
    if arg.tensor:
        alias = f"(a{number}!)" if arg.mut else ""
        brackets = "[]" if arg.kind is Kind.TENSORS else ""
        if arg.optional_items:
            brackets = "?[]"
        return [f"Tensor{alias}{brackets}{optional} {name}"]
    return [f"{_TYPES[arg.kind]}{optional} {name}"]


def _default(arg: Param) -> str | None:
    """The default as a schema spells it, or None if it cannot."""
    value = arg.default
    if not arg.has_default:
        return None
    if any(isinstance(item, float) and not math.isfinite(item) for item in as_items(value)):
        return None
    if arg.kind is Kind.STRS and value is not None:
        return None
    if isinstance(value, str):
        is_plain = value.isascii() and value.isprintable() and arg.kind is Kind.STR
        return json.dumps(value) if is_plain else None
    return repr(list(value) if isinstance(value, tuple) else value)


def forwarding(op: Op, overload: Any) -> Callable[..., Any]:
    """A kernel for `schema(op)` that calls `overload` with every argument by position."""
    taken = {*SCHEMA_KEYWORDS, *(arg.name for arg in op.args)}
    names = [
        parameter.rpartition(" ")[2]
        for number, arg in enumerate(op.args)
        for parameter in _parameters(arg, number, taken)
    ]
    if op.device_keyword:
        names.append(op.device_keyword)
    defaults = lower_arguments(op, [arg.default for arg in op.args], device=None)

    def kernel(*args: Any, **keywords: Any) -> Any:
        # The dispatcher leaves out values that equal their defaults.
        rest = map(keywords.get, names[len(args) :], defaults[len(args) :])
        return overload(*args, *rest)

    return kernel


def lower_arguments(op: Op, args: Sequence[Any], device: Any) -> list[Any]:
    flat: list[Any] = []
    for arg, value in zip(op.args, args, strict=True):
        if arg.csr and value is None:
            flat += [None] * _argument_width(arg)
        elif arg.csr:
            flat += [value.values, value.cols, value.crows, list(value.shape)]
        elif arg.kind is Kind.DTYPE and value is not None:
            flat.append(getattr(torch, value))
        else:
            flat.append(list(value) if isinstance(value, tuple) else value)
    return [*flat, device] if op.device_keyword else flat


def by_argument(op: Op, flat: Sequence[Any]) -> list[Sequence[Any]]:
    """The values in torch.ops of each argument. The dispatcher leaves out trailing defaults."""
    groups = []
    start = 0
    for arg in op.args:
        end = start + _argument_width(arg)
        groups.append(flat[start:end])
        start = end
    return groups


def lift_arguments(op: Op, flat: Sequence[Any]) -> tuple[list[Any], Any]:
    """The arguments and the device."""
    groups = by_argument(op, flat)
    has_device = len(flat) > sum(map(len, groups))
    return list(map(_lift_argument, op.args, groups)), flat[-1] if has_device else None


def _lift_argument(arg: Param, group: Sequence[Any]) -> Any:
    value: Any = group[0] if group else arg.default
    if value is None:
        return None
    if arg.csr:
        _, cols, crows, shape = (*group, None, None, None)[:4]
        return Parts(crows, cols, value, tuple(shape or ()))
    if isinstance(value, torch.dtype):
        return str(value).removeprefix("torch.")
    return tuple(value) if arg.kind in ITEM_KINDS else value


def lower_results(op: Op, results: Iterable[Any], device: Any) -> Any:
    """A result that is absent is empty here, since not every pass of torch's takes None."""
    flat: list[Any] = []
    for result, value in zip(op.results, results, strict=True):
        if value is None and result.kind is Kind.TENSORS:
            flat.append([])
        elif value is None:
            for _ in range(_result_width(result)):
                flat.append(torch.empty(0, dtype=torch.bool, device=device))
        elif result.csr:
            flat += [value.values, value.cols, value.crows]
        else:
            flat.append(value)
    return returned(flat)


def lift_results(op: Op, lowered: Any, shapes: Sequence[Any]) -> list[Any]:
    """One value for each result, given their solved shapes. Numbers stay tensors."""
    is_single = sum(map(_result_width, op.results)) == 1
    flat = iter([lowered] if is_single else lowered or ())
    results = []
    for result, shape in zip(op.results, shapes, strict=True):
        value = next(flat)
        if result.csr:
            value = Parts(values=value, cols=next(flat), crows=next(flat), shape=shape)
        results.append(None if result.tensor and shape is None else value)
    return results
