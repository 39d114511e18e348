"""Draws calls that a declaration allows: their sizes and attributes, without any data."""

from __future__ import annotations

import dataclasses
import math
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from opwright.errors import ArgumentError
from opwright.schema.evaluate import TensorInfo, Undefined, Unknown, evaluate
from opwright.schema.model import MAX_RANK, Dim, Expr, Kind, Op, Param, TensorType
from opwright.schema.solver import solve

Infer = Callable[..., object] | None

_MOST_ELEMENTS = 1 << 20


class Style(NamedTuple):
    sizes: tuple[int, ...]
    ranks: tuple[int, ...] = (1, 2)  # of a run
    long: int | None = None  # one size gets this
    optionals: bool | None = None  # whether they are given, or None for chance


class Sample(NamedTuple):
    combination: int
    sizes: dict[str, int | tuple[int, ...]]  # of each name, and each `_` or `*_`
    attributes: dict[str, Any]
    counts: dict[str, int | None]  # the tensors in each argument, or None if it is absent
    gaps: frozenset[tuple[str, int]] = frozenset()  # each list and position that holds None


def info_of(tensor: TensorType, types: dict[str, str], shape: tuple[int, ...]) -> TensorInfo:
    """That of a contiguous tensor of a declared type."""
    strides = dense_strides(shape)
    return TensorInfo(tensor.dtype(types), shape, strides, indices=tensor.index_dtype(types))


def dense_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """Those that a call gives a contiguous tensor. An empty axis counts as one element."""
    return row_major([max(size, 1) for size in shape])


def row_major(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of a contiguous tensor, in elements."""
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def expressions(op: Op) -> Iterator[Expr]:
    """Everything in the op that computes with a name, beyond using it as a size."""
    yield from (condition.expr for condition in op.require)
    for param in op.args + op.results:
        yield from (item.expr for item in param.shape if item.expr)
        if param.condition:
            yield param.condition.expr


def mentioned(op: Op) -> set[str]:
    """The names whose meaning the declaration shows, in a shape or a condition."""
    names = {name for expr in expressions(op) for name in expr.names()}
    for param in op.args + op.results:
        for item in param.shape:
            names.update(item.names())
    return names


def wildcard_key(arg: Param, member: int, position: int) -> str:
    """What `Sample.sizes` calls one `_` or `*_`. Each member of a list has its own."""
    return f"{arg.name}.{member}.{position}"


def arguments(op: Op, sample: Sample, most: int = _MOST_ELEMENTS) -> dict[str, Any]:
    """The call in the form that `solve` takes. Raises unless the sample is valid."""
    types = op.types(sample.combination)
    values = sample.sizes | sample.attributes

    def shape(arg: Param, member: int) -> tuple[int, ...]:
        sizes: list[int] = []
        for position, item in enumerate(arg.shape):
            if item.is_wildcard:
                expr = Expr("name", value=wildcard_key(arg, member, position))
            else:
                expr = item.as_expr()
            value = evaluate(expr, values)
            sizes += map(int, value if item.is_run else [value])
        if min(sizes, default=0) < 0 or len(sizes) > MAX_RANK or math.prod(sizes) > most:
            raise Undefined("no such tensor is drawn")
        return tuple(sizes)

    given = {}
    for arg in op.args:
        count = sample.counts.get(arg.name)
        if arg.tensor is None or count is None:
            given[arg.name] = sample.attributes.get(arg.name)
            continue
        infos = tuple(
            None
            if (arg.name, member) in sample.gaps
            else info_of(arg.tensor, types, shape(arg, member))
            for member in range(count)
        )
        given[arg.name] = values[arg.name] = infos[0] if arg.kind is Kind.TENSOR else infos
    return given


def is_valid(op: Op, sample: Sample, infer: Infer = None, most: int = _MOST_ELEMENTS) -> bool:
    solvable = op if infer or not op.infer else dataclasses.replace(op, results=())
    try:
        combination, shapes = solve(solvable, arguments(op, sample, most), infer)
    except (ArgumentError, Undefined, Unknown):
        return False
    sizes = (abs(math.prod(shape)) for shape in shapes if isinstance(shape, tuple))
    return combination == sample.combination and max(sizes, default=0) <= most


def draw(
    op: Op,
    combination: int,
    rng: random.Random,
    style: Style,
    infer: Infer = None,
    attempts: int = 200,
) -> Sample | None:
    """A valid call, or None if chance finds none."""
    drawer = _Drawer(op, combination, rng, style)
    for _ in range(attempts):
        sample = drawer.sample()
        if is_valid(op, sample, infer):
            return sample
    return None


class _Drawer:
    """Draws calls, valid or not."""

    def __init__(self, op: Op, combination: int, rng: random.Random, style: Style) -> None:
        self.op = op
        self.combination = combination
        self.rng = rng
        self.style = style
        self.mentioned = mentioned(op)
        self.constants = [value for expr in expressions(op) for value in _constants(expr)]

    def sample(self) -> Sample:
        counts = {arg.name: self.count(arg) for arg in self.op.args if arg.tensor}
        sizes = self.sizes(counts)
        attributes = {
            arg.name: self.attribute(arg) if self.is_given(arg) else None
            for arg in self.op.args
            if not arg.tensor
        }
        gaps = frozenset(
            (arg.name, member)
            for arg in self.op.args
            if arg.optional_items and not self.style.optionals
            for member in range(counts[arg.name] or 0)
            if self.rng.random() < 0.5
        )
        return Sample(self.combination, sizes, attributes, counts, gaps)

    def size(self) -> int:
        return self.rng.choice(self.style.sizes)

    def run(self) -> tuple[int, ...]:
        return tuple(self.size() for _ in range(self.rng.choice(self.style.ranks)))

    def is_given(self, arg: Param) -> bool:
        wanted = self.rng.random() < 0.7 if self.style.optionals is None else self.style.optionals
        # A dtype that follows another is always named, so that every combination can be drawn.
        return wanted or not arg.optional or bool(arg.follows)

    def count(self, arg: Param) -> int | None:
        if not self.is_given(arg):
            return None
        return 1 if arg.kind is Kind.TENSOR else self.rng.randint(1, 3)

    def sizes(self, counts: dict[str, int | None]) -> dict[str, int | tuple[int, ...]]:
        argument_names = {arg.name for arg in self.op.args}
        items = [item for arg in self.op.args for item in arg.shape]
        runs = {"...", *(item.name for item in items if item.kind is Dim.RUN)}
        sizes: dict[str, int | tuple[int, ...]] = {}
        for item in items:
            for name in item.names():
                if name not in sizes and name not in argument_names:
                    sizes[name] = self.run() if name in runs else self.size()
        for arg in self.op.args:
            for member in range(counts.get(arg.name) or 0):
                for position, item in enumerate(arg.shape):
                    if item.is_wildcard:
                        key = wildcard_key(arg, member, position)
                        sizes[key] = self.run() if item.is_run else self.size()
        long = self.style.long
        if long is not None and sizes:
            name = self.rng.choice(list(sizes))
            value = sizes[name]
            sizes[name] = (*value[:-1], long) if isinstance(value, tuple) else long
        return sizes

    def attribute(self, arg: Param) -> Any:
        rng = self.rng
        if arg.kind is Kind.DTYPE:
            return self.op.types(self.combination)[arg.variable]
        if arg.is_needed_mask:
            return arg.default
        if arg.kind is Kind.BOOL:
            return rng.random() < 0.5
        if arg.has_default and (arg.name not in self.mentioned or rng.random() < 0.3):
            return arg.default
        if arg.kind is Kind.BOOLS:
            return tuple(rng.random() < 0.5 for _ in range(rng.randint(1, 3)))
        if arg.kind is Kind.STRS:  # a condition can only count them
            words = arg.default if isinstance(arg.default, tuple) else ()
            return tuple(rng.choices(words or [""], k=rng.randint(1, 3)))
        if arg.kind is Kind.STR:
            return rng.choice([word for word in self.constants if isinstance(word, str)] or [""])
        if arg.kind in (Kind.FLOAT, Kind.FLOATS):
            number = rng.choice((0.125, 0.5, 0.75, 1.5))
            return number if arg.kind is Kind.FLOAT else (number,) * rng.randint(1, 3)
        # It may be a size, an axis, or one of the numbers that a condition names.
        numbers = [-1, 0, 1, 2, *(number for number in self.constants if type(number) is int)]
        if arg.kind is Kind.INT:
            return self.size() if rng.random() < 0.6 else rng.choice(numbers)
        return self.run() if rng.random() < 0.6 else tuple(rng.sample(numbers, rng.randint(1, 2)))


def _constants(expr: Expr) -> Iterator[object]:
    if expr.op == "const":
        yield expr.value
    for operand in expr.args:
        yield from _constants(operand)


def halved(op: Op, sample: Sample, infer: Infer = None) -> Sample | None:
    """A valid call in which the largest size that can be halved is, wherever it occurs."""
    axes: set[int] = set()
    for size in sample.sizes.values():
        axes.update(size if isinstance(size, tuple) else [size])
    for axis in sorted(axes, reverse=True):
        for half in (axis // 2, axis // 2 + 1):
            sizes = {name: _replaced(size, axis, half) for name, size in sample.sizes.items()}
            if 1 < half < axis and is_valid(op, sample._replace(sizes=sizes), infer):
                return sample._replace(sizes=sizes)
    return None


def _replaced(size: int | tuple[int, ...], old: int, new: int) -> int | tuple[int, ...]:
    if isinstance(size, tuple):
        return tuple(new if axis == old else axis for axis in size)
    return new if size == old else size


def smaller(op: Op, sample: Sample, infer: Infer = None) -> Iterator[Sample]:
    """Valid calls that are one step smaller, the boldest first."""
    return (shrunk for shrunk in _shrunk_samples(op, sample) if is_valid(op, shrunk, infer))


def _shrunk_samples(op: Op, sample: Sample) -> Iterator[Sample]:
    for name, size in sample.sizes.items():
        for less in _shrunk(size):
            yield sample._replace(sizes=sample.sizes | {name: less})
    known = mentioned(op) - {arg.name for arg in op.args if arg.is_needed_mask}
    for name, attribute in sample.attributes.items():
        if name in known:
            for less in _shrunk(attribute):
                yield sample._replace(attributes=sample.attributes | {name: less})
    for arg in op.args:
        count = sample.counts.get(arg.name)
        if count and arg.optional:
            yield sample._replace(counts=sample.counts | {arg.name: None})
        for less in _shrunk(count):
            yield sample._replace(counts=sample.counts | {arg.name: less})


def _shrunk(value: Any) -> Iterator[Any]:
    """Smaller values of an integer, or of a tuple of them. Anything else has none."""
    if isinstance(value, tuple):
        for index in range(len(value)):
            yield value[:index] + value[index + 1 :]
        for index, size in enumerate(value):
            for less in _shrunk(size):
                yield (*value[:index], less, *value[index + 1 :])
    elif type(value) is int:
        steps = dict.fromkeys((1, 2, value // 2, value // 2 + 1, value - 8, value - 1))
        yield from (step for step in steps if 0 < step < value)
