"""Runs a recorded program with NumPy. It is slow, and it defines what each program means."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np

from opwright.backends.portable.opcodes import CODES, INDEX, KINDS, PER_ROW, TYPES
from opwright.frameworks.numpy.adapter import ADAPTER
from opwright.frameworks.numpy.dtypes import as_stored
from opwright.random import random_bits
from opwright.runtime.program import Instruction, Operand, Program


def run(address: int) -> str | None:
    """Returns why the program failed, if it did. The caller has checked its version and kind."""
    program = Program.from_address(address)
    with np.errstate(all="ignore"):
        return _KINDS[KINDS[program.kind]](program, program.shape[: program.ndim])


def _array(operand: Operand, shape: Sequence[int], more: Sequence[int] = ()) -> Any:
    """The operand's memory. `more` has the strides of any axes after the program's own."""
    strides = [*operand.strides[: len(shape) - len(more)], *more]
    dtype = ADAPTER.dtype(operand.dtype)
    if operand.role == INDEX:
        places = np.indices(shape, np.int64, sparse=True)
        offsets = sum(place * stride for place, stride in zip(places, strides, strict=True))
        return np.broadcast_to(offsets, shape)
    if not math.prod(shape):
        return np.empty(shape, dtype)
    interface = {
        "version": 3,
        "data": (operand.data, False),
        "typestr": f"|V{dtype.itemsize}",
        "shape": tuple(shape),
        "strides": tuple(stride * dtype.itemsize for stride in strides),
    }
    return np.asarray(SimpleNamespace(__array_interface__=interface)).view(dtype)


def _wide(array: Any) -> Any:
    return array.astype(np.int64 if array.dtype.kind in "biu" else np.float64)


def _store(array: Any, values: Any) -> None:
    narrow = array.dtype.kind not in "biu" and array.dtype.itemsize < 4
    array[...] = as_stored(values.astype(np.float32), array.dtype) if narrow else values


def _fold(name: str, values: Any, axes: tuple[int, ...]) -> Any:
    if name == "sum":
        return _wide(values).sum(axes, keepdims=True)
    if values.dtype.kind == "f":
        lowest, highest = -np.inf, np.inf
    else:
        lowest, highest = np.iinfo(values.dtype).min, np.iinfo(values.dtype).max
    if name == "max":
        return values.max(axes, keepdims=True, initial=lowest)
    return values.min(axes, keepdims=True, initial=highest)


def _in_double(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *operands: function(*map(_wide, operands))


def _rounding_to(dtype: str) -> Callable[[Any], Any]:
    return lambda a: as_stored(a, ADAPTER.dtype(dtype))


_BINARY: dict[str, Callable[[Any, Any], Any]] = {
    "add": np.add,
    "subtract": np.subtract,
    "multiply": np.multiply,
    "divide": np.divide,
    "minimum": np.minimum,
    "maximum": np.maximum,
    "floor_divide": np.floor_divide,
    "equal": np.equal,
    "less": np.less,
    "less_equal": np.less_equal,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "pow": _in_double(np.power),
    "modulo": np.mod,
    "shift_left": lambda a, b: a << (b & (8 * a.itemsize - 1)),
    "shift_right": lambda a, b: a >> (b & (8 * a.itemsize - 1)),
    "random": random_bits,
}
_UNARY: dict[str, Callable[[Any], Any]] = {
    "abs": np.abs,
    "floor": np.floor,
    "ceil": np.ceil,
    "sqrt": np.sqrt,
    "exp": _in_double(np.exp),
    "log": _in_double(np.log),
    "tanh": _in_double(np.tanh),
    "sin": _in_double(np.sin),
    "cos": _in_double(np.cos),
    "expm1": _in_double(np.expm1),
    "log1p": _in_double(np.log1p),
    **{code: _rounding_to(code.removeprefix("as_")) for code in CODES if code.startswith("as_")},
    "cast": np.asarray,
    "not": np.invert,
    "negate": np.negative,
    "round": np.rint,
    "rsqrt": lambda a: 1 / np.sqrt(_wide(a)),
    "sigmoid": lambda a: 1 / (1 + np.exp(-_wide(a))),
    "erf": np.vectorize(math.erf, [float]),
}


def _evaluate(program: Program, shape: Sequence[int]) -> dict[int, Any]:
    """The value that is stored in each output."""
    values: list[Any] = []
    stored = {}
    for instruction in program.instructions[: program.instruction_count]:
        value = _execute(program, instruction, values, shape)
        if CODES[instruction.code] == "store":
            stored[instruction.a] = value
        values.append(value.astype(TYPES[instruction.type]))
    return stored


def _execute(
    program: Program, instruction: Instruction, values: list[Any], shape: Sequence[int]
) -> Any:
    """`values` has those of the instructions before it."""
    code = CODES[instruction.code]
    if code == "load":
        operand = program.operands[instruction.a]
        return _array(operand, _own_shape(operand, shape))
    if code == "constant":
        constant = program.constants[instruction.a]
        is_real = np.dtype(TYPES[instruction.type]).kind == "f"
        return np.full([1] * len(shape), constant.real if is_real else constant.integer)
    if code == "store":
        return values[instruction.b]
    if code == "where":
        return np.where(values[instruction.a], values[instruction.b], values[instruction.c])
    if code in _BINARY:
        return _BINARY[code](values[instruction.a], values[instruction.b])
    if code in _UNARY:
        return _UNARY[code](values[instruction.a])
    row = np.broadcast_to(values[instruction.a], shape)
    return _fold(code.removeprefix("row_"), row, (-1,))


def _own_shape(operand: Operand, shape: Sequence[int]) -> list[int]:
    return [*shape[:-1], 1 if operand.role == PER_ROW else shape[-1]]


def _map(program: Program, shape: Sequence[int]) -> None:
    for number, values in _evaluate(program, shape).items():
        operand = program.operands[number]
        _store(_array(operand, _own_shape(operand, shape)), values)


def _reduce(program: Program, shape: Sequence[int]) -> None:
    out = program.operands[0]
    last = len(shape) - 1
    axes = tuple(range(program.extent, last))
    if not out.strides[last]:
        axes += (last,)
    values = np.broadcast_to(_evaluate(program, shape)[0], shape)
    totals = _fold(KINDS[program.kind].removesuffix("_to"), values, axes)
    _store(_array(out, totals.shape), totals)


def _bad_index(program: Program, indices: Any) -> str | None:
    bad = indices[(indices < 0) | (indices >= program.extent)]
    if not bad.size:
        return None
    return (
        f"ow::{KINDS[program.kind]}: "
        f"the index {bad[0]} is out of range for an axis of size {program.extent}"
    )


def _with_indexed_axis(program: Program, operand: Operand, shape: Sequence[int]) -> Any:
    return _array(operand, [*shape, program.extent], [program.step])


def _gather(program: Program, shape: Sequence[int]) -> str | None:
    indices = _array(program.operands[2], shape)
    if failure := _bad_index(program, indices):
        return failure
    source = _with_indexed_axis(program, program.operands[1], shape)
    _array(program.operands[0], shape)[...] = source[(*np.indices(shape), indices)]
    return None


def _scatter_add(program: Program, shape: Sequence[int]) -> str | None:
    indices = _array(program.operands[2], shape)
    if failure := _bad_index(program, indices):
        return failure
    out = _with_indexed_axis(program, program.operands[0], shape)
    source = _array(program.operands[1], shape)
    places = (*np.indices(shape), indices)
    # Many places are one address here, so they are grouped by their offset in the memory.
    offsets = sum(
        place * (stride // out.itemsize) for place, stride in zip(places, out.strides, strict=True)
    )
    _, firsts, groups = np.unique(np.ravel(offsets), return_index=True, return_inverse=True)
    distinct = tuple(place.ravel()[firsts] for place in places)
    sums = _wide(out[distinct])
    np.add.at(sums, groups, source.astype(sums.dtype).ravel())
    out[distinct] = sums
    return None


def _cumsum(program: Program, shape: Sequence[int]) -> None:
    _store(_array(program.operands[0], shape), _wide(_array(program.operands[1], shape)).cumsum(-1))


def _top_k(program: Program, shape: Sequence[int]) -> None:
    x = _array(program.operands[2], shape)
    short = [*shape[:-1], program.extent]
    if KINDS[program.kind] == "largest":  # from the end, so that equal values keep their order
        order = shape[-1] - 1 - _wide(x[..., ::-1]).argsort(-1, kind="stable")[..., ::-1]
    else:
        order = _wide(x).argsort(-1, kind="stable")
    order = order[..., : program.extent]
    _array(program.operands[0], short)[...] = np.take_along_axis(x, order, -1)
    _array(program.operands[1], short)[...] = order


_KINDS: dict[str, Callable[[Program, Sequence[int]], str | None]] = {
    "map": _map,
    "rows": _map,
    "sum_to": _reduce,
    "max_to": _reduce,
    "min_to": _reduce,
    "gather": _gather,
    "scatter_add": _scatter_add,
    "cumsum": _cumsum,
    "largest": _top_k,
    "smallest": _top_k,
}
