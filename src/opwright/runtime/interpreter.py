"""Runs a recorded program with NumPy. It is slow, and it defines what each program means."""

from __future__ import annotations

import ctypes
import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from types import SimpleNamespace
from typing import Any

import numpy as np

from opwright.backends.portable.opcodes import CODES, INDEX, KINDS, PER_ROW, SKIPPING, TYPES
from opwright.frameworks.numpy.adapter import ADAPTER
from opwright.frameworks.numpy.dtypes import as_stored
from opwright.random import random_bits
from opwright.runtime.program import Instruction, Operand, Program


class _Failed(Exception):
    """An index is out of range, or a requirement does not hold."""


def run(address: int) -> str | None:
    """Returns why the program failed, if it did. The caller has checked its version and kind."""
    program = Program.from_address(address)
    try:
        with np.errstate(all="ignore"):
            _KINDS[KINDS[program.kind]](program, program.shape[: program.ndim])
    except _Failed as failure:
        return str(failure)
    return None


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
    if name in ("argmax", "argmin"):
        if not values.shape[-1]:
            return np.full((*values.shape[:-1], 1), -1)
        return getattr(values, name)(-1, keepdims=True)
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


def _fma_of_numbers(a: float, b: float, c: float, is_narrow: bool) -> float:
    """NumPy has none. For float32 it rounds to an odd double, which then rounds as if only once."""
    if not all(map(math.isfinite, (a, b, c))):
        return c if math.isfinite(a) and math.isfinite(b) else a * b + c
    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if exact == 0:
        return a * b + c
    try:
        rounded = float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf
    if is_narrow and rounded != exact and not np.float64(rounded).view(np.int64) & 1:
        return math.nextafter(rounded, math.inf if exact > rounded else -math.inf)
    return rounded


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
    "pow": _in_double(np.float_power),  # np.power takes x ** 0.5 as a square root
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
    "exp2": _in_double(np.exp2),
    "log": _in_double(np.log),
    "log2": _in_double(np.log2),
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
    if code == "fma":
        operands = (_wide(values[n]) for n in (instruction.a, instruction.b, instruction.c))
        is_narrow = TYPES[instruction.type] == "float32"
        return np.vectorize(_fma_of_numbers, [float])(*operands, is_narrow)
    if code == "bit_cast":
        return values[instruction.a].view(TYPES[instruction.type])
    if code == "require":
        if not values[instruction.a].all():
            message = ctypes.string_at(program.constants[instruction.b].integer)
            raise _Failed(message.decode(errors="replace"))
        return values[instruction.a]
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


def _places(program: Program, shape: Sequence[int]) -> tuple[Any, tuple[Any, ...]]:
    """Which places are not skipped, and their elements in `_with_indexed_axis`."""
    indices = _array(program.operands[2], shape)
    taken = indices >= 0 if program.operands[2].role == SKIPPING else np.ones(shape, bool)
    bad = indices[taken & ((indices < 0) | (indices >= program.extent))]
    if bad.size:
        raise _Failed(
            f"ow::{KINDS[program.kind]}: "
            f"the index {bad[0]} is out of range for an axis of size {program.extent}"
        )
    return taken, (*np.nonzero(taken), indices[taken])


def _with_indexed_axis(program: Program, operand: Operand, shape: Sequence[int]) -> Any:
    return _array(operand, [*shape, program.extent], [program.step])


def _gather(program: Program, shape: Sequence[int]) -> None:
    taken, places = _places(program, shape)
    out = _array(program.operands[0], shape)
    out[taken] = _with_indexed_axis(program, program.operands[1], shape)[places]
    out[~taken] = np.zeros((), out.dtype)


def _scatter(program: Program, shape: Sequence[int]) -> None:
    taken, places = _places(program, shape)
    source = _array(program.operands[1], shape)
    _with_indexed_axis(program, program.operands[0], shape)[places] = source[taken]


def _scatter_add(program: Program, shape: Sequence[int]) -> None:
    taken, places = _places(program, shape)
    out = _with_indexed_axis(program, program.operands[0], shape)
    source = _array(program.operands[1], shape)[taken]
    # Many places are one address here, so they are grouped by their offset in the memory.
    offsets = sum(
        place * (stride // out.itemsize) for place, stride in zip(places, out.strides, strict=True)
    )
    _, firsts, groups = np.unique(offsets, return_index=True, return_inverse=True)
    distinct = tuple(place[firsts] for place in places)
    sums = _wide(out[distinct])
    np.add.at(sums, groups, source.astype(sums.dtype))
    out[distinct] = sums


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


_KINDS: dict[str, Callable[[Program, Sequence[int]], None]] = {
    "map": _map,
    "rows": _map,
    "sum_to": _reduce,
    "max_to": _reduce,
    "min_to": _reduce,
    "gather": _gather,
    "scatter": _scatter,
    "scatter_add": _scatter_add,
    "cumsum": _cumsum,
    "largest": _top_k,
    "smallest": _top_k,
}
