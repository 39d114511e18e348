"""Calls an op's `infer` function, and checks what it returns."""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from opwright.errors import ArgumentError
from opwright.schema.model import ITEM_KINDS, MAX_RANK, Kind, Op, Param

_Shape = tuple[int, ...]


def inferred_shapes(
    op: Op, given: Mapping[str, Any], infer: Callable[..., object]
) -> dict[str, _Shape | list[_Shape] | None]:
    """The shape, or list of shapes, for each tensor result whose size the kernel does not set."""
    try:
        answer = infer(*(_argument(arg, given[arg.name]) for arg in op.args))
    except Exception as error:
        raise ArgumentError(
            f"{op.name}: {op.infer} raised {type(error).__name__}: {error}"
        ) from error
    wanted = [result for result in op.results if result.tensor and not result.tensor.dynamic]
    # One result may come bare, and a result that is no tensor may have a place or not.
    readings: list[tuple[Sequence[Param], Any]] = [
        (wanted, [answer]),
        (wanted, answer),
        (op.results, answer),
    ]
    for results, entries in readings:
        try:
            pairs = zip(results, entries, strict=True)
            return {
                result.name: _entry(result, entry) for result, entry in pairs if result in wanted
            }
        except (TypeError, ValueError):
            continue
    names = ", ".join(result.name for result in wanted)
    raise ArgumentError(
        f"{op.name}: {op.infer} must return a shape for each of {names} (a list of shapes for a "
        f"list), with at most {MAX_RANK} sizes and none negative, got {answer!r}"
    )


def _argument(arg: Param, value: Any) -> object:
    """What the function is given for an argument: a tensor's shape, or an attribute."""
    if value is None:
        return None
    if arg.kind is Kind.TENSOR:
        return value.shape
    if arg.kind is Kind.TENSORS:
        return [None if tensor is None else tensor.shape for tensor in value]
    return list(value) if arg.kind in ITEM_KINDS else value


def _entry(result: Param, entry: Any) -> _Shape | list[_Shape] | None:
    if entry is None and result.condition:
        return None
    return [_shape(item) for item in entry] if result.kind is Kind.TENSORS else _shape(entry)


def _shape(sizes: Any) -> _Shape:
    shape = tuple(size if _is_symbol(size) else operator.index(size) for size in sizes)
    numbers = [size for size in shape if isinstance(size, int)]
    if len(shape) > MAX_RANK or not all(0 <= size < 2**63 for size in numbers):
        raise ValueError(shape)
    return shape


def _is_symbol(size: object) -> bool:
    """Asking one of these for its value would fix it, or fail."""
    return type(size).__name__ in ("SymInt", "_DimExpr", "OpenSize")
