"""Checks of a call that a framework traces. The call module does these for any other call."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from opwright import _native
from opwright.errors import ArgumentError
from opwright.frameworks.common.lookup import describe
from opwright.frameworks.common.operator import (
    Operator,
    declared_dtype,
    described,
    tensors_in,
    tensors_of,
)
from opwright.frameworks.common.values import as_items
from opwright.schema.evaluate import TensorInfo
from opwright.schema.model import ITEM_KINDS, Kind, Op, Param
from opwright.schema.solver import Solution, solve


def checked_arguments(
    operator: Operator,
    given: Sequence[Any],
    framework: str,
    is_tensor: Callable[[Any], bool],
    is_symbol: Callable[[Any], bool] = lambda _: False,
) -> list[Any]:
    """The arguments, with lists of tensors as lists, and attributes as plain values or symbols."""

    def attribute(slot: int, arg: Param, value: Any) -> Any:
        items = as_items(value)
        if not any(map(is_symbol, items)):
            return _native.plain_attribute(operator.function, slot, value)
        return tuple(items) if arg.kind in ITEM_KINDS else value

    def tensors(arg: Param, value: Any) -> Any:
        if value is None and arg.optional:
            return None
        is_list = isinstance(value, list | tuple)
        wants_list = arg.kind is Kind.TENSORS
        items = [item for item in as_items(value) if item is not None or not arg.optional_items]
        if is_list != wants_list or not all(map(is_tensor, items)):
            wanted = "a list of tensors" if wants_list else "a tensor"
            raise ArgumentError(
                f"{operator.op.name}: '{arg.name}' must be {wanted} from {framework} ({arg.text}), "
                f"got {describe(value)}"
            )
        return list(value) if is_list else value

    return [
        tensors(arg, value) if arg.tensor else attribute(slot, arg, value)
        for slot, (arg, value) in enumerate(zip(operator.op.args, given, strict=True))
    ]


def solve_traced(
    operator: Operator, args: Sequence[Any], info: Callable[[Any], TensorInfo]
) -> Solution:
    return solve(operator.op, described(operator.op, args, info), operator.infer)


def result_tensors(op: Op, solution: Solution) -> Iterator[tuple[Param, str, Any]]:
    """Each tensor that the call returns, as its result, its dtype and its shape."""
    types = op.types(solution.combination)
    for result, shape in tensors_of(op.results, solution.shapes):
        yield result, declared_dtype(result, types), shape


def destinations(op: Op, out: Any, results: Sequence[Any]) -> list[tuple[Any, Any]]:
    """Pairs each tensor in `out=` with the result that goes into it."""
    wanted = ", ".join(f"{result.name}: {result.text}" for result in op.results)
    wrong = ArgumentError(
        f"{op.name}: {op.out_keyword}= must hold None, or a destination of the right shape and "
        f"dtype, for each of: {wanted}"
    )
    entries = _entry_for_each_result(op, out)
    if not isinstance(entries, list | tuple) or len(entries) != len(results):
        raise wrong
    pairs: list[tuple[Any, Any]] = []
    for param, entry, result in zip(op.results, entries, results, strict=True):
        if entry is None:
            continue
        targets = tensors_in(param, entry)
        sources = tensors_in(param, result)
        if param.dynamic or not sources or len(targets) != len(sources):
            raise wrong
        pairs += zip(targets, sources, strict=True)
    for target, source in pairs:
        if getattr(target, "dtype", None) != source.dtype or target.shape != source.shape:
            raise wrong
    return pairs


def _entry_for_each_result(op: Op, out: Any) -> Any:
    """The destination of an only result needs no tuple around it."""
    if len(op.results) != 1:
        return out
    if op.results[0].kind is Kind.TENSORS or not isinstance(out, list | tuple):
        return [out]
    return out
